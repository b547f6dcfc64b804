"""Asynchronous successive halving (Li et al. 2020), in the form that stops a trial at once."""

from bisect import bisect_right
from itertools import accumulate, count

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.schedulers.base import MAX_RUNGS, Scheduler, rungs_below_max

_GOLDEN_RATIO = 0.6180339887498949


class Asha(Scheduler):
    name = "asha"
    stopping_rule = "ASHA"

    def __init__(self, spec: TuningSpec) -> None:
        super().__init__(spec)
        self.factor = spec.scheduler.reduction_factor
        rungs = rungs_below_max(spec, (spec.min_steps * self.factor**power for power in count()))
        self.brackets = tuple(rungs[skipped:] for skipped in range(spec.scheduler.brackets))
        if len(self.brackets) > len(rungs) + 1:
            raise SpecError("spec.scheduler.brackets", f"{len(rungs)} rungs allow at most {len(rungs) + 1} brackets.")
        if sum(map(len, self.brackets)) > MAX_RUNGS:
            raise SpecError("spec.scheduler.brackets", f"gives more than {MAX_RUNGS} rungs in all; lower it.")
        # Hyperband's shares: every bracket gets about the same amount of training.
        self._shares = list(accumulate(self.factor ** len(steps) / (len(steps) + 1) for steps in self.brackets))

    def bracket(self, number: int) -> int:
        # Multiples of the golden ratio spread evenly, so even a short run keeps to the shares.
        return bisect_right(self._shares, number * _GOLDEN_RATIO % 1 * self._shares[-1])

    def _places(self, count: int) -> int:
        return min(count, max(1, count // self.factor))
