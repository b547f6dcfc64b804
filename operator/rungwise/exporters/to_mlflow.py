"""One MLflow run for each trial."""

import contextlib
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from rungwise.api.hashes import digest
from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Trial
from rungwise.exporters.base import Exporter, Written, with_whole_steps
from rungwise.pods.placeholders import as_text
from rungwise.sdk import Refused, Results

_ID_TAG = "rungwise.exported"
_MAX_VALUE_LENGTH = 6000
_STATES = {
    TrialPhase.PENDING: "SCHEDULED",
    TrialPhase.PAUSED: "SCHEDULED",
    TrialPhase.RUNNING: "RUNNING",
    TrialPhase.SUCCEEDED: "FINISHED",
    TrialPhase.FAILED: "FAILED",
    TrialPhase.PRUNED: "KILLED",
    TrialPhase.CANCELLED: "KILLED",
}


@dataclass
class _Run:
    id: str
    metrics_to_read: list[str] = field(default_factory=list)
    written: Written = field(default_factory=dict)
    is_deleted: bool = False


class MlflowExporter(Exporter):
    def __init__(self, experiment: str) -> None:
        super().__init__()
        if not os.environ.get("MLFLOW_TRACKING_URI") and not find_spec("sqlalchemy"):
            raise Refused("Set MLFLOW_TRACKING_URI to your MLflow server, such as http://localhost:5000.", 400)
        with _refusals():
            self._client = MlflowClient()
            found = self._client.get_experiment_by_name(experiment)
            self._experiment = found.experiment_id if found else self._client.create_experiment(experiment)
            self._runs = dict(self._earlier_runs())
        self.place = f"the MLflow experiment {experiment}"

    def _earlier_runs(self) -> Iterator[tuple[str, _Run]]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], run_view_type=ViewType.ALL, page_token=token)
            for run in page:
                if key := run.data.tags.get(_ID_TAG):
                    yield key, _Run(run.info.run_id, [*run.data.metrics], {}, run.info.lifecycle_stage != "active")
            if not (token := page.token):
                return

    def _write(self, results: Results, trial: Trial) -> None:
        with _refusals():
            run, status = self._run_of(results, trial), trial.status
            if run.is_deleted:
                return
            curves = {_name(name): curve for name, curve in with_whole_steps(results.curves(trial)).items()}
            if status.finished and status.value is not None:
                curves["rungwise.result"] = [(0, status.value)]
            now = round(time.time() * 1000)
            metrics = [Metric(name, value, now, step) for name, step, value in self._new_points(curves, run.written)]
            params = [
                Param(_name(name), as_text(value)[:_MAX_VALUE_LENGTH]) for name, value in results.params(trial).items()
            ]
            outcome = {"phase": status.phase, "reason": status.reason, "message": status.message}
            outcome |= {"revision": status.revision}
            tags = [RunTag(f"rungwise.{key}", str(value or "")) for key, value in outcome.items()]
            self._client.log_batch(run.id, metrics, params, tags, synchronous=True)
            if status.finished_at:
                self._client.set_terminated(run.id, _STATES[status.phase], round(status.finished_at * 1000))
            else:
                self._client.update_run(run.id, _STATES[status.phase])

    def _run_of(self, results: Results, trial: Trial) -> _Run:
        key = f"{results.tuning.origin_uid}/{trial.index}"
        if key not in self._runs:
            tags = {_ID_TAG: key, "rungwise.tuning": results.tuning.name}
            began = trial.status.runs[0].started_at if trial.status.runs else time.time()
            created = self._client.create_run(self._experiment, round(began * 1000), tags, trial.name)
            self._runs[key] = _Run(created.info.run_id)
        run = self._runs[key]
        while run.metrics_to_read and not run.is_deleted:
            name = run.metrics_to_read.pop()
            history = sorted(self._client.get_metric_history(run.id, name), key=lambda each: each.timestamp)
            run.written[name] = {each.step: _as_sent(each.value) for each in history}
        return run


def _as_sent(value: float) -> float:
    """MLflow stores an infinite value as the largest float."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


def _name(name: str) -> str:
    """MLflow takes only some characters, and no name that reads as another path."""
    allowed = "/".join(re.sub(r"[^\w. -]|^\.+", "_", part) or "_" for part in name.split("/"))
    return name if allowed == name else f"{allowed}_{digest(name, 4)}"


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise Refused(f"MLflow: {error.message:.600}") from None
