"""Counts failed trials as they come, so that asking whether there are too many costs nothing."""

from itertools import islice

from rungwise.results.ranking import Ranking

AT_START = 5
IN_A_ROW = 12


class FailureCount:
    """Runs are counted by index, not by time: failures finish first, and would look like a streak."""

    def __init__(self) -> None:
        self._tried = Ranking()
        self._failed: set[int] = set()
        self._streak_starts: set[int] = set()

    def put(self, index: int, tried: bool, failed: bool) -> None:
        """`tried`: the trial ran with the present template and constraints, and within the present ranges."""
        self._tried.set(index, index if tried else None)
        if (index in self._failed) == (tried and failed):
            return
        self._failed ^= {index}
        starts = range(index - IN_A_ROW + 1, index + 1)
        self._streak_starts.difference_update(starts)
        self._streak_starts.update(at for at in starts if self._failed.issuperset(range(at, at + IN_A_ROW)))

    def too_many(self, allowed: int | None) -> str | None:
        failed = self._failed
        if allowed is not None:
            return f"{len(failed)} trials failed; maxFailedTrials is {allowed}." if len(failed) > allowed else None
        first = list(islice(self._tried, AT_START))
        unbroken = len(first) == AT_START == first[-1] - first[0] + 1  # Deleted Trials leave gaps.
        if unbroken and failed.issuperset(first):
            return f"The first {AT_START} trials all failed."
        return f"{IN_A_ROW} trials in a row failed." if self._streak_starts else None
