"""The commands that show results."""

import re
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rungwise.cli.options import Format, Name, Output, Target, TrialName, pick_trial, pick_tuning

if TYPE_CHECKING:
    from rungwise.sdk import Store


class BestFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"
    ARGS = "args"
    OVERRIDES = "overrides"
    ENV = "env"


class Order(StrEnum):
    RANK = "rank"
    INDEX = "index"


def list_tunings(
    target: Target,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Of every namespace.")] = False,
    output: Output = None,
) -> None:
    """List the Tunings."""
    from rungwise.cli import terminal
    from rungwise.sdk import Cluster
    from rungwise.validation.stored import read_tuning
    from rungwise.views import summary, text

    with target.open() as store:
        found = store.tunings(everywhere) if isinstance(store, Cluster) else store.tunings()
        if output:
            return terminal.emit(terminal.as_list(found), output)
        if not found:
            return terminal.note(f"There is no Tuning {'in this cluster' if everywhere else store.place}.")
        rows = []
        for tuning in (read_tuning(manifest)[0] for manifest in found):
            status, amounts, done = tuning.status, tuning.status.trials, summary.stored_trials_done(tuning.status)
            phase, reason = status.phase.value, status.reason or ""
            if not status.finished and not store.is_running(tuning.name):
                phase, reason = summary.unattended_phase(tuning), "NoProcess"
            trials = f"{done}/{tuning.spec.max_trials}" if tuning.spec.max_trials else str(done)
            trials += f" ({status.budget.spent / status.budget.total:.0%} of budget)" if status.budget else ""
            age = text.duration(time.time() - (tuning.metadata.creation_timestamp or 0))
            value = text.number(status.best.value if status.best else None)
            row = [tuning.name, phase, reason, trials, str(amounts.failed), tuning.spec.objective.metric, value, age]
            rows.append([tuning.metadata.namespace or ""] * everywhere + row)
    header = ["NAMESPACE"] * everywhere + ["NAME", "PHASE", "REASON", "DONE", "FAILED", "METRIC", "BEST", "AGE"]
    return terminal.say(*text.table(header, rows))


def trials(
    target: Target,
    name: Name = None,
    sort: Annotated[Order, typer.Option(help="The best first, or the oldest.")] = Order.RANK,
    top: Annotated[int | None, typer.Option(min=1, help="Only this many.")] = None,
    output: Output = None,
) -> None:
    """List a Tuning's trials, the best first."""
    from rungwise.cli import terminal
    from rungwise.results.record import picks_the_best_step
    from rungwise.views import standings, text

    with target.open() as store:
        results = store.results(pick_tuning(store, name))
    chosen = (results.ranked() if sort is Order.RANK else results.trials)[:top]
    if output:
        return terminal.emit(terminal.as_list(trial.to_dict() for trial in chosen), output)
    spec = results.tuning.spec
    names, others = text.searched(spec), spec.objective.secondary
    rows = [
        [
            *(trial.name, results.phase_of(trial), trial.status.reason or ""),
            *(
                text.number(trial.status.value),
                *standings.secondary_cells(results, trial),
                text.number(trial.status.step),
            ),
            *text.cells(trial.spec.params, names),
        ]
        for trial in chosen
    ]
    header = ["NAME", "PHASE", "REASON", spec.objective.metric, *others, "STEP", *names]
    if picks_the_best_step(spec.objective):
        steps = [text.number(standings.step_of_value(results, trial)) for trial in chosen]
        header, rows = [*header, "BEST_STEP"], [[*row, step] for row, step in zip(rows, steps, strict=True)]
    if any(notes := [standings.note(results, trial) for trial in chosen]):
        header, rows = [*header, "NOTE"], [[*row, note] for row, note in zip(rows, notes, strict=True)]
    return terminal.say(*text.table(header, rows))


def best(
    target: Target,
    name: Name = None,
    output: Annotated[
        BestFormat | None, typer.Option("--output", "-o", help="args, overrides and env are quoted for a shell's eval.")
    ] = None,
) -> None:
    """Print the winner, also as arguments or variables for the final training."""
    from rungwise.cli import formats, terminal
    from rungwise.views import summary

    with target.open() as store:
        results = store.results(pick_tuning(store, name))
    winner = results.best
    if output is None:
        return terminal.say(*summary.winner(results), *summary.warnings(results))
    if output in (BestFormat.JSON, BestFormat.YAML):
        has_schedule = results.state.scheduler.makes_clones and not winner.trial_deleted
        document = winner.to_dict() | ({"schedule": results.schedule()} if has_schedule else {})
        more = {
            "front": [each.to_dict() for each in results.front],
            "confirmation": [each.to_dict() for each in results.confirmation],
            "verdict": results.verdict,
            "warnings": results.warnings,
        }
        return terminal.emit(document | {key: value for key, value in more.items() if value}, Format(output))
    for line in summary.warnings(results):
        terminal.note(line)
    if winner.provisional:
        terminal.note("No trial has run to the end, so this winner is provisional.")
    if output is BestFormat.ENV:
        return terminal.say(*formats.variables(winner.params))
    omit_null = not winner.trial_deleted and bool(results.trial(winner.trial).status.omit_null)
    return terminal.say(
        formats.arguments(results.tuning.spec, winner.params, output is BestFormat.OVERRIDES, omit_null)
    )


def logs(
    target: Target,
    trial: TrialName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing while it runs.")] = False,
    pod: Annotated[int, typer.Option(min=0, help="For a trial of several pods: which one, by its rank.")] = 0,
    attempt: Annotated[int | None, typer.Option(min=1, help="An earlier attempt, from 1.")] = None,
) -> None:
    """Print a trial's log. Once its pod is gone, that comes from the archive, or is its stored end."""
    from rungwise.cli import formats, terminal
    from rungwise.views import text

    with target.open() as store:
        name, key = pick_trial(store, trial)
        for results in store.follow(name):
            found = results.trial(key)
            if not follow or found.status.phase != "Pending":
                break
        log, is_empty = store.log(name, found, follow, pod, attempt), True
        for chunk in formats.log_for_terminal(log) if sys.stdout.isatty() else log:
            is_empty = is_empty and not chunk
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    if is_empty:
        terminal.note(f"{found.name} has no log. It is {text.state(results, found)}.")


def explain(target: Target, trial: TrialName, output: Output = None) -> None:
    """Say why a trial was stopped, failed or waits."""
    from rungwise.cli import terminal
    from rungwise.views import summary

    with target.open() as store:
        name, key = pick_trial(store, trial)
        results = store.results(name)
    found = results.trial(key)
    return terminal.emit(found.to_dict(), output) if output else terminal.say(*summary.explanation(results, found))


def fetch(
    target: Target,
    trial: TrialName,
    to: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: a folder of the trial's name.")] = None,
) -> None:
    """Copy a trial's checkpoint and output files to this machine, with its parameters, metrics and revision."""
    from rungwise.cli import terminal
    from rungwise.views import summary

    with target.open() as store:
        name, key = pick_trial(store, trial)
        if key == "best":
            for line in summary.warnings(results := store.results(name)):
                terminal.note(line)
            if results.best.provisional or not results.finished:
                terminal.note("This is only the best trial so far.")
        folder = store.fetch(name, key, to)
    terminal.note(f"Fetched {', '.join(sorted(each.name + '/' * each.is_dir() for each in folder.iterdir()))} into:")
    print(folder)


def compare(
    target: Target,
    names: Annotated[list[str], typer.Argument(metavar="TUNING...", help="Or trials, as TUNING/INDEX or TUNING/best.")],
    output: Output = None,
) -> None:
    """Show Tunings, or trials, side by side."""
    from rungwise.cli import terminal
    from rungwise.views import comparison, text

    with target.open() as store:
        known = {each["metadata"]["name"] for each in store.tunings()}
        picked = [(name, None) if name in known else _trial_or_tuning(store, name) for name in names]
        results = {name: store.results(name) for name, _ in picked}
    if all(key is None for _, key in picked):
        header, rows = comparison.of_tunings([results[name] for name, _ in picked], time.time())
    else:
        header, rows = comparison.of_trials(
            [(results[name], results[name].trial(key or "best")) for name, key in picked]
        )
    if output:
        columns = [{"name": name} | {row[0]: row[at] for row in rows} for at, name in enumerate(header) if at]
        return terminal.emit(columns, output)
    marked = (["*" if len(set(row[1:])) > 1 else "=", *row] for row in rows)
    terminal.say(*text.table(["*", *header], marked))
    return terminal.say(*comparison.caveats(list(results.values())))


def _trial_or_tuning(store: "Store", given: str) -> tuple[str, str | None]:
    """A Tuning that is not there is named as such when it is read."""
    return pick_trial(store, given) if re.search(r"/|-[0-9a-f]{6}-\d+$|^(\d+|best)$", given) else (given, None)
