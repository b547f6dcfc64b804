"""How far a trial has come: its result, its rungs, and what a new attempt goes back to."""

from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Metrics, Parent, TrialStatus
from rungwise.reports import bounds, metric_curves
from rungwise.results.record import result_of


def is_final(spec: TuningSpec, step: float, value: float, secondary: Metrics | None) -> bool:
    return (spec.max_steps is not None and step >= spec.max_steps) or spec.objective.is_met_by(value, secondary)


def settle_value(spec: TuningSpec, status: TrialStatus) -> None:
    """Set `value` and `final` from `closing`, `last` and `best`."""
    result, last = result_of(spec.objective, status), status.last
    status.value = result.value if result else None
    status.final = True if status.closing or (last and is_final(spec, last.step, last.value, last.metrics)) else None


def rewind(spec: TuningSpec, status: TrialStatus, parent: Parent | None) -> str | None:
    """Take the results back to the latest checkpoint, and return that checkpoint. Rung values stay."""
    point = status.restore_point
    checkpoint, step = (parent.checkpoint, parent.step) if parent else (None, None)
    if point:
        checkpoint, step = status.checkpoint, point.step
    status.last, status.best = (point.last, point.best) if point else (None, None)
    status.curve = bounds.pack([pair for pair in status.points() if point and pair[0] <= point.step])
    status.history = metric_curves.up_to(status, point.step if point else None)
    status.step, status.former_bests, status.closing = step, None, None
    status.metrics = {spec.objective.metric: status.last.value} | (status.last.metrics or {}) if status.last else {}
    settle_value(spec, status)
    return checkpoint


def pass_rung(status: TrialStatus, late: bool | None = None) -> None:
    status.rungs = [*status.rungs[:-1], status.rungs[-1].model_copy(update={"passed": True, "late": late})]


def has_saved_at_rung(status: TrialStatus) -> bool:
    """Whether the trial has a checkpoint to go on from the rung that it did not pass."""
    rung, point = status.unpassed_rung, status.restore_point
    return rung is not None and point is not None and point.step >= rung.step
