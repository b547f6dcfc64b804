"""The commands that work on manifests, and need no cluster."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rungwise.cli.options import ExitCode, File, Format, Output


def init(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Where to write; - prints it.")] = "tuning.yaml",
    name: Annotated[str, typer.Option(help="The Tuning's name.")] = "my-tuning",
    image: Annotated[str, typer.Option(help="The trials' image.")] = "pytorch/pytorch",
) -> None:
    """Write a commented starter manifest."""
    from rungwise.sdk import ManifestError, SpecError, manifests
    from rungwise.sdk.files import write_whole

    if not manifests.is_name(name):
        raise SpecError("--name", f"must be lower-case letters, digits, - and dots, got {name!r}.")
    content = Path(__file__).with_name("starter.yaml").read_text()
    content = content.replace("NAME", json.dumps(name)).replace("IMAGE", json.dumps(image))
    if file == "-":
        return print(content.replace(" FILE\n", " tuning.yaml\n"), end="")
    if os.path.lexists(file):
        raise ManifestError(f"{file} exists already. Name another file.")
    write_whole(Path(file), content.replace(" FILE\n", f" {file}\n").encode())
    return print(f"Wrote {file}. Edit it, then try `rungwise validate {file}`.")


def validate(
    file: File,
    samples: Annotated[int, typer.Option(min=1, max=1000, help="How many sample points to show.")] = 5,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Show what would be read from this log; - is stdin.")
    ] = None,
    output: Output = None,
) -> None:
    """Check a manifest offline, and show sample points, the rungs and the pod that would run."""
    from rungwise.cli import preview, terminal
    from rungwise.sdk import manifests

    tunings, others = manifests.read_tunings(file)
    if log is not None:
        return _validate_log(tunings, log, output)
    previews = [preview.build(manifests.check(manifest), samples) for manifest in tunings]
    for other in others:
        terminal.note(f"The {other['kind']} is not checked.")
    if output:
        documents = [each.to_dict() for each in previews]
        return terminal.emit(documents[0] if len(documents) == 1 else documents, output)
    return terminal.say(*(line for each in previews for line in each.lines()))


def _validate_log(tunings: list[dict[str, Any]], log: str, output: Format | None) -> None:
    from rungwise.cli import terminal
    from rungwise.sdk import ManifestError, SpecError, manifests
    from rungwise.views.log_preview import preview_log

    if len(tunings) > 1:
        raise ManifestError(f"--log needs a file with one Tuning, and this one holds {len(tunings)}.")
    tuning = manifests.check(tunings[0]).tuning
    if tuning.spec.metrics.source != "stdout":
        raise SpecError("spec.metrics.source", "must be stdout for a log to be read.")
    # Only a newline ends a line: a carriage return is a progress bar's.
    with open(sys.stdin.fileno() if log == "-" else log, encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        preview = preview_log(tuning, lines)
    if output:
        terminal.emit(preview.to_dict(), output)
    else:
        terminal.say(*preview.lines())
    if preview.problem:
        terminal.complain(f"The trial would fail. {preview.problem}")
        raise typer.Exit(ExitCode.FAILED)
