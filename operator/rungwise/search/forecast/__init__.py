"""What a search's own data says of each trial's chances. It is fitted with numpy, and read without.

A score is a trial's standing among all trials on a normal scale: 0 is the median, and higher is better.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from rungwise.api.conditions import Assessment

_NORMAL = NormalDist()
PACES = (0.25, 0.5, 1, 2, 4)
"""What a trial's step costs, as a multiple of the mean. Each has its own cut-offs."""


@dataclass(frozen=True)
class RungSteps:
    rungs: tuple[float, ...]
    max_steps: float


@dataclass(frozen=True)
class ForecastSettings:
    start: float = 0
    """What starting a trial costs, in steps."""
    first_cut: int = 0
    """The place of the first rung at which trials may be stopped."""


@dataclass(frozen=True)
class RungModel:
    losses: Sequence[float]
    """Of the trials that got here, lowest first."""
    correlation: float
    """Of the scores here with those at the rung before."""
    mean_before: float
    variance_before: float
    """Both are of these trials' scores at the rung before."""
    slope: float
    """How much of a score here is left at the end."""
    deviation: float
    """Of a final score that is forecast from here, for a point that the model has not seen."""
    cutoffs: Sequence[float]
    """The lowest forecast that is worth its steps, for each of PACES."""

    def score(self, loss: float, score_before: float | None) -> float:
        """Of a newcomer."""
        count, before = len(self.losses), self.mean_before if score_before is None else score_before
        place = (bisect_left(self.losses, loss) + bisect_right(self.losses, loss) + 1) / 2
        mean = (count * self.mean_before + before) / (count + 1)
        variance = count / (count + 1) * (self.variance_before + (before - self.mean_before) ** 2 / (count + 1))
        spread = math.sqrt(1 - self.correlation**2 * (1 - variance))
        return self.correlation * mean - spread * _NORMAL.inv_cdf(place / (count + 1))


@dataclass(frozen=True)
class Running:
    """Each sequence is by rung."""

    scores: Sequence[float]
    """At the rungs that it has reached."""
    offsets: Sequence[float]
    """What its parameters add to a forecast from there."""
    deviations: Sequence[float]


@dataclass(frozen=True)
class Stopped:
    number: int
    chance: float
    """That it would beat the leader."""
    gain: float
    """Its expected gain over the best finished trial."""
    surplus: float
    """The steps that could be paid on top of its remaining ones, before a new trial is the better use of them."""


@dataclass(frozen=True)
class Forecast:
    rungs: Sequence[RungModel]
    leader: float
    running: Mapping[int, Running]
    stopped: Sequence[Stopped]
    """The most promising few."""
    mean_pace: float | None
    settings: ForecastSettings
    knows_the_rungs: bool = False
    """True if a trusted earlier search has shown how far they can be relied on."""
    finished: Sequence[tuple[float, Assessment]] | None = None
    """With conditions or trade-offs: the feasible trials that ran to the end, by score, the best first."""

    def leader_for(self, own: Assessment) -> float | None:
        """The score that a trial has to beat. None if no finished trial could take its place."""
        if self.finished is None:
            return self.leader
        rivals = () if own.is_broken else self.finished
        return next((score for score, other in rivals if other.costs_no_more(own)), None)

    def chances(self, number: int, place: int, loss: float, pace: float | None, leader: float) -> tuple[float, float]:
        """For a trial that arrives at a rung: its chance to beat its leader, and the least that is worth going on."""
        rung, known = self.rungs[place], self.running.get(number)
        before = known.scores[place - 1] if known and 0 < place <= len(known.scores) else None
        offset, deviation = (known.offsets[place], known.deviations[place]) if known else (0, rung.deviation)
        final = rung.slope * rung.score(loss, before) + offset
        cutoff = min(self.leader, rung.cutoffs[pace_class(pace, self.mean_pace)])
        return _NORMAL.cdf((final - leader) / deviation), _NORMAL.cdf((cutoff - self.leader) / deviation)


def pace_class(pace: float | None, mean_pace: float | None) -> int:
    """The place of the nearest of PACES."""
    ratio = pace / mean_pace if pace and mean_pace else 1
    return min(range(len(PACES)), key=lambda place: abs(math.log(ratio / PACES[place])))
