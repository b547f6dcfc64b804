"""The metrics of subjectTo and tradeOffs. Each stored result holds their values at its own step."""

from typing import TypeVar

from rungwise.api.base import show
from rungwise.api.conditions import Assessment
from rungwise.api.errors import did_you_mean
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import CurvePoint, Metrics, RungResult, TrialStatus
from rungwise.reports import bounds

MAX_BYTES = 4096
"""Of all their copies in one Trial."""
_COPIES_BESIDES_RUNGS = 8
Result = TypeVar("Result", CurvePoint, RungResult)


def stored_bytes(objective: Objective, rungs: int) -> int:
    return sum(map(bounds.metric_bytes, objective.secondary)) * (rungs + _COPIES_BESIDES_RUNGS)


def merged(held: Metrics | None, news: Metrics, are_its_own: bool) -> Metrics:
    """Values of a result's own step replace those that it carried over. Others only fill its gaps."""
    return (held or {}) | news if are_its_own else news | (held or {})


def note(status: TrialStatus, news: Metrics, step: float | None) -> None:
    """For the results that are not on the curve."""
    status.rungs = [_noted(result, news, result.step == step) for result in status.rungs]
    if status.closing:
        status.closing = _noted(status.closing, news, step is not None)
    if point := status.restore_point:
        last, best = (each and _noted(each, news, each.step == step) for each in (point.last, point.best))
        if last is not point.last or best is not point.best:
            status.restore_point = point.model_copy(update={"last": last, "best": best})


def _noted(result: Result, news: Metrics, are_its_own: bool) -> Result:
    metrics = merged(result.metrics, news, are_its_own)
    return result if metrics == result.metrics else result.model_copy(update={"metrics": metrics})


def assess(objective: Objective, result: CurvePoint | RungResult) -> Assessment:
    return objective.assess((result.metrics or {}) | {objective.metric: result.value})


def in_words(metrics: Metrics) -> str:
    return ", ".join(f"{name} {show(float(value))}" for name, value in metrics.items())


def breaches(objective: Objective, values: Metrics, only_settled: bool = False) -> str:
    """Such as `latency_ms 7.2 breaks latency_ms < 5`. Empty if no condition is broken."""
    known = (each for each in objective.conditions if each.metric in values)
    return "; ".join(
        f"{each.metric} {show(float(values[each.metric]))} breaks {each}"
        for each in known
        if each.excess(values[each.metric]) > 0 and (each.metric in objective.settled or not only_settled)
    )


def never_arrived(spec: TuningSpec, status: TrialStatus, values: Metrics) -> str | None:
    """For a trial that has run to its end, with these values."""
    objective = spec.objective
    if odd := next((each.metric for each in objective.trade_offs if isinstance(values.get(each.metric), str)), None):
        return f"{odd!r} is {values[odd]}, so the trial is left out of the front."
    in_log = " Try `rungwise validate --log`: a unit or metrics.lines can hide it." * (spec.metrics.source == "stdout")
    if (name := next((name for name in objective.secondary if name not in status.metrics), None)) is None:
        return None
    is_condition = any(each.metric == name for each in objective.conditions)
    effect = "cannot win" if is_condition else "is left out of the front"
    others = status.metrics.keys() - {objective.metric, *objective.secondary}
    return (
        f"{name!r} never arrived, so the trial {effect}. Report it, or correct its name in "
        f"objective.{'subjectTo' if is_condition else 'tradeOffs'}.{did_you_mean(name, others)}{in_log} "
        f"These did arrive: {', '.join(status.metrics)}."
    )
