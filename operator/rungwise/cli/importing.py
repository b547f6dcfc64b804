"""The commands under `rungwise import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rungwise.cli.options import File, Format, Output, Target

if TYPE_CHECKING:
    from rungwise.importers.history import PastSearch

Name = Annotated[str | None, typer.Option(help="The new Tuning's name. Default: that of the study or the file.")]


def katib(file: File, output: Output = None) -> None:
    """Print a Katib Experiment as a Tuning, and name what cannot be carried over."""
    from rungwise.importers.katib.experiment import convert
    from rungwise.sdk import ManifestError, manifests

    objects = manifests.read_objects(file)
    experiments = [each for each in objects if each["kind"] == "Experiment"]
    if not experiments:
        raise ManifestError(f"{file} holds no Katib Experiment.")
    _show([convert(experiment, objects) for experiment in experiments], output)


def wandb(
    file: File,
    image: Annotated[str, typer.Option(help="The trials' image.")] = "pytorch/pytorch",
    output: Output = None,
) -> None:
    """Print a W&B sweep as a Tuning, and name what changes its meaning."""
    from rungwise.importers.wandb import convert
    from rungwise.sdk import ManifestError, manifests

    if not (sweeps := manifests.read_documents(file, keep_floats=True, keep_letters=True)):
        raise ManifestError(f"{file} holds no sweep.")
    _show([convert(sweep, Path(file).stem, image) for sweep in sweeps], output)


def optuna(
    target: Target,
    storage: Annotated[str, typer.Argument(metavar="STORAGE", help="An SQLite or a journal file.")],
    study: Annotated[str | None, typer.Option(help="Which study, if the file has several.")] = None,
    metric: Annotated[str | None, typer.Option(help="What to call its objective.")] = None,
    name: Name = None,
) -> None:
    """Keep an Optuna study as a finished Tuning, to view and to learn from."""
    from rungwise.importers.optuna import read

    own_name, search = read(storage, study, metric)
    _keep(target, name, own_name, search)


def results(
    target: Target,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV file with a row for each trial.")],
    metric: Annotated[str, typer.Option(help="What to call the objective.")],
    mode: Annotated[Literal["min", "max"], typer.Option(help="Whether lower or higher is better.")],
    column: Annotated[str | None, typer.Option(help="The objective's column. Default: the metric's name.")] = None,
    parameter: Annotated[list[str] | None, typer.Option(help="A parameter's column. Repeat it for each.")] = None,
    name: Name = None,
) -> None:
    """Keep a table of results as a finished Tuning, to view and to learn from."""
    from rungwise.importers.table import read

    _keep(target, name, file.stem, read(file, column or metric, metric, mode, parameter or []))


def _keep(target: Target, name: str | None, origin: str, search: "PastSearch") -> None:
    from rungwise.cli import terminal
    from rungwise.importers.history import as_backup
    from rungwise.sdk.manifests import as_name

    name = name or as_name(origin) or "imported"
    backup = as_backup(name, search)
    described = (each["name"] + " (a choice)" * ("choice" in each) for each in search.parameters)
    with target.open() as store:
        store.restore(backup)
        if lines := ", ".join(map(str, search.skipped_lines)):
            terminal.note(f"These lines were left out, as units or totals: {lines}.")
        terminal.say(
            f"Imported {len(backup.trials)} trials as {name} {store.place}.",
            f"Its parameters are {', '.join(described)}.",
            f"A search of {search.objective['metric']} learns from it with warmStart: {{tunings: [{name}]}}.",
        )


def _show(converted: list[tuple[dict[str, Any], list[str]]], output: Format | None) -> None:
    from rungwise.cli import terminal
    from rungwise.sdk import manifests

    for place, (tuning, notes) in enumerate(converted):
        for each in notes:
            terminal.note(f"Note: {each}")
        if output is not Format.JSON:
            terminal.say(*["---"] * bool(place), *(f"# {' '.join(each.splitlines())}" for each in notes))
            terminal.emit(tuning, Format.YAML)
    if output is Format.JSON:
        tunings = [tuning for tuning, _ in converted]
        terminal.emit(tunings[0] if len(tunings) == 1 else terminal.as_list(tunings), output)
    for tuning, _ in converted:
        manifests.check(tuning)  # After printing it, so that what is left to repair can be repaired by hand.
