"""The commands that write results to files and to other tools."""

import contextlib
import os
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rungwise.cli.options import Name, Target, pick_tuning

if TYPE_CHECKING:
    from rungwise.exporters.base import Exporter
    from rungwise.sdk import Results


class ExportFormat(StrEnum):
    CSV = "csv"
    JSON = "json"


class Tool(StrEnum):
    MLFLOW = "mlflow"
    TENSORBOARD = "tensorboard"


def export(
    target: Target,
    name: Name = None,
    output: Annotated[
        ExportFormat | None, typer.Option("--output", "-o", help="Default: as the file's name ends, or else csv.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", "-f", help="Write here, not to standard output. For tensorboard, a folder: runs/TUNING."
        ),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="One row for each trial, step and metric.")] = False,
    to: Annotated[Tool | None, typer.Option(help="Write to this tool. mlflow is at MLFLOW_TRACKING_URI.")] = None,
    experiment: Annotated[str | None, typer.Option(help="The MLflow experiment. Default: the Tuning's name.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="With --to: go on until the Tuning ends.")] = False,
) -> None:
    """Write trials or their curves as CSV or JSON, or to MLflow or TensorBoard."""
    from rungwise.cli import formats, terminal
    from rungwise.sdk.files import write_whole
    from rungwise.views import text

    if (follow and not to) or (experiment and to is not Tool.MLFLOW):
        raise typer.BadParameter("--follow needs --to, and --experiment needs --to mlflow.")
    if (to and output) or (to is Tool.MLFLOW and file):
        raise typer.BadParameter("--to has no formats, and mlflow no file: set MLFLOW_TRACKING_URI.")
    with target.open() as store:
        results = store.results(name := pick_tuning(store, name))
        if to:
            exporter = _exporter(to, experiment or name, file or Path("runs", name))
            with contextlib.redirect_stdout(None):  # MLflow prints two links for each run.
                for results in store.follow(name) if follow else [results]:  # noqa: B020
                    exporter.export(results)
            _say_what_is_missing(results)
            return terminal.say(f"Wrote {text.count(exporter.points, 'new value')} to {exporter.place}.")
    as_json = output is ExportFormat.JSON or (output is None and file is not None and file.suffix == ".json")
    if history:
        content = formats.history_export(results, as_json)
        _say_what_is_missing(results)
    else:
        content = formats.json_export(results) if as_json else formats.csv_export(results.rows())
    if file:
        write_whole(file, content.encode(errors="replace"))
    else:
        sys.stdout.buffer.write(content.encode(errors="replace"))
        sys.stdout.buffer.flush()
    return None


def report(
    target: Target,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TUNING]...", help="Several are compared.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Default: TUNING.html, or report.html.")] = None,
) -> None:
    """Write the views of `ui` as one HTML file, which works offline."""
    from rungwise.cli import terminal
    from rungwise.sdk.files import write_whole
    from rungwise.ui.page import offline_page

    with target.open() as store:
        chosen = [store.results(name) for name in dict.fromkeys(names or [pick_tuning(store, None)])]
    file = file or Path(f"{'report' if chosen[1:] else chosen[0].tuning.name}.html")
    write_whole(file, offline_page(chosen, time.time()).encode())
    terminal.say(f"Wrote {file}.")


def _exporter(tool: Tool, experiment: str, folder: Path) -> "Exporter":
    from rungwise.sdk import Refused

    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # Its own default waits minutes for a wrong address.
    try:
        if tool is Tool.MLFLOW:
            from rungwise.exporters.to_mlflow import MlflowExporter

            return MlflowExporter(experiment)
        from rungwise.exporters.to_tensorboard import TensorBoardExporter

        return TensorBoardExporter(folder)
    except ModuleNotFoundError as error:
        raise Refused(f"--to {tool} needs {error.name}: install Rungwise with its `{tool}` extra.", 400) from None


def _say_what_is_missing(results: "Results") -> None:
    from rungwise.cli import terminal

    if missing := results.missing_reports():
        terminal.note(
            f"{sum(missing.values())} reports of {len(missing)} trials, such as {min(missing)}, were not kept, or "
            "not yet. The Trials' thinned curves fill in."
        )
    elif archive := results.tuning.status.archive:
        terminal.note(f"These are the Trials' thinned curves. For every report, add --archive {archive.url}.")
