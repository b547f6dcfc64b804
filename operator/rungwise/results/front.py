"""The Pareto front: the feasible trials that ran to the end, and that no other beats in every objective."""

from collections.abc import Iterable

from rungwise.api.spec import Objective
from rungwise.api.tuning import FrontEntry
from rungwise.results.record import TrialResult
from rungwise.results.rivals import Rival

MAX_STORED = 32


class Front:
    """Of trials that tie in every objective, the front holds the first."""

    def __init__(self) -> None:
        self._finished: dict[int, Rival] = {}
        self._members: list[int] = []
        self._unjudged: set[int] = set()

    def put(self, index: int, completed: TrialResult | None) -> None:
        new = None
        if completed and completed.loss is not None and (known := completed.assessment).trade_offs:
            new = Rival(completed.loss, known) if known.is_feasible and None not in known.trade_offs else None
        if new == self._finished.get(index):
            return
        if self._finished.pop(index, None) and index in self._members:  # Those that it beat may come back.
            self._members, self._unjudged = [], set(self._finished)
        self._unjudged.discard(index)
        if new:
            self._finished[index] = new
            self._unjudged.add(index)

    @property
    def members(self) -> list[int]:
        """Returns the members, the best in the main metric first."""
        if self._unjudged:
            rivals, old, kept = self._finished, set(self._members), list[int]()
            for index in sorted(
                old | self._unjudged, key=lambda i: (rivals[i].loss, rivals[i].assessment.trade_offs, i)
            ):
                challengers = (each for each in reversed(kept) if index not in old or each not in old)
                if not any(rivals[each].is_as_good_as(rivals[index]) for each in challengers):
                    kept.append(index)
            self._members, self._unjudged = kept, set()
        return self._members

    def spread(self, most: int = MAX_STORED) -> list[int]:
        """Returns the best in each objective, and members at even distances between."""
        members, rivals = self.members, self._finished
        if len(members) <= most:
            return members
        axes = range(len(rivals[members[0]].assessment.trade_offs))
        chosen = {min(members, key=lambda index: rivals[index].assessment.trade_offs[axis] or 0) for axis in axes}
        room = most - len(chosen)
        chosen.update(members[place * len(members) // room] for place in range(room))
        return [index for index in members if index in chosen]


def entries(objective: Objective, members: Iterable[TrialResult]) -> list[FrontEntry]:
    return [
        FrontEntry(
            trial=each.name,
            params=each.params,
            metrics={objective.metric: each.point.value} | (each.point.metrics or {}),
            step=each.point.step,
            checkpoint=each.point.checkpoint,
        )
        for each in members
        if each.point
    ]
