"""Folds a trial's reports into its status, and judges it at each rung."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from rungwise.api.base import show
from rungwise.api.errors import did_you_mean
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report, Verdict
from rungwise.api.trial import CurvePoint, RestorePoint, RungResult, Trial, TrialStatus
from rungwise.lifecycle import transitions
from rungwise.lifecycle.state import TuningState
from rungwise.results import bounds

_NO_OBJECTIVE_YET = "A rung has passed without the objective"
_REPEAT_DIFFERS = "A step was reported twice with different values"
_TOO_MANY_METRICS = "Not every metric is kept"

# A CurvePoint while a batch is folded: building thousands of models would hold up the event loop.
_Entry = tuple[float, float, str | None]


@dataclass(frozen=True)
class Applied:
    status: TrialStatus
    """The trial's own status object if nothing changed."""
    verdict: Verdict
    decisive: bool = False
    """Whether a judgment or an outcome waits on the write. A trial has only so many of these."""


def apply_reports(
    state: TuningState,
    trial: Trial,
    reports: Sequence[Report],
    now: float,
    node: str | None = None,
    may_stop: bool = True,
) -> Applied:
    """For the trial's latest attempt, whose pod is on `node`. The verdict holds once the status is stored.

    All of the batch counts, since that training has happened. Without `may_stop`, a prune or pause waits for the next.
    """
    old = trial.status
    has_outcome = old.reason == Reason.AT_RUNG or (old.finished and old.reason != Reason.TUNING_ENDED)
    if has_outcome or not state.in_search(trial):
        return Applied(old, current_verdict(old))
    fold = _Fold(state, trial, now)
    for report in reports:
        fold.add(report)
    if may_stop:
        fold.stop_if_unpassed()
    status = fold.result(node)
    new_warnings = [warning for warning in status.warnings if warning not in old.warnings]
    verdict = current_verdict(status, " ".join(new_warnings) or None)
    return Applied(status, verdict, fold.decisive or fold.outcome is not None)


def current_verdict(status: TrialStatus, warning: str | None = None) -> Verdict:
    attempt = status.open_attempt
    if attempt is None:
        return Verdict(
            Action.PAUSE if status.phase is TrialPhase.PAUSED else Action.STOP, status.message or "", warning
        )
    if attempt.told_to_stop_at is not None:
        return Verdict(Action.STOP, "The final objective is stored; no more training is needed.", warning)
    return Verdict(Action.CONTINUE, "", warning)


def missing_objective(state: TuningState, status: TrialStatus) -> str:
    metric = state.spec.objective.metric
    if not status.metrics:
        return f"No metric arrived; spec.objective.metric is {metric!r}."
    arrived = bounds.head(", ".join(status.metrics), 400)
    return f"{metric!r} never arrived, but these did: {arrived}.{did_you_mean(metric, status.metrics)}"


class _Fold:
    def __init__(self, state: TuningState, trial: Trial, now: float) -> None:
        self.state, self.trial, self.now = state, trial, now
        self.objective = state.spec.objective
        self.max_steps = state.spec.max_steps or math.inf
        self.status = status = trial.status.model_copy()
        self.metrics = status.metrics = dict(status.metrics)
        self.metrics_bytes = sum(map(_metric_bytes, self.metrics))
        self.curve = status.points()
        self.last, self.best = _entry(status.last), _entry(status.best)
        self.former_bests = deque(map(_entry, status.former_bests or ()), maxlen=3)
        self.step = status.step
        self.final = bool(status.final)
        behind = status.rungs[-1].step if status.rungs else trial.spec.parent.step if trial.spec.parent else -1
        self.rungs_ahead = [step for step in state.rungs_of(trial) if step > behind]
        was_told_to_go_on = state.scheduler.may_pause and status.unpassed_rung is not None
        self.owes_checkpoint = was_told_to_go_on and not transitions.has_saved_at_rung(status)
        self.trained_past_rung = False
        self.outcome: tuple[TrialPhase, Reason, str] | None = None
        self.decisive = False
        self.past_the_end = False

    def add(self, report: Report) -> None:
        value, step = report.metrics.get(self.objective.metric), report.step
        if self.outcome:  # Nothing after a divergence is a result, but it was trained.
            if self.outcome[1] is Reason.DIVERGED and step is not None:
                self._advance(min(step, self.max_steps))
            return
        if step is None and value is not None:
            step = max(self.last[0] if self.last else 0, self._restored_step()) + 1
        if self.final and self.last and step is not None and step > self.last[0]:
            self.past_the_end = True
            if value is None:
                self._keep_metrics(report, overwrite=True)
            return
        if value is None or step is None:
            self._add_other(report)
        elif not math.isfinite(value):
            self._advance(step)
            self._keep_metrics(report, overwrite=True)
            message = f"Diverged at step {show(step)}: {self.objective.metric} is {_storable(value)}."
            self.outcome = TrialPhase.PRUNED, Reason.DIVERGED, message
        elif self.last and step <= self.last[0]:
            self._add_repeat(report, step, value)
        else:
            self._add_objective(report, step, value)
        if report.checkpoint and not self.outcome:
            self._attach(report.checkpoint, self.step or 0 if step is None else step)

    def _restored_step(self) -> float:
        return (self.status.attempt and self.status.attempt.restore_step) or 0

    def _add_other(self, report: Report) -> None:
        step = report.step
        self._keep_metrics(report, overwrite=step is None or step >= (self.step or 0))
        if step is None:
            return
        if step <= self.max_steps:
            self._advance(step)
        past_a_rung = self.rungs_ahead and step > self.rungs_ahead[0]
        if past_a_rung and self.last is None and not self.status.rungs and not self._has_warned(_NO_OBJECTIVE_YET):
            self._warn(_NO_OBJECTIVE_YET, missing_objective(self.state, self.status))

    def _add_repeat(self, report: Report, step: float, value: float) -> None:
        self._keep_metrics(report, overwrite=False)
        if self._has_warned(_REPEAT_DIFFERS):
            return
        at, first = self._curve_at(step) or (None, 0)
        if at == step and not math.isclose(first, value, rel_tol=1e-5):
            self._warn(
                _REPEAT_DIFFERS,
                f"at step {show(step)}, {show(first)} counts and {show(value)} does not. "
                "Steps must grow, and ranks must agree on the value or leave reporting to one of them.",
            )

    def _add_objective(self, report: Report, step: float, value: float) -> None:
        if self.last is None:
            self.decisive = True
            self.status.warnings = [text for text in self.status.warnings if not text.startswith(_NO_OBJECTIVE_YET)]
            if step > self.max_steps and not self._restored_step() and not self.status.rungs:
                message = (
                    f"The first objective came at step {show(step)}, beyond maxSteps ({show(self.max_steps)}). "
                    "Count both in one unit, such as epochs."
                )
                self.outcome = TrialPhase.FAILED, Reason.WRONG_STEP_UNIT, message
                return
        elif (rung := self.status.unpassed_rung) and self.last[0] >= rung.step:
            self.trained_past_rung = True
        self._keep_metrics(report, overwrite=True)
        self._advance(step)
        self.curve.append((step, value))
        self.last = step, value, None
        if self.best is None or self.objective.loss(value) < self.objective.loss(self.best[1]):
            self.former_bests.append(self.best)
            self.best = self.last
        if (point := self.status.restore_point) and point.step == step and self.status.checkpoint:
            self._attach(self.status.checkpoint, step)  # The checkpoint was reported ahead of its objective.
        if transitions.is_final(self.state, step, value):
            self.final = self.decisive = True
            if self.status.unpassed_rung:
                self.status = transitions.pass_rung(self.status, late=True)
        elif self.rungs_ahead and step >= self.rungs_ahead[0]:
            self._reach_rungs(step, value, report)

    def _reach_rungs(self, step: float, value: float, report: Report) -> None:
        if self.status.unpassed_rung:
            if self.owes_checkpoint and not report.checkpoint:
                return
            self.status, self.owes_checkpoint = transitions.pass_rung(self.status, late=True), False
        self.trained_past_rung = False
        if self.state.scheduler.may_pause:
            # Paused at an earlier rung, it would enter the later ones with values from later steps than its peers'.
            del self.rungs_ahead[: bisect_right(self.rungs_ahead, step) - 1]
        while self.rungs_ahead and step >= self.rungs_ahead[0] and not self.status.unpassed_rung:
            self._judge(self.rungs_ahead.pop(0), value)

    def _judge(self, rung_step: float, value: float) -> None:
        scheduler, loss = self.state.scheduler, self.objective.loss(value)
        others = self.state.standings.rungs[self.state.bracket_of(self.trial), rung_step].losses
        cutoff = scheduler.cutoff(others, loss)
        result = RungResult(
            step=rung_step,
            value=value,
            cutoff=None if cutoff is None else self.objective.loss(cutoff),
            rank=others.count_below(loss) + 1,
            of=len(others) + 1,
            passed=cutoff is not None and loss <= cutoff,
        )
        self.status.rungs = [*self.status.rungs, result]
        self.decisive = True

    def stop_if_unpassed(self) -> None:
        result = self.status.unpassed_rung
        if result is None or self.outcome or self.final:
            return
        if not self.state.scheduler.may_pause:
            message = f"Pruned at step {show(self.step or 0)}: {transitions.describe_rank(self.state, result)}"
            where = f" at step {show(result.step)}" if self.trained_past_rung else ""
            self.outcome = (
                TrialPhase.PRUNED,
                Reason.BELOW_CUTOFF,
                f"{message}, judged{where}." if where else f"{message}.",
            )
        elif transitions.has_saved_at_rung(self.status):
            self._pause(result)
        elif self.trained_past_rung:
            message = (
                f"The trial must pause at step {show(result.step)}, but reported no checkpoint there, so it "
                "could only start again from nothing. Save and report one at each of RUNGWISE_DECISION_STEPS."
            )
            self.outcome = TrialPhase.FAILED, Reason.NO_CHECKPOINT, message

    def _pause(self, result: RungResult) -> None:
        status, point = self.status, self.status.restore_point
        assert point is not None
        if self.state.spec.scheduler_name == "pbt":
            saved = CurvePoint(step=point.step, value=result.value, checkpoint=status.checkpoint)
            earlier = [old.model_copy(update={"saved": None}) for old in status.rungs[:-2]]
            status.rungs = [*earlier, *status.rungs[-2:-1], result.model_copy(update={"saved": saved})]
        message = f"Paused at step {show(point.step)}: {transitions.describe_rank(self.state, result)}."
        self.outcome = TrialPhase.PAUSED, Reason.AT_RUNG, message

    def _attach(self, checkpoint: str, step: float) -> None:
        status, earlier = self.status, self.status.restore_point
        if earlier and earlier.step == step and status.checkpoint:
            checkpoint = status.checkpoint
        self.last, self.best = (
            (entry[0], entry[1], entry[2] or checkpoint) if entry and entry[0] == step else entry
            for entry in (self.last, self.best)
        )
        if earlier and step < earlier.step:
            return
        last, best = self.last, self.best
        if last and last[0] > step:  # A slow save: training has moved on, so look back.
            point = self._curve_at(step)
            last = (*point, checkpoint if point[0] == step else None) if point else None
            if best and best[0] > step:
                known = (last, *self.former_bests, _entry(earlier.best if earlier else None))
                before = (entry for entry in known if entry and entry[0] <= step)
                best = min(before, key=lambda entry: self.objective.loss(entry[1]), default=None)
        status.checkpoint = checkpoint
        status.restore_point = RestorePoint(step=step, last=_point(last), best=_point(best))

    def _curve_at(self, step: float) -> tuple[float, float] | None:
        """The last point at or before the step."""
        place = bisect_right(self.curve, (step, math.inf))
        return self.curve[place - 1] if place else None

    def _advance(self, step: float) -> None:
        if self.step is None or step > self.step:
            self.step = step

    def _keep_metrics(self, report: Report, overwrite: bool) -> None:
        for name, value in report.metrics.items():
            if name not in self.metrics:
                if (
                    self.metrics_bytes + _metric_bytes(name) > bounds.MAX_METRICS_BYTES
                    and name != self.objective.metric
                ):
                    self._warn(_TOO_MANY_METRICS, f"status.metrics is full, and {name!r} was the first left out.")
                    continue
                self.metrics_bytes += _metric_bytes(name)
            elif not overwrite:
                continue
            self.metrics[name] = _storable(value)

    def _has_warned(self, topic: str) -> bool:
        return transitions.has_warned(self.status, topic)

    def _warn(self, topic: str, detail: str) -> None:
        transitions.warn(self.status, topic, detail)

    def result(self, node: str | None) -> TrialStatus:
        status, old, now = self.status, self.trial.status, self.now
        status.last, status.best, status.curve = _point(self.last), _point(self.best), bounds.pack(self.curve)
        status.former_bests = [point for point in map(_point, self.former_bests) if point] or None
        status.steps_used += (self.step or 0) - (old.step or 0)
        status.step = self.step
        transitions.settle_value(self.state, status)
        if attempt := status.open_attempt:
            if self.past_the_end and attempt.told_to_stop_at is None:
                status, self.decisive = transitions.with_attempt(status, told_to_stop_at=now), True
            if status == old and not self.outcome:
                return old
            if status.phase is TrialPhase.PENDING:  # A report can overtake the kubelet's word that the pod runs.
                status = transitions.mark_running(status, now, node)
            status = transitions.note_silence(status, now)
        if self.outcome:
            status = transitions.end_attempt(status, now, *self.outcome)
            if status.reason == Reason.DIVERGED:
                status.value = None
        elif status.final and not old.final and not status.open_attempt:  # It came in the grace period.
            status = transitions.keep_final_result(self.state, status, now)
        return old if status == old else status


def _metric_bytes(name: str) -> int:
    return len(name.encode()) + 28


def _storable(value: float) -> float | str:
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _entry(point: CurvePoint | None) -> _Entry | None:
    return (point.step, point.value, point.checkpoint) if point else None


def _point(entry: _Entry | None) -> CurvePoint | None:
    return entry and CurvePoint(step=entry[0], value=entry[1], checkpoint=entry[2])
