"""A scrambled Sobol sequence, which covers a space more evenly than random points do."""

from collections.abc import Iterator
from random import Random

from scipy.stats import qmc

from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.samplers import Plan, Sampler
from rungwise.search.space import Space


class SobolSampler(Sampler):
    def __init__(self, space: Space, seed: int, plan: Plan) -> None:
        super().__init__(space, seed, plan)
        self._sequence = qmc.Sobol(len(space.searched), rng=abs(seed))

    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        position = max(0, number - len(self.space.initial_points))
        if position < self._sequence.num_generated:
            self._sequence.reset()
        if skipped := position - self._sequence.num_generated:
            self._sequence.fast_forward(skipped)
        yield self.at(self._sequence.random(1)[0])
