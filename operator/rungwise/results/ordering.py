"""Which trial is better. Trials that ran to the end come first, then the others, each by their result."""

from collections.abc import Iterator
from itertools import chain

from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Objective
from rungwise.api.trial import CurvePoint, Trial, TrialStatus
from rungwise.api.tuning import Best
from rungwise.schedulers.standings import Ranking


def result_of(objective: Objective, status: TrialStatus) -> CurvePoint | None:
    """The report that stands for the trial."""
    return status.closing or (status.best if objective.select == "best" else status.last)


class Leaderboard:
    """The indexes of the trials that have a result and have not failed, best first. Ties go to the earlier trial."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._completed, self._others = Ranking(), Ranking()

    def put(self, trial: Trial) -> None:
        status = trial.status
        loss = None if status.value is None or status.phase is TrialPhase.FAILED else self._objective.loss(status.value)
        is_complete = status.phase is TrialPhase.SUCCEEDED
        self._completed.set(trial.index, loss if is_complete else None)
        self._others.set(trial.index, None if is_complete else loss)

    def remove(self, index: int) -> None:
        self._completed.set(index, None)
        self._others.set(index, None)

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
                )
            )
        return min(candidates, key=lambda best: (best.provisional, self._objective.loss(best.value)), default=None)
