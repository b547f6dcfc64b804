"""Folds a trial's reports into its status, and asks the scheduler for its verdict at each rung."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rungwise.api.base import same_number, show
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report, storable
from rungwise.api.trial import CurvePoint, Metrics, RungResult, Trial, TrialStatus
from rungwise.api.warnings import WarningCode
from rungwise.reports import bounds, restore, secondary, trial_warnings
from rungwise.reports.curve import Curve
from rungwise.reports.metric_curves import MetricCurves
from rungwise.reports.report_warnings import ReportWarnings
from rungwise.results.record import may_pick_an_earlier_step, result_of
from rungwise.results.table import Table
from rungwise.schedulers.base import Scheduler

STEPS_AFTER_FINAL = 3
"""So many show that a trial trains on. One or two may be a last evaluation, before it saves its model."""


class Outcome(NamedTuple):
    phase: TrialPhase
    reason: Reason
    message: str


@dataclass(frozen=True)
class Folded:
    status: TrialStatus
    """With the new results, but still in the old phase."""
    outcome: Outcome | None
    decisive: bool
    """Whether it holds a first value, a verdict or a final result."""
    steps_after_final: list[float]
    steps: list[float | None]
    """The step that each report was taken to be of."""


def fold_reports(
    scheduler: Scheduler, table: Table, bracket: int, trial: Trial, reports: Sequence[Report], may_stop: bool
) -> Folded:
    """All of the batch counts, since that training has happened. Without `may_stop`, a prune or pause waits."""
    fold = _Fold(scheduler, table, bracket, trial)
    for report in reports:
        fold.add(report)
    if may_stop:
        fold.stop_if_unpassed()
    return fold.result()


class _Fold:
    def __init__(self, scheduler: Scheduler, table: Table, bracket: int, trial: Trial) -> None:
        self.scheduler, self.table, self.bracket, self.trial = scheduler, table, bracket, trial
        self.spec, self.metric = scheduler.spec, scheduler.spec.objective.metric
        self.secondary = self.spec.objective.secondary
        self.max_steps = self.spec.max_steps or math.inf
        self.status = status = trial.status.model_copy()
        self.metrics = status.metrics = dict(status.metrics)
        self.metrics_bytes = sum(map(bounds.metric_bytes, self.metrics))
        self.curve = Curve(self.spec.objective, status)
        self.metric_curves = MetricCurves(self.spec, status)
        self.steps: list[float | None] = []
        self.step = status.step
        self.restored_step = (status.attempt and status.attempt.restore_step) or 0
        self.final = bool(status.final)
        behind = status.rungs[-1].step if status.rungs else trial.spec.parent.step if trial.spec.parent else -1
        self.rungs_ahead = [step for step in scheduler.brackets[bracket] if step > behind]
        self.warnings = ReportWarnings(self.spec, status)
        self.outcome: Outcome | None = None
        self.trained_past_rung = self.decisive = False
        self.steps_after_final = list((status.attempt and status.attempt.steps_after_final) or ())

    def add(self, report: Report) -> None:
        value, step, last = report.metrics.get(self.metric), report.step, self.curve.last_step
        self.steps.append(step)
        for code, message in (report.warnings or {}).items():
            trial_warnings.add(self.status, code, message)
        if self.outcome:  # Nothing after a divergence is a result, but it was trained.
            if self.outcome.reason is Reason.DIVERGED and step is not None:
                self._advance(min(step, self.max_steps))
            return
        if report.is_closing:
            self._close(report, value)
            return
        if step is None and value is not None:
            step = max(last or 0, self.restored_step, *self.steps_after_final, (self.final and self.step) or 0) + 1
        is_new = step is not None and (last is None or step > last)
        self.steps[-1] = at = (self.step or 0) if step is None else step
        self.metric_curves.add(at, report.metrics, may_replace=value is None or is_new)
        if is_new and step is not None and self.final and (step > self.max_steps or self.status.closing):
            self._add_after_final(report, step, value)
            return
        if value is None or step is None:
            self._add_other(report)
        elif is_new and self.final:
            self._add_after_target(report, step, value)
        elif not math.isfinite(value):
            self._diverge(report, step, value)
        elif is_new:
            self._add_objective(report, step, value)
        else:
            self._add_repeat(report, step, value)
        if report.checkpoint and not self.outcome:
            self.curve.attach(report.checkpoint, self.step or 0 if step is None else step)

    def stop_if_unpassed(self) -> None:
        result, objective = self.status.unpassed_rung, self.spec.objective
        if self.outcome or self.final:
            return
        if objective.settled and (breach := secondary.breaches(objective, self.metrics, only_settled=True)):
            message = f"Stopped at step {show(self.step or 0)}: {breach}, and objective.settled says that it stays so."
            self.outcome = Outcome(TrialPhase.PRUNED, Reason.INFEASIBLE, message)
        elif result is not None:
            self.outcome = self._pause(result) if self.scheduler.may_pause else self._prune(result)

    def result(self) -> Folded:
        status = self.status
        self.curve.write_back()
        self.metric_curves.write_back()
        status.steps_used += (self.step or 0) - (status.step or 0)
        status.step = self.step
        restore.settle_value(self.spec, status)
        if self.outcome and self.outcome.reason is Reason.DIVERGED:
            status.value = None
        return Folded(status, self.outcome, self.decisive, self.steps_after_final, self.steps)

    def _add_other(self, report: Report) -> None:
        step = report.step
        if self.secondary and len(self.curve.points) == 1 and may_pick_an_earlier_step(self.spec.objective):
            self._check_order(report)
        self._keep_metrics(report, (self.step or 0) if step is None else step, step is None or step >= (self.step or 0))
        if (
            self.secondary and not self.status.closing and (last := self.curve.last)
        ):  # The target may have waited for it.
            was_final, self.final = self.final, restore.is_final(self.spec, last.step, last.value, last.metrics)
            self.decisive |= self.final and not was_final
        if step is None:
            return
        if step <= self.max_steps:
            self._advance(step)
        has_none = self.curve.last_step is None and not self.status.rungs
        if has_none and self.rungs_ahead and step > self.rungs_ahead[0]:
            self.warnings.no_objective_yet()

    def _check_order(self, report: Report) -> None:
        """A metric that came before the first objective, and comes again with its step, may belong to the next one."""
        first = self.curve.last
        if first and (first.step if report.step is None else report.step) == first.step:
            for name, value in self._secondary_in(report).items():
                if (first.metrics or {}).get(name, value) != value:
                    self.warnings.step_is_unclear(name)

    def _diverge(self, report: Report, step: float, value: float) -> None:
        self._advance(step)
        self._keep_metrics(report, step)
        message = f"Diverged at step {show(step)}: {self.metric} is {storable(value)}."
        self.outcome = Outcome(TrialPhase.PRUNED, Reason.DIVERGED, message)

    def _add_repeat(self, report: Report, step: float, value: float) -> None:
        """A request that is sent again repeats its steps with the same values, and that needs no warning."""
        (at, first), last = self.curve.at(step) or (None, 0), self.curve.last_step or 0
        differs = not same_number(first, value) if at == step else self.curve.is_whole
        self._keep_metrics(report, None, overwrite=False)
        if (
            self.secondary and step == last and not differs
        ):  # An echo of the objective may bring the step's other metrics.
            self._keep_metrics(Report(step, {k: v for k, v in report.metrics.items() if k in self.secondary}), step)
        if (
            not differs
            or step <= self.restored_step > 0
            or trial_warnings.has(self.status, WarningCode.TWO_KINDS_OF_LINE)
        ):
            return
        if step < last:
            self.warnings.steps_start_again(step, value, last)
        else:
            self.warnings.repeat_differs(step, first, value)

    def _close(self, report: Report, value: float | None) -> None:
        """Without the objective, it makes the result so far the closing one."""
        status, step = self.status, (self.step or 0) if report.step is None else report.step
        self._keep_metrics(report, None)
        if value is not None and not math.isfinite(value):
            self._diverge(report, min(step, self.max_steps), value)
            return
        self.curve.write_back()
        closing = result_of(self.spec.objective, status)
        if value is not None:
            closing = CurvePoint(step=step, value=value, checkpoint=report.checkpoint)
            closing.metrics = self._secondary_at_closing(report, value) or None
            trial_warnings.withdraw(status, WarningCode.AFTER_FINAL)
        if closing is None:
            return
        if status.closing and not same_number(status.closing.value, closing.value):
            self.warnings.two_closing_results(closing.value, status.closing.value)
        trial_warnings.withdraw(status, WarningCode.NO_OBJECTIVE_YET)
        self.decisive |= status.closing is None
        status.closing, self.final = closing, True
        if news := self._secondary_in(report):
            status.closing = closing.model_copy(update={"metrics": secondary.merged(closing.metrics, news, True)})
        if status.unpassed_rung:
            restore.pass_rung(status, late=True)

    def _secondary_at_closing(self, report: Report, value: float) -> Metrics:
        """A script may close with its best value, whose metrics are not the latest."""
        status, latest = self.status, self._secondary()
        points = [each for each in (status.last, status.best, *(status.former_bests or ())) if each]
        same = next((each for each in points if same_number(each.value, value)), None)
        if same and same is not status.last:
            return latest | (same.metrics or {})
        for name in () if same else latest.keys() - report.metrics.keys():
            if any((each.metrics or {}).get(name, latest[name]) != latest[name] for each in points):
                self.warnings.closing_lacks(name, latest[name])
        return latest

    def _add_after_final(self, report: Report, step: float, value: float | None) -> None:
        after = self.steps_after_final
        if step > max([self.max_steps, *after]) and len(after) < STEPS_AFTER_FINAL:
            after.append(step)
        if value is None:
            self._keep_metrics(report, step)
        elif not trial_warnings.has(self.status, WarningCode.AFTER_FINAL):
            self.curve.write_back()
            result = result_of(self.spec.objective, self.status)
            assert result is not None
            self.warnings.after_final(result, value)

    def _add_after_target(self, report: Report, step: float, value: float) -> None:
        """The trial runs on, so that it gets to save its model. A value that misses the target takes nothing back."""
        self._advance(step)
        if math.isfinite(value) and self.spec.objective.is_met_by(
            value, self._secondary() | self._secondary_in(report)
        ):
            self._keep_metrics(report, step)
            self.curve.add(step, value, self._secondary())
            trial_warnings.withdraw(self.status, WarningCode.TARGET_LOST)
        else:
            self.warnings.target_lost(self.curve.last_step or 0, step, value)

    def _add_objective(self, report: Report, step: float, value: float) -> None:
        last, rung = self.curve.last_step, self.status.unpassed_rung
        if last is None:
            self.decisive = True
            trial_warnings.withdraw(self.status, WarningCode.NO_OBJECTIVE_YET)
            if step > self.max_steps and not self.restored_step and not self.status.rungs:
                message = (
                    f"The first objective came at step {show(step)}, beyond maxSteps ({show(self.max_steps)}). "
                    "Count both in one unit, such as epochs."
                )
                self.outcome = Outcome(TrialPhase.FAILED, Reason.WRONG_STEP_UNIT, message)
                return
        elif rung and last >= rung.step:
            self.trained_past_rung = True
            can_wait = report.checkpoint or restore.has_saved_at_rung(self.status)
            is_final = restore.is_final(self.spec, step, value, self._secondary() | self._secondary_in(report))
            if self.scheduler.may_pause and not can_wait and not is_final:
                message = (
                    f"The trial must pause at step {show(rung.step)}, but reported no checkpoint there, so it could "
                    "only start again from nothing. Save and report one at each of RUNGWISE_DECISION_STEPS."
                )
                self.outcome = Outcome(TrialPhase.FAILED, Reason.NO_CHECKPOINT, message)
                return
        self._keep_metrics(report, step)
        self._advance(step)
        self.curve.add(step, value, others := self._secondary())
        if restore.is_final(self.spec, step, value, others):
            self.final = self.decisive = True
            if rung:
                restore.pass_rung(self.status, late=True)
        elif self.rungs_ahead and step >= self.rungs_ahead[0]:
            self._reach_rungs(step)

    def _reach_rungs(self, step: float) -> None:
        status = self.status
        if status.unpassed_rung:
            restore.pass_rung(status, late=True)
        self.trained_past_rung, self.decisive, others = False, True, self._secondary()
        if late := next((name for name in self.secondary if name not in others), None):
            self.warnings.metric_is_late(late)
        for rung in self.scheduler.rungs_entered(self.rungs_ahead[: bisect_right(self.rungs_ahead, step)]):
            result = self.scheduler.judge(self.table, self.trial.index, (self.bracket, rung), self.curve.points, others)
            status.rungs = [*status.rungs, result]
            del self.rungs_ahead[: bisect_right(self.rungs_ahead, rung)]
            if not result.passed:
                return

    def _prune(self, result: RungResult) -> Outcome:
        where = f"at step {show(result.step)}, " if self.trained_past_rung else ""
        message = f"Pruned at step {show(self.step or 0)}: {where}{self.scheduler.explain(result)}."
        return Outcome(TrialPhase.PRUNED, Reason.BELOW_CUTOFF, message)

    def _pause(self, result: RungResult) -> Outcome | None:
        """None while the checkpoint may still come."""
        status = self.status
        if not (status.restore_point and restore.has_saved_at_rung(status)):
            return None
        status.rungs = self.scheduler.rungs_at_pause(status)
        message = f"Paused at step {show(status.restore_point.step)}: {self.scheduler.explain(result)}."
        return Outcome(TrialPhase.PAUSED, Reason.AT_RUNG, message)

    def _advance(self, step: float) -> None:
        if self.step is None or step > self.step:
            self.step = step

    def _secondary(self) -> Metrics:
        """Their latest values."""
        return {name: self.metrics[name] for name in self.secondary if name in self.metrics}

    def _secondary_in(self, report: Report) -> Metrics:
        return {name: storable(report.metrics[name]) for name in self.secondary if name in report.metrics}

    def _keep_metrics(self, report: Report, step: float | None, overwrite: bool = True) -> None:
        """`step`: the results of that step take the secondary metrics as their own."""
        for name, value in report.metrics.items():
            if name not in self.metrics:
                is_full = self.metrics_bytes + bounds.metric_bytes(name) > bounds.MAX_METRICS_BYTES
                if is_full and name != self.metric and name not in self.secondary:
                    message = f"Not every metric is kept: status.metrics is full, and {name!r} was the first left out."
                    trial_warnings.add(self.status, WarningCode.TOO_MANY_METRICS, message)
                    continue
                self.metrics_bytes += bounds.metric_bytes(name)
            elif not overwrite:
                continue
            self.metrics[name] = storable(value)
        if self.secondary and (news := self._secondary_in(report)):
            self.curve.note(news, step)
            secondary.note(self.status, news, step)
