"""One TensorBoard run for each trial, in a folder of its name."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_ndarray

from rungwise.api.trial import Trial
from rungwise.exporters.base import Exporter, Written, with_whole_steps
from rungwise.pods.placeholders import as_text
from rungwise.sdk import Results
from rungwise.views import text

_OUTCOME = "rungwise/outcome"
_FILE = "events.out.tfevents.rungwise"


@dataclass
class _Run:
    written: Written = field(default_factory=dict)
    outcome: str | None = None


class TensorBoardExporter(Exporter):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self.place = folder, str(folder)
        self._runs: dict[str, _Run] = {}

    def _write(self, results: Results, trial: Trial) -> None:
        file, status = self._folder / Path(trial.name).name / _FILE, trial.status
        summaries: list[tuple[int, Any]] = []
        if is_new := not file.exists():
            params = results.params(trial).items()
            shown = {name: value if isinstance(value, int | float | str) else as_text(value) for name, value in params}
            summaries.append((0, hparams_pb(shown, trial_id=trial.name)))
        if trial.name not in self._runs:
            self._runs[trial.name] = _Run() if is_new else _read(file)
        run, curves = self._runs[trial.name], with_whole_steps(results.curves(trial))
        if status.finished and status.value is not None:
            curves["rungwise/result"] = [(0, status.value)]
        curves = {name: [(step, _as_float32(value)) for step, value in curve] for name, curve in curves.items()}
        # TensorBoard drops a curve's later points when an earlier step arrives, so those are written again.
        for name, first in {name: step for name, step, _ in reversed(self._new_points(curves, run.written))}.items():
            for step, value in sorted(each for each in run.written[name].items() if each[0] >= first):
                summaries.append((step, Summary(value=[Summary.Value(tag=name, simple_value=value)])))
        # Indented, so that Markdown leaves it as it is.
        outcome = "    " + text.plain(f"{text.state(results, trial)}. {status.message or ''}")
        if status.finished and outcome != run.outcome:
            run.outcome = outcome
            summaries.append((status.attempts, text_pb(_OUTCOME, outcome)))
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as opened:
            writer = RecordWriter(opened)
            events = [Event(file_version="brain.Event:2")] * is_new
            for event in (*events, *(Event(step=step, summary=summary) for step, summary in summaries)):
                event.wall_time = time.time()
                writer.write(event.SerializeToString())


def _as_float32(value: float) -> float:
    return float(Summary.Value(simple_value=value).simple_value)


def _read(file: Path) -> _Run:
    run = _Run()
    for event in LegacyEventFileLoader(str(file)).Load():
        for value in event.summary.value:
            if value.HasField("simple_value"):
                points = run.written.setdefault(value.tag, {})
                while points and next(reversed(points)) >= event.step:  # As TensorBoard reads it.
                    points.popitem()
                points[event.step] = value.simple_value
            elif value.tag == _OUTCOME:
                run.outcome = make_ndarray(value.tensor).item().decode()
    return run
