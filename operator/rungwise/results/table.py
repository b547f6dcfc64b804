"""The standings that a scheduler reads."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rungwise.api.trial import Trial
from rungwise.results.rivals import Rival

RungKey = tuple[int, float]
"""A bracket and a step."""


class Ranking:
    """Trial indexes in order of a score, lowest first; equal scores in order of index."""

    def __init__(self) -> None:
        self._order: list[tuple[float, int]] = []
        self._scores: dict[int, float] = {}

    def set(self, index: int, score: float | None) -> None:
        """Enter or move a trial, or with None remove it."""
        old = self._scores.get(index)
        if old == score:
            return
        if old is not None:
            del self._order[bisect_left(self._order, (self._scores.pop(index), index))]
        if score is not None:
            self._scores[index] = score
            insort(self._order, (score, index))

    def score(self, place: int) -> float:
        return self._order[place][0]

    def index(self, place: int) -> int:
        return self._order[place][1]

    def count_below(self, score: float) -> int:
        return bisect_left(self._order, (score, -1))

    def __len__(self) -> int:
        return len(self._order)

    def __contains__(self, index: object) -> bool:
        return index in self._scores

    def __iter__(self) -> Iterator[int]:
        return (index for _, index in self._order)


@dataclass
class Rung:
    losses: Ranking = field(default_factory=Ranking)
    """One loss for each trial that got here, stopped or not."""
    waiting: Ranking = field(default_factory=Ranking)
    """Those that are paused here."""
    passed: set[int] = field(default_factory=set)
    rivals: dict[int, Rival] = field(default_factory=dict)
    """The same trials as in `losses`, if the objective has conditions or trade-offs."""


class Standings:
    def __init__(self, brackets: Iterable[Iterable[float]]) -> None:
        self.trials: dict[int, Trial] = {}
        self.rungs = {(bracket, step): Rung() for bracket, steps in enumerate(brackets) for step in steps}
        self.live: set[int] = set()
        """Trials of the present search that have no outcome yet."""
        self.succeeded: set[int] = set()
        self.stopped: set[int] = set()
        """Pruned at a rung, and free to be taken up again."""
        self.revision = 0
        """Goes up when a trial comes, goes, reaches a rung, ends or is taken up again."""
