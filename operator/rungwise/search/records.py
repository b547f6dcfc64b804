"""A result with its place in the search space."""

from dataclasses import dataclass

from rungwise.results.record import TrialResult


@dataclass(frozen=True)
class Record:
    number: int
    result: TrialResult
    units: tuple[float | None, ...]
