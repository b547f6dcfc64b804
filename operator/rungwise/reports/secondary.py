"""The metrics of subjectTo and tradeOffs. A value counts for its own step, and for others if it never changes."""

from typing import TypeVar

from rungwise.api.base import show
from rungwise.api.errors import did_you_mean
from rungwise.api.report import Report, storable
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import CurvePoint, Metrics, Pairing, RungResult, TrialStatus
from rungwise.reports import bounds

MAX_BYTES = 4096
"""All their copies in one Trial may take this much."""
_COPIES_BESIDES_RUNGS = 8
Result = TypeVar("Result", CurvePoint, RungResult)


class Secondary:
    """Gives each value its step, while one trial's reports are folded in."""

    def __init__(self, objective: Objective, status: TrialStatus) -> None:
        self._objective, self._status, self._names = objective, status, objective.secondary
        self.pairing = (status.pairing or Pairing()).model_copy(deep=True)
        status.pairing = self.pairing if self._names else None

    def of(self, report: Report) -> Metrics:
        return {name: storable(report.metrics[name]) for name in self._names if name in report.metrics}

    def take(self, news: Metrics, step: float | None) -> None:
        """Call it before the status has these values. Without a step, they belong to no point of the curve so far."""
        pairing, status = self.pairing, self._status
        for name, value in news.items():
            before = pairing.steps.get(name)
            has_changed = before not in (None, step) and status.metrics.get(name) != value
            if before is not None and has_changed and name not in (*pairing.varying, *self._objective.settled):
                pairing.varying.append(name)
                status.rungs = [without(each, name) if each.step > before else each for each in status.rungs]
            if step is not None and step >= (before or 0):
                pairing.steps[name] = step

    def hold_back(self, news: Metrics, is_before_training: bool) -> Metrics:
        """Takes values that have no step, and returns those that belong to the latest one."""
        pairing = self.pairing
        pairing.leading += (name for name in news if is_before_training and name not in pairing.leading)
        ahead = {name: value for name, value in news.items() if name in pairing.leading}
        self.take(ahead, None)
        pairing.ahead += (name for name in ahead if name not in pairing.ahead)
        return {name: value for name, value in news.items() if name not in ahead}

    def check_offset(self, news: Metrics) -> None:
        """Takes values that follow the first objective. One that came at step 0 too may be numbered one step behind."""
        pairing = self.pairing
        pairing.offset += (name for name in news if pairing.steps.get(name) == 0 and name not in pairing.offset)

    def release(self) -> Metrics:
        """Returns the values that have waited for an objective."""
        waited, self.pairing.ahead = self.pairing.ahead, []
        return {name: self._status.metrics[name] for name in waited if name in self._status.metrics}

    def own(self, step: float) -> Metrics:
        """Returns the values of a step whose objective has just come."""
        if not self._names:
            return {}
        self.pairing.steps |= dict.fromkeys(self.release(), step)
        latest = self._status.metrics
        return {name: latest[name] for name in self._names if self.pairing.steps.get(name) == step and name in latest}

    def fill_in(self, news: Metrics, step: float, last: CurvePoint | None) -> None:
        """Gives values that came after the objective of their step to the results that are not on the curve."""
        status = self._status
        constant = {name: value for name, value in news.items() if name not in self.pairing.varying}
        status.rungs = [
            with_metrics(each, news if last and (last.step, last.value) == (step, each.value) else constant)
            for each in status.rungs
        ]


def with_metrics(result: Result, news: Metrics) -> Result:
    return result.model_copy(update={"metrics": (result.metrics or {}) | news}) if news else result


def without(result: Result, name: str) -> Result:
    kept = {other: value for other, value in (result.metrics or {}).items() if other != name}
    return result.model_copy(update={"metrics": kept or None})


def stored_bytes(objective: Objective, rungs: int) -> int:
    return sum(map(bounds.metric_bytes, objective.secondary)) * (rungs + _COPIES_BESIDES_RUNGS)


def meets_target(objective: Objective, status: TrialStatus, value: float, own: Metrics | None) -> bool:
    """While a trial runs, a metric that has not changed still may. So only own and settled values count."""
    settled = {name: status.metrics[name] for name in objective.settled if name in status.metrics}
    return objective.is_met_by(value, settled | (own or {}))


def in_words(metrics: Metrics) -> str:
    return ", ".join(f"{name} {show(float(value))}" for name, value in metrics.items())


def breaches(objective: Objective, values: Metrics, only_settled: bool = False) -> str:
    """Returns words such as `latency_ms 7.2 breaks latency_ms < 5`, or none if no condition is broken."""
    known = (each for each in objective.conditions if each.metric in values)
    return "; ".join(
        f"{each.metric} {show(float(values[each.metric]))} breaks {each}"
        for each in known
        if each.excess(values[each.metric]) > 0 and (each.metric in objective.settled or not only_settled)
    )


def missing(spec: TuningSpec, status: TrialStatus, values: Metrics) -> str | None:
    """Says what a trial that has run to its end lacks, if its result has only these values."""
    objective = spec.objective
    if odd := next((each.metric for each in objective.trade_offs if isinstance(values.get(each.metric), str)), None):
        return f"{odd!r} is {values[odd]}, so the trial is left out of the front."
    if (name := next((name for name in objective.secondary if name not in values), None)) is None:
        return None
    is_condition = any(each.metric == name for each in objective.conditions)
    effect = "cannot win" if is_condition else "is left out of the front"
    if name in status.metrics:
        where = "the closing result" if status.closing else f"a step of {objective.metric}"
        return (
            f"{name!r} changed during training, and no value of it is known to belong to {where}, so the trial "
            f"{effect}. Report or print the two together."
        )
    in_log = " Try `rungwise validate --log`: a unit or metrics.lines can hide it." * (spec.metrics.source == "stdout")
    others = status.metrics.keys() - {objective.metric, *objective.secondary}
    return (
        f"{name!r} never arrived, so the trial {effect}. Report it, or correct its name in "
        f"objective.{'subjectTo' if is_condition else 'tradeOffs'}.{did_you_mean(name, others)}{in_log} "
        f"These did arrive: {', '.join(status.metrics)}."
    )
