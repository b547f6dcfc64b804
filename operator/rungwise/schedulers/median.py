"""The median rule: at even intervals, stop a trial that is in the worse half."""

from itertools import count

from rungwise.api.spec import TuningSpec
from rungwise.schedulers.base import Scheduler, rungs_below_max

FEWEST_TO_JUDGE = 4


class Median(Scheduler):
    name = "median"
    stopping_rule = "The median rule"

    def __init__(self, spec: TuningSpec) -> None:
        super().__init__(spec)
        self.brackets = (rungs_below_max(spec, (spec.min_steps * times for times in count(1))),)

    def _places(self, count: int) -> int:
        return count if count < FEWEST_TO_JUDGE else (count + 1) // 2
