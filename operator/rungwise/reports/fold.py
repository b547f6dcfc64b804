"""Folds a trial's reports into its status, and asks the scheduler for its verdict at each rung."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rungwise.api.base import same_number, show
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report, are_attributes, storable
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import CurvePoint, Metrics, RungResult, Trial, TrialStatus
from rungwise.api.warnings import WarningCode
from rungwise.reports import bounds, restore, secondary, trial_warnings
from rungwise.reports.curve import Curve
from rungwise.reports.metric_curves import MetricCurves
from rungwise.reports.report_warnings import ReportWarnings
from rungwise.reports.secondary import Secondary
from rungwise.results.record import (
    constant_metrics,
    curve_result,
    picks_the_best_step,
    result_of,
)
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
    """It has the new results, but is still in the old phase."""
    outcome: Outcome | None
    decisive: bool
    """True if it holds a first value, a verdict or a final result."""
    steps: list[float | None]
    """Each report was taken to be of this step."""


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


def fold_end(spec: TuningSpec, status: TrialStatus) -> TrialStatus:
    """At a trial's end, gives its last step the secondary metrics that still wait, and drops those that are unclear."""
    if (last := status.last) is None or not (status.pairing and (status.pairing.ahead or status.pairing.offset)):
        return status
    status, own = status.model_copy(), last.metrics or {}
    others, curve = Secondary(spec.objective, status), Curve(spec.objective, status)
    others.take(news := others.release(), last.step)
    curve.note(news, last.step)
    curve.write_back()
    pairing, before_last = others.pairing, curve.points[-2:][0][0]
    unclear = [name for name in pairing.offset if name not in own and pairing.steps.get(name) == before_last]
    if picks_the_best_step(spec.objective):  # With one value more than steps, each may have followed its objective.
        unclear += (name for name, value in news.items() if own.get(name, value) != value)
    for name in set(unclear).intersection(pairing.varying):
        pairing.result, status.best = None, secondary.without(status.best or last, name)
    restore.settle_value(spec, status)
    return status


class _Fold:
    def __init__(self, scheduler: Scheduler, table: Table, bracket: int, trial: Trial) -> None:
        self.scheduler, self.table, self.bracket, self.trial = scheduler, table, bracket, trial
        self.spec, self.metric = scheduler.spec, scheduler.spec.objective.metric
        self.kept_metrics = (self.metric, *self.spec.objective.secondary)
        self.max_steps = self.spec.max_steps or math.inf
        self.status = status = trial.status.model_copy()
        self.attempt = attempt = status.attempt = status.attempt and status.attempt.model_copy()
        self.metrics = status.metrics = dict(status.metrics)
        self.metrics_bytes = sum(map(bounds.metric_bytes, self.metrics))
        self.secondary = Secondary(self.spec.objective, status)
        self.curve = Curve(self.spec.objective, status)
        self.metric_curves = MetricCurves(self.spec, status)
        self.steps: list[float | None] = []
        self.step = status.step
        """Only the objective's steps count as progress, since other metrics may count in another unit."""
        self.restored_step = (attempt and attempt.restore_step) or 0
        self.final = bool(status.final)
        behind = status.rungs[-1].step if status.rungs else trial.spec.parent.step if trial.spec.parent else -1
        self.rungs_ahead = [step for step in scheduler.brackets[bracket] if step > behind]
        self.warnings = ReportWarnings(self.spec, status)
        self.outcome: Outcome | None = None
        self.trained_past_rung = self.decisive = False
        self.steps_after_final = list((attempt and attempt.steps_after_final) or ())

    def add(self, report: Report) -> None:
        value, step, last = report.metrics.get(self.metric), report.step, self.curve.last_step
        self.steps.append(step)
        for code, message in (report.warnings or {}).items():
            trial_warnings.add(self.status, code, message)
        if report.attributes:
            merged = (self.status.attributes or {}) | report.attributes
            self.status.attributes = dict(merged if are_attributes(merged) else report.attributes)
        if report.gpus:
            by_index = {each.index: each for each in (*(self.status.gpus or ()), *report.gpus)}
            self.status.gpus = [each for _, each in sorted(by_index.items())]
        if self.outcome:  # Nothing after a divergence is a result, but it was trained.
            if self.outcome.reason is Reason.DIVERGED and step is not None and value is not None:
                self._advance(min(step, self.max_steps))
            return
        if report.is_closing:
            self._close(report, value)
            return
        if report.interrupted and not report.checkpoint:  # Its step may have been cut short, and will be trained again.
            return
        if step is None and value is not None:
            step = max(last or 0, self.restored_step, *self.steps_after_final, (self.final and self.step) or 0) + 1
        is_new = step is not None and (last is None or step > last)
        self.steps[-1] = at = (self.step or 0) if step is None else step
        self.metric_curves.add(at, report.metrics, may_replace=value is None or is_new)
        is_after_final = is_new and self.final and (at > self.max_steps or self.status.closing is not None)
        if value is None:
            self._add_other(report, at)
        elif is_after_final:
            self._add_after_final(at, value, has_step=report.step is not None)
        elif is_new and self.final:
            self._add_after_target(report, at, value)
        elif not math.isfinite(value):
            self._diverge(report, at, value)
        elif is_new:
            self._add_objective(report, at, value)
        else:
            self._add_repeat(report, at, value)
        if report.checkpoint and not self.outcome and not is_after_final:
            self.curve.attach(report.checkpoint, at)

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
        if self.attempt:
            self.attempt.steps_after_final = self.steps_after_final or None
        return Folded(status, self.outcome, self.decisive, self.steps)

    def _add_other(self, report: Report, step: float) -> None:
        news, status = self.secondary.of(report), self.status
        if news and status.closing:
            self.secondary.take(news, None)
            status.closing = secondary.with_metrics(status.closing, news)
        elif news and report.step is None:
            is_before_training = self.curve.last_step is None or 0 < self.restored_step >= self.curve.last_step
            news = self.secondary.hold_back(news, is_before_training)
        elif news and len(self.curve.points) == 1 and step == self.curve.last_step != 0:
            self.secondary.check_offset(news)
        self._keep_metrics(report, news if not status.closing else {}, step, overwrite=step >= (self.step or 0))
        if news and not status.closing:
            self._pair_late(news, step)
        if self.curve.last_step is None and not status.rungs and self.rungs_ahead and step > self.rungs_ahead[0]:
            self.warnings.no_objective_yet()

    def _pair_late(self, news: Metrics, step: float) -> None:
        """Takes secondary metrics that came apart from the objective. The target may have waited for them."""
        self.curve.note(news, step)
        self.secondary.fill_in(news, step, last := self.curve.last)
        if last is None:
            return
        was_final, self.final = (
            self.final,
            restore.is_final(self.spec, self.status, last.step, last.value, last.metrics),
        )
        self.decisive |= self.final and not was_final
        if (
            self.final
            and last.step < step <= self.max_steps
            and (breach := secondary.breaches(self.spec.objective, news))
        ):
            self.warnings.target_lost(last.step, step, breach)

    def _diverge(self, report: Report, step: float, value: float) -> None:
        self._advance(step)
        self._keep_metrics(report)
        message = f"Diverged at step {show(step)}: {self.metric} is {storable(value)}."
        self.outcome = Outcome(TrialPhase.PRUNED, Reason.DIVERGED, message)

    def _add_repeat(self, report: Report, step: float, value: float) -> None:
        """A request that is sent again repeats its steps with the same values, and that needs no warning."""
        (at, first), last = self.curve.at(step) or (None, 0), self.curve.last_step or 0
        differs = not same_number(first, value) if at == step else self.curve.is_whole
        self._keep_metrics(report, overwrite=False)
        self.secondary.release()
        if step == last and not differs and (news := self.secondary.of(report)):  # An echo may bring more metrics.
            self._keep_metrics(Report(step, {name: report.metrics[name] for name in news}), news, step)
            self._pair_late(news, step)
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
        status, objective = self.status, self.spec.objective
        self.curve.write_back()
        closing = result_of(objective, status)
        was_asked_to_end = self.attempt and (self.attempt.interrupted_at or self.attempt.ended_at)
        if (
            self.attempt
            and was_asked_to_end
            and not restore.closing_stands(self.spec, status, value, report.interrupted)
        ):
            self.attempt.closing_lost = True
            return
        step = min((self.step or 0) if report.step is None else report.step, self.curve.last_step or self.max_steps)
        news = self.secondary.release() | self.secondary.of(report)
        self.secondary.take(news, None)
        self._keep_metrics(report)
        if value is not None and not math.isfinite(value):
            self._diverge(report, step, value)
            return
        if value is not None:
            # A script may close with the value of an earlier step, which then has that step's metrics.
            points = (curve_result(objective, status), status.last, status.best, *(status.former_bests or ()))
            same = next((each for each in points if each and same_number(each.value, value)), None)
            closing = CurvePoint(step=step, value=value, metrics=same.metrics if same else None)
            trial_warnings.withdraw(status, WarningCode.AFTER_FINAL)
            trial_warnings.withdraw(status, WarningCode.EXTRA_VALUE)
        if closing is None:
            return
        if status.closing and not same_number(status.closing.value, closing.value):
            self.warnings.two_closing_results(closing.value, status.closing.value)
        trial_warnings.withdraw(status, WarningCode.NO_OBJECTIVE_YET)
        self.decisive |= status.closing is None
        closing = closing.model_copy(update={"checkpoint": report.checkpoint or closing.checkpoint})
        status.closing, self.final = secondary.with_metrics(closing, news), True
        if closing.step:
            self._advance(closing.step)
        if status.unpassed_rung:
            restore.pass_rung(status, late=True)

    def _add_after_final(self, step: float, value: float, has_step: bool) -> None:
        """One or two more values may be the true result, and the client numbers those that have no step."""
        after, status = self.steps_after_final, self.status
        if step > max([self.max_steps, *after]) and len(after) < STEPS_AFTER_FINAL:
            after.append(step)
        trains_on = has_step if self.spec.metrics.source == "stdout" else len(after) == STEPS_AFTER_FINAL
        if trains_on:
            trial_warnings.withdraw(status, WarningCode.EXTRA_VALUE)
        code = WarningCode.AFTER_FINAL if trains_on else WarningCode.EXTRA_VALUE
        if not trial_warnings.has(status, code):
            self.curve.write_back()
            result = result_of(self.spec.objective, status)
            assert result is not None
            self.warnings.after_final(code, result, value)

    def _add_after_target(self, report: Report, step: float, value: float) -> None:
        """The trial runs on, so that it gets to save its model. A value that misses the target takes nothing back."""
        objective, news = self.spec.objective, self.secondary.of(report)
        self._advance(step)
        self._keep_metrics(Report(step, {name: report.metrics[name] for name in news}), news, step)
        own = self.secondary.own(step)
        if math.isfinite(value) and secondary.meets_target(objective, self.status, value, own):
            self._keep_metrics(report)
            self.curve.add(step, value, own)
            trial_warnings.withdraw(self.status, WarningCode.TARGET_LOST)
        elif not objective.loss(value) <= objective.loss(objective.target or 0):
            self.warnings.target_lost(self.curve.last_step or 0, step, f"it was {show(value)}")
        elif breach := secondary.breaches(objective, own | {self.metric: value}):
            self.warnings.target_lost(self.curve.last_step or 0, step, breach)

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
            is_final = restore.is_final(self.spec, self.status, step, value, self.secondary.of(report))
            if self.scheduler.may_pause and not can_wait and not is_final:
                message = (
                    f"The trial must pause at step {show(rung.step)}, but reported no checkpoint there, so it could "
                    "only start again from nothing. Save and report one at each of RUNGWISE_DECISION_STEPS."
                )
                self.outcome = Outcome(TrialPhase.FAILED, Reason.NO_CHECKPOINT, message)
                return
        self._keep_metrics(report, self.secondary.of(report), step)
        self._advance(step)
        self.curve.add(step, value, own := self.secondary.own(step))
        if restore.is_final(self.spec, self.status, step, value, own):
            self.final = self.decisive = True
            if rung:
                restore.pass_rung(self.status, late=True)
        elif self.rungs_ahead and step >= self.rungs_ahead[0]:
            self._reach_rungs(step, constant_metrics(self.spec.objective, self.status) | own)

    def _reach_rungs(self, step: float, others: Metrics) -> None:
        status = self.status
        if status.unpassed_rung:
            restore.pass_rung(status, late=True)
        self.trained_past_rung, self.decisive = False, True
        if late := next((name for name in self.spec.objective.secondary if name not in others), None):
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
        """Returns None while the checkpoint may still come."""
        status = self.status
        if not (status.restore_point and restore.has_saved_at_rung(status)):
            return None
        status.rungs = self.scheduler.rungs_at_pause(status)
        message = f"Paused at step {show(status.restore_point.step)}: {self.scheduler.explain(result)}."
        return Outcome(TrialPhase.PAUSED, Reason.AT_RUNG, message)

    def _advance(self, step: float) -> None:
        if self.step is None or step > self.step:
            self.step = step

    def _keep_metrics(
        self, report: Report, news: Metrics | None = None, step: float = 0, overwrite: bool = True
    ) -> None:
        """`news` are those of the report's secondary metrics that belong to `step`."""
        if news:
            self.secondary.take(news, step)
        for name, value in report.metrics.items():
            if name not in self.metrics:
                is_full = self.metrics_bytes + bounds.metric_bytes(name) > bounds.MAX_METRICS_BYTES
                if is_full and name not in self.kept_metrics:
                    message = f"Not every metric is kept: status.metrics is full, and {name!r} was the first left out."
                    trial_warnings.add(self.status, WarningCode.TOO_MANY_METRICS, message)
                    continue
                self.metrics_bytes += bounds.metric_bytes(name)
            elif not overwrite:
                continue
            self.metrics[name] = storable(value)
