"""How far a trial has come: its result, its rungs, and what a new attempt goes back to."""

import math

from rungwise.api.base import same_number
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Metrics, Parent, TrialStatus
from rungwise.reports import bounds, metric_curves
from rungwise.reports.secondary import meets_target
from rungwise.results.record import constant_metrics, curve_result, result_of


def is_final(spec: TuningSpec, status: TrialStatus, step: float, value: float, own: Metrics | None) -> bool:
    return step >= (spec.max_steps or math.inf) or meets_target(spec.objective, status, value, own)


def curve_is_final(spec: TuningSpec, status: TrialStatus) -> bool:
    """True if the curve itself shows that the training is done, by its last step or by the target."""
    last = status.last
    return last is not None and is_final(spec, status, last.step, last.value, last.metrics)


def closing_stands(spec: TuningSpec, status: TrialStatus, value: float | None, is_flagged: bool) -> bool:
    """True if a closing result counts although the attempt had been asked to end. `is_flagged`: the script saw that."""
    on_curve, last = curve_result(spec.objective, status), status.last
    if last is None or on_curve is None or not curve_is_final(spec, status):
        return False
    return (
        value is None
        or same_number(value, on_curve.value)
        or (not is_flagged and last.step >= (spec.max_steps or math.inf))
    )


def settle_value(spec: TuningSpec, status: TrialStatus) -> None:
    """Sets `value` and `final` from the closing result and the curve."""
    result = result_of(spec.objective, status)
    status.value = result.value if result else None
    status.final = True if status.closing or curve_is_final(spec, status) else None


def rewind(spec: TuningSpec, status: TrialStatus, parent: Parent | None) -> str | None:
    """Takes the results back to the latest checkpoint, and returns that checkpoint. Rung values stay."""
    point = status.restore_point
    checkpoint, step = (parent.checkpoint, parent.step) if parent else (None, None)
    if point:
        checkpoint, step = status.checkpoint, point.step
    status.last, status.best = (point.last, point.best) if point else (None, None)
    status.curve = bounds.pack([pair for pair in status.points() if point and pair[0] <= point.step])
    status.history = metric_curves.up_to(status, point.step if point else None)
    status.step, status.former_bests, status.closing = step, None, None
    constant = constant_metrics(spec.objective, status)
    if pairing := status.pairing:
        # What a script measures before it trains, it measures again, and another value then is no change.
        steps = {
            name: at for name, at in pairing.steps.items() if 0 < at <= (step or 0) and name not in pairing.leading
        }
        status.pairing = pairing.model_copy(update={"steps": steps, "ahead": [], "result": point and point.paired})
    last = status.last
    status.metrics = {spec.objective.metric: last.value} | constant | (last.metrics or {}) if last else {}
    settle_value(spec, status)
    return checkpoint


def pass_rung(status: TrialStatus, late: bool | None = None) -> None:
    status.rungs = [*status.rungs[:-1], status.rungs[-1].model_copy(update={"passed": True, "late": late})]


def has_saved_at_rung(status: TrialStatus) -> bool:
    """True if the trial has a checkpoint to go on from the rung that it did not pass."""
    rung, point = status.unpassed_rung, status.restore_point
    return rung is not None and point is not None and point.step >= rung.step
