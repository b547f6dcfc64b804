"""Gathers the commands, and turns errors into messages and exit codes."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from rungwise import __version__
from rungwise.cli import authoring, backups, exporting, importing, installing, reading, running, serving, steering
from rungwise.cli.options import ExitCode, with_target

_LEADING_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig", "--dir", "--archive")

app = typer.Typer(
    help="Hyperparameter tuning on Kubernetes, or with --local on this machine.",
    epilog="Exit codes: 0 done; 1 the Tuning failed or has no result; 2 a bad option, file or manifest; 3 not found; "
    "4 unreachable, refused or not possible now; 5 it needs an answer (RevisionChanged, AmbiguousResult); "
    "6 blocked for longer than --fail-if-blocked; 7 --strict found a warning or a provisional winner; "
    "130 interrupted.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
importers = typer.Typer(help="Convert another tool's manifest or results.", no_args_is_help=True, rich_markup_mode=None)
importers.command()(importing.katib)
importers.command()(importing.wandb)
importers.command()(with_target(importing.optuna))
importers.command()(with_target(importing.results))

app.command()(authoring.init)
app.command()(authoring.validate)
app.command(context_settings={"ignore_unknown_options": True})(installing.install)
app.command()(with_target(running.run))
app.command()(with_target(running.rerun))
app.command()(with_target(running.watch))
app.command("list")(with_target(reading.list_tunings))
for _command in (reading.trials, reading.best, reading.logs, reading.explain, reading.compare, reading.fetch):
    app.command()(with_target(_command))
for _view in (serving.ui, exporting.report, exporting.export):
    app.command()(with_target(_view))
for _change in (
    steering.stop,
    steering.suspend,
    steering.resume,
    steering.extend,
    steering.widen,
    steering.add,
    steering.retry,
):
    app.command()(with_target(_change))
app.command()(with_target(steering.delete))
for _move in (backups.backup, backups.restore):
    app.command()(with_target(_move))
app.add_typer(importers, name="import")


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def run(arguments: list[str]) -> int:
    name = "kubectl rungwise" if Path(sys.argv[0]).name == "kubectl-rungwise" else "rungwise"
    try:
        app(_command_first(arguments), prog_name=name)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else ExitCode.FAILED
    except BrokenPipeError:  # Such as `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from rungwise.cli.terminal import complain

        code = _exit_code(error)
        complain(
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        )
        return code
    return 0


def _command_first(arguments: list[str]) -> list[str]:
    """As with kubectl, `-n team list` is `list -n team`."""
    start = 0
    while start < len(arguments) and arguments[start].partition("=")[0] in (*_LEADING_OPTIONS, "--local"):
        start += 2 if arguments[start] in _LEADING_OPTIONS else 1
    return [*arguments[start : start + 1], *arguments[:start], *arguments[start + 1 :]]


def _exit_code(error: Exception) -> ExitCode:
    """Raises the error again if it is a bug, whose traceback is worth having."""
    from rungwise import sdk
    from rungwise.archive.bucket import BucketError

    if isinstance(error, BucketError | sdk.TransferError):
        return ExitCode.REFUSED
    if isinstance(error, sdk.Refused):
        return ExitCode.BAD_INPUT if error.code in (400, 422) else ExitCode.REFUSED
    if isinstance(error, sdk.RevisionChanged):
        return ExitCode.NEEDS_AN_ANSWER
    if isinstance(error, sdk.NotFound):
        return ExitCode.NOT_FOUND
    if isinstance(error, sdk.NoResult):
        return ExitCode.FAILED
    if isinstance(error, sdk.SpecError | sdk.ManifestError | OSError):
        return ExitCode.BAD_INPUT
    raise error
