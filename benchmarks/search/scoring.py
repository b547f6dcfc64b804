"""Turns final regrets into the scores that the targets are stated in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray

from benchmarks.search.methods import OURS, SCORED_PEERS, Entrant

TARGET, TARGET_AT_HALF = 0.7, 1.0
FLOOR = 0.02
"""Added to both regrets, so that a table on which everyone is near the best decides nothing."""
ERROR_BAR = 1.96
RESAMPLES = 500

Regrets = NDArray[np.float64]


@dataclass(frozen=True)
class Contest:
    """Every method's runs on one table in one setting."""

    table: str
    regrets: Mapping[Entrant, Regrets]

    def final(self, entrant: Entrant) -> tuple[float, float]:
        return mean_and_bar(self.regrets[entrant])

    def score(self, entrant: Entrant) -> float:
        better_peer = min(self.regrets[peer].mean() for peer in SCORED_PEERS)
        return float((self.regrets[entrant].mean() + FLOOR) / (better_peer + FLOOR))

    @property
    def is_lost(self) -> bool:
        """Whether the better peer wins beyond the error bars."""
        (ours, our_bar), (theirs, their_bar) = self.final(OURS), min(map(self.final, SCORED_PEERS))
        return ours - our_bar > theirs + their_bar

    def resampled(self, rng: np.random.Generator) -> "Contest":
        return Contest(self.table, {entrant: rng.choice(runs, len(runs)) for entrant, runs in self.regrets.items()})


def mean_and_bar(runs: NDArray[np.float64]) -> tuple[float, float]:
    """The bar is half the width of the mean's 95% interval."""
    return float(runs.mean()), float(ERROR_BAR * runs.std(ddof=1) / math.sqrt(len(runs)))


def overall(contests: Sequence[Contest], entrant: Entrant) -> float:
    return geometric_mean(contest.score(entrant) for contest in contests)


def interval(contests: Sequence[Contest], entrant: Entrant) -> tuple[float, float]:
    """A 95% bootstrap interval over seeds, the peers' included."""
    rng = np.random.default_rng(0)
    scores = [overall([contest.resampled(rng) for contest in contests], entrant) for _ in range(RESAMPLES)]
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)
