"""Which trial is better. Trials that ran to the end come first, then the others, each by their result."""

from collections.abc import Iterator
from itertools import chain

from rungwise.api.conditions import Assessment
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective
from rungwise.api.trial import CurvePoint, Metrics, Trial, TrialStatus
from rungwise.api.tuning import Best
from rungwise.results.table import Ranking


def result_of(objective: Objective, status: TrialStatus) -> CurvePoint | None:
    """The report that stands for the trial."""
    return status.closing or (status.best if objective.select == "best" else status.last)


def may_pick_an_earlier_step(objective: Objective) -> bool:
    return objective.select == "best"


def values_of(objective: Objective, status: TrialStatus, result: CurvePoint | None) -> Metrics:
    """With the objective's own. A Trial of another Tuning, in warmStart, has only its latest values."""
    if result is None:
        return status.metrics
    return status.metrics | (result.metrics or {}) | {objective.metric: result.value}


def assess_result(objective: Objective, status: TrialStatus) -> Assessment:
    return objective.assess({} if objective.is_plain else values_of(objective, status, result_of(objective, status)))


class Leaderboard:
    """The indexes of the feasible trials that have a result and have not failed, best first. Ties go to the earlier."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._completed, self._others = Ranking(), Ranking()
        self.unproven = Ranking()
        """By their result, those for which the metric of a condition has not arrived."""
        self.infeasible = Ranking()
        """By how far they break a condition."""

    def put(self, trial: Trial) -> None:
        status, assessment = trial.status, assess_result(self._objective, trial.status)
        self.remove(trial.index)
        if status.phase is TrialPhase.FAILED or status.reason == Reason.DIVERGED:
            return
        if assessment.is_broken:
            self.infeasible.set(trial.index, assessment.excess)
        elif status.value is not None:
            feasible = self._completed if status.phase is TrialPhase.SUCCEEDED else self._others
            (feasible if assessment.is_known else self.unproven).set(trial.index, self._objective.loss(status.value))

    def remove(self, index: int) -> None:
        for ranking in (self._completed, self._others, self.unproven, self.infeasible):
            ranking.set(index, None)

    def __iter__(self) -> Iterator[int]:
        return chain(self._completed, self._others)

    def __len__(self) -> int:
        return len(self._completed) + len(self._others)

    @property
    def leader(self) -> int | None:
        return next(iter(self), None)

    def winner(self, leader: Trial | None, deleted: Best | None) -> Best | None:
        """The leading trial, unless an earlier winner whose Trial is gone was as good."""
        candidates = [deleted] if deleted else []
        if leader and (point := result_of(self._objective, leader.status)):
            candidates.append(
                Best(
                    trial=leader.name,
                    value=point.value,
                    step=point.step,
                    params=leader.spec.params,
                    checkpoint=point.checkpoint,
                    provisional=leader.index not in self._completed,
                    metrics=point.metrics,
                )
            )
        return min(candidates, key=lambda best: (best.provisional, self._objective.loss(best.value)), default=None)
