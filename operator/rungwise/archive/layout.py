"""Where things are in the archive. docs/keeping-results.md describes it for other readers."""

import re
from typing import NamedTuple

from rungwise.api.tuning import Tuning

TRIALS_PER_FILE = 100
Lines = list[tuple[str, str]]
"""Of a log, each with its time."""


def folder(tuning: Tuning) -> str:
    return f"{tuning.metadata.namespace}/{tuning.name}/{tuning.origin_uid}"


def trials_file(page: int) -> str:
    return f"trials/{page * TRIALS_PER_FILE:07}.jsonl"


class Part(NamedTuple):
    """One file of a log or of the reports. Objects cannot be appended to."""

    series: int
    """When this operator began to write them, in milliseconds."""
    number: int
    """From 0. One that is left out stands for a gap."""
    is_last: bool = False

    def name(self, suffix: str) -> str:
        return f"{self.series:013}-{self.number:07}{'-end' * self.is_last}.{suffix}"

    @classmethod
    def of(cls, key: str) -> "Part | None":
        found = re.search(r"/(\d{13})-(\d{7})(-end)?\.\w+$", key)
        return cls(int(found[1]), int(found[2]), bool(found[3])) if found else None


class Overlap:
    """Drops the lines that a log repeats when it is opened again."""

    def __init__(self) -> None:
        self.moment = ""
        self._lines_at_moment = 0
        self._to_skip: int | None = None
        self._is_at_start = False

    def reopen(self) -> None:
        self._is_at_start = bool(self.moment)
        self._to_skip = self._lines_at_moment if self.moment else None

    def is_gap_before(self, lines: Lines) -> bool:
        """Whether it starts again after the last line that was seen."""
        was_at_start, self._is_at_start = self._is_at_start, self._is_at_start and not lines
        return was_at_start and bool(lines) and lines[0][0] > self.moment

    def new(self, lines: Lines) -> Lines:
        start = 0
        while self._to_skip is not None and start < len(lines):
            moment = lines[start][0]
            if moment > self.moment or (moment == self.moment and not self._to_skip):
                self._to_skip = None
            else:
                self._to_skip -= moment == self.moment
                start += 1
        for moment, _ in lines[start:]:
            if moment > self.moment:
                self.moment, self._lines_at_moment = moment, 0
            self._lines_at_moment += moment == self.moment
        return lines[start:]
