"""Turns another tool's results into a finished Tuning, by the steps that our own trials take."""

import math
import re
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rungwise.api import API_VERSION, IMPORTED_ANNOTATION
from rungwise.api.base import Manifest
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report
from rungwise.api.spec import PARAMETER_NAME_PATTERN
from rungwise.api.trial import Trial
from rungwise.api.values import Params
from rungwise.lifecycle import moves, transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.status import summarize
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.reports import journal
from rungwise.sdk import ManifestError, Results, manifests
from rungwise.sdk.backup import Backup

MOST_TRIALS = 20_000
_CANNOT_RUN = "echo These results were imported. To search on, name them in warmStart of a new Tuning.; exit 1"
_ENDINGS = {
    TrialPhase.PRUNED: (Reason.BELOW_CUTOFF, "It was stopped early, before the import."),
    TrialPhase.FAILED: (Reason.ERROR, "It failed or gave no result, before the import."),
    TrialPhase.CANCELLED: (Reason.STOPPED, "It had no result that counts, at the import."),
}


@dataclass(frozen=True)
class PastTrial:
    params: Params
    phase: TrialPhase
    metrics: dict[str, float]
    """These are its results, if it finished."""
    curve: dict[int, float] = field(default_factory=dict)
    times: tuple[float, float] | None = None


@dataclass(frozen=True)
class PastSearch:
    objective: Manifest
    parameters: list[Manifest]
    trials: list[PastTrial]
    skipped_lines: Sequence[int] = ()


def parameter_names(given: Iterable[str]) -> dict[str, str]:
    """Returns for each name one that a parameter may have."""
    names: dict[str, str] = {}
    for name in given:
        plain = re.sub(r"^(?=\d)|^$", "_", re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_"))
        if (new := name if re.fullmatch(PARAMETER_NAME_PATTERN, name) else plain) in names.values():
            raise ManifestError(f"Two parameters would both be called {new}. Rename {name!r}.")
        names[name] = new
    return names


def as_backup(name: str, search: PastSearch) -> Backup:
    if not any(each.phase is TrialPhase.SUCCEEDED and each.metrics for each in search.trials):
        raise ManifestError("No trial has finished with a result, so there is nothing to import.")
    if len(search.trials) > MOST_TRIALS:
        raise ManifestError(f"There are more than {MOST_TRIALS:,} trials, which is the limit.")
    container = {"name": "train", "image": "busybox", "command": ["sh", "-c", _CANNOT_RUN]}
    spec = {
        "objective": search.objective,
        "parameters": search.parameters,
        "maxTrials": len(search.trials),
        "gpus": {"count": 0},
        "failurePolicy": {"maxFailedTrials": len(search.trials)},
        "template": {"spec": {"containers": [container]}},
    }
    metadata = {"name": name, "annotations": {IMPORTED_ANNOTATION: "true"}}
    manifest = {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": metadata, "spec": spec}
    tuning, now = manifests.check(manifest).tuning, time.time()
    tuning.metadata.uid, tuning.metadata.generation = str(uuid.uuid4()), 1
    state, reports = TuningState(tuning), journal.Journal()
    for past in search.trials:
        trial = _replayed(state, past, *past.times or (now, now), reports)
        state.note_created(trial.index)
        state.put(trial)
    tuning.status = summarize(state, now)
    tuning.status.started_at = min(each.times[0] if each.times else now for each in search.trials)
    return Backup.of(Results(tuning.to_dict(), list(state.trials.values()), lambda: reports), "/imported")


def _replayed(state: TuningState, past: PastTrial, began: float, ended: float, kept: journal.Journal) -> Trial:
    trial, metric = moves.new_trial(state, past.params), state.spec.objective.metric
    placed = transitions.begin_attempt(state, trial, Placement(trial.name, 0), began)
    trial.status = transitions.mark_running(placed, began)
    # The other tool went on after a NaN in a curve, where we would have ended the trial.
    reports = [Report(step, {metric: value}) for step, value in sorted(past.curve.items()) if math.isfinite(value)]
    has_result = past.phase is TrialPhase.SUCCEEDED and metric in past.metrics
    reports += [Report(None, past.metrics, is_closing=True)] * has_result
    applied = apply_reports(state, trial, reports, ended, may_stop=False)
    if applied.steps:
        journal.read(kept, journal.lines(trial, reports, applied.steps, ended).splitlines())
    status = applied.status.model_copy(update={"reports": len(applied.steps) or None})
    if not status.finished and has_result:
        status = transitions.succeed(state, status, ended)
    elif not status.finished:
        phase = past.phase if past.phase in _ENDINGS else TrialPhase.FAILED
        status = transitions.end_attempt(state, status, ended, phase, *_ENDINGS[phase])
    return trial.with_status(transitions.release(state, status, began, ended))
