"""A trial's rank at a rung when the objective has conditions or trade-offs, so that not all trials can be compared.

With neither, this would give the usual rank among all trials.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rungwise.api.conditions import Assessment

LATEST_RIVALS = 256


class Rival(NamedTuple):
    loss: float
    assessment: Assessment

    def is_as_good_as(self, other: "Rival") -> bool:
        return self.loss <= other.loss and self.assessment.costs_no_more(other.assessment)

    def beats(self, other: "Rival") -> bool:
        return self.is_as_good_as(other) and not other.is_as_good_as(self)


def rank_among(rivals: Mapping[int, Rival], index: int, own: Rival) -> tuple[int, int]:
    """Its place from 1, and of how many: those that beat it in every objective, itself, and those that it matches."""
    others = [rivals[each] for each in sorted(rivals)[-LATEST_RIVALS:] if each != index]
    if not own.assessment.is_broken:  # One that cannot win must not take the place of one that can.
        others = [each for each in others if not each.assessment.is_broken]
    better = [each for each in others if each.beats(own)]
    if not own.assessment.is_broken:
        # One whose conditions are still open counts only if it cannot win either way.
        sure = sorted((each for each in better if each.assessment.is_known), key=lambda each: each.loss)
        better = [each for each in better if each.assessment.is_known or any(one.beats(each) for one in sure)]
    rank = len(better) + 1
    return rank, rank + sum(map(own.is_as_good_as, others))
