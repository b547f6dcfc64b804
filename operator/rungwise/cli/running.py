"""The commands that start Tunings and follow them."""

import contextlib
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rungwise.cli.options import (
    ExitCode,
    File,
    Format,
    Name,
    OnChange,
    Output,
    Target,
    TrialName,
    pick_trial,
    pick_tuning,
)

if TYPE_CHECKING:
    from rungwise.sdk import Results, Store
    from rungwise.sdk.project import Extras


def run(
    target: Target,
    file: File,
    code: Annotated[Path | None, typer.Option(help="A source folder for the trials to run in.")] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="A file or folder for the trials to read. May be repeated."),
    ] = None,
    requirements: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A requirements file or pyproject.toml, to install once.")
    ] = None,
    claim: Annotated[
        str | None, typer.Option(metavar="NAME", help="The PersistentVolumeClaim for uploads and trials' files.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="First delete a Tuning of the same name.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Apply it and return.")] = False,
    smoke: Annotated[bool, typer.Option("--smoke", help="Only try one short trial, and show what was read.")] = False,
    name: Annotated[str, typer.Option(show_default=False, help="Use this name in place of the file's.")] = "",
    on_change: OnChange = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on any warning, or a provisional winner.")] = False,
    fail_if_blocked: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fail once it has been blocked this long, such as 10m.")
    ] = None,
    output: Output = None,
) -> None:
    """Apply a Tuning and follow it to its end. Run it again to carry on."""
    from rungwise.api.base import parse_duration
    from rungwise.cli import terminal
    from rungwise.cli.smoke import try_one_trial
    from rungwise.sdk import manifests

    if smoke and (detach or replace or output):
        raise typer.BadParameter("it does not go with --detach, --replace or --output.", param_hint="--smoke")
    if detach and target.is_local:
        raise typer.BadParameter("a local Tuning runs only while this command does.", param_hint="--detach")
    if (detach or smoke) and (strict or fail_if_blocked):
        raise typer.BadParameter("they do not go with --detach or --smoke.", param_hint="--strict, --fail-if-blocked")
    try:
        patience = parse_duration(fail_if_blocked) if fail_if_blocked else None
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--fail-if-blocked") from None
    paths = dict(each.partition("=")[::2] for each in data or ())
    if len(paths) < len(data or ()) or not all(paths.values()):
        raise typer.BadParameter("write NAME=PATH, as in train=./data, with each name once.", param_hint="--data")
    extras: Extras = {"data": paths, "requirements": requirements, "claim": claim}
    tunings, others = manifests.read_tunings(file)
    if name and len(tunings) > 1:
        raise typer.BadParameter(f"{file} holds {len(tunings)} Tunings.", param_hint="--name")
    if name:
        tunings[0]["metadata"] = (tunings[0].get("metadata") or {}) | {"name": name}
    checked = [manifests.check(manifest, started=True) for manifest in tunings]
    with target.open(checked[0].tuning.metadata.namespace) as store:
        for each in checked:
            for warning in each.warnings:
                terminal.note(f"Warning: {warning}")
            if smoke:
                if not try_one_trial(store, each, code, others, extras):
                    raise typer.Exit(ExitCode.FAILED)
                continue
            name = store.submit(each.manifest, code, replace, on_change, others, **extras)
            terminal.note(f"{'Applied' if detach else 'Running'} {name} {store.place}.")
            if not detach:
                follow_to_end(target, store, name, output, target.is_local, strict, patience)
            elif output:
                terminal.emit(store.results(name).manifest, output)


def rerun(
    target: Target,
    trial: TrialName,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Change a parameter, an argument of the template, or maxSteps."
        ),
    ] = None,
    name: Annotated[str, typer.Option(show_default=False, help="Of the new Tuning. Default: TUNING-rerun.")] = "",
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Apply it and return.")] = False,
    output: Output = None,
) -> None:
    """Train one trial's point for real, as a new Tuning of one trial."""
    from rungwise.cli import terminal
    from rungwise.views import text
    from rungwise.views.settings import read_settings

    if detach and target.is_local:
        raise typer.BadParameter("a local Tuning runs only while this command does.", param_hint="--detach")
    with target.open() as store:
        search, key = pick_trial(store, trial)
        parameters = store.results(search).tuning.spec.parameters
        name = store.rerun(search, key, read_settings(settings or (), parameters), name)
        started = store.results(name)
        length = f", for at most {text.count(steps, 'step')}" if (steps := started.tuning.spec.max_steps) else ""
        terminal.note(f"{'Applied' if detach else 'Running'} {name} {store.place}{length}.")
        if not detach:
            follow_to_end(target, store, name, output, runs_here=target.is_local)
        elif output:
            terminal.emit(started.manifest, output)


def watch(target: Target, name: Name = None, output: Output = None) -> None:
    """Follow a Tuning to its end: a live leaderboard, or plain lines without a terminal."""
    with target.open() as store:
        follow_to_end(target, store, pick_tuning(store, name), output, runs_here=False)


def follow_to_end(
    target: Target,
    store: "Store",
    name: str,
    output: Format | None,
    runs_here: bool,
    strict: bool = False,
    patience: float | None = None,
) -> None:
    from rungwise.api.reasons import QUESTIONS
    from rungwise.cli import terminal
    from rungwise.views import progress, summary

    for number in (signal.SIGTERM, signal.SIGHUP) if runs_here else ():
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    try:
        results = progress.show_progress(_unless_blocked(store.follow(name), patience), to_stderr=output is not None)
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # The terminal may be gone.
            if runs_here:
                terminal.note("Suspending. The trials get their grace period; Ctrl-C again kills them now.")
            command = f"`rungwise {'resume' if runs_here else 'watch'} {name}{target.flags}`"
            store.close()
            terminal.note(
                f"Suspended. Carry on with {command}." if runs_here else f"{name} runs on. See it with {command}."
            )
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    if output:
        terminal.emit(results.manifest, output)
    else:
        terminal.say("", *summary.conclusion(results, time.time()))
    for line in summary.next_steps(results, target.flags):
        terminal.note(line)
    if not results.succeeded:
        raise typer.Exit(ExitCode.NEEDS_AN_ANSWER if results.tuning.status.reason in QUESTIONS else ExitCode.FAILED)
    if strict and (results.warnings or results.best.provisional):
        terminal.complain(f"--strict: {name} has {'a warning' if results.warnings else 'only a provisional winner'}.")
        raise typer.Exit(ExitCode.WEAK_RESULT)


def _unless_blocked(updates: Iterator["Results"], patience: float | None) -> Iterator["Results"]:
    from rungwise.api.reasons import BLOCKERS, Reason
    from rungwise.cli import terminal

    free_at = time.monotonic()
    for results in updates:
        yield results
        status = results.tuning.status
        if results.finished or (results.is_current and status.reason not in (*BLOCKERS, Reason.OPERATOR_ERROR)):
            free_at = time.monotonic()
        elif patience is not None and time.monotonic() - free_at > patience:
            cause = f"{status.reason}: {status.message}" if results.is_current else "No operator has taken it up."
            terminal.complain(f"{results.tuning.name} has been blocked for longer than --fail-if-blocked. {cause}")
            raise typer.Exit(ExitCode.BLOCKED)
