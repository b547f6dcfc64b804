"""Trials kept in order as their scores change."""

from bisect import bisect_left, insort
from collections.abc import Iterator


class Ranking:
    """Holds trial indexes in order of a score, lowest first. Equal scores are in order of index."""

    def __init__(self) -> None:
        self._order: list[tuple[float, int]] = []
        self._scores: dict[int, float] = {}

    def set(self, index: int, score: float | None) -> None:
        """Enters or moves a trial, or with None removes it."""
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


def mark(members: set[int], index: int, is_member: bool) -> None:
    (members.add if is_member else members.discard)(index)
