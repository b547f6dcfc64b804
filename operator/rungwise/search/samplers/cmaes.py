"""CMA-ES (Hansen 2016), for long searches over numbers. A generation is a run of trial numbers."""

from collections.abc import Iterator
from random import Random

import numpy as np
from cmaes import CMA

from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.samplers import Plan, Sampler
from rungwise.search.space import Space

_WIDTH = 0.2
_DRAWS = 16


class CmaesSampler(Sampler):
    def __init__(self, space: Space, seed: int, plan: Plan) -> None:
        super().__init__(space, seed, plan)
        self._size = max(2, len(space.searched))  # The library wants two parameters.
        self._restart(np.array([*(0.5 if each is None else each for each in space.beliefs), 0.5][: self._size]), 0)
        self._told = 0

    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        """It learns from each generation once that has ended, so that the order of the results does not matter."""
        while generation := history.ended(self._told, self._optimiser.population_size):
            mean, standings = self._optimiser.mean, sorted(each.result.standing for each in generation)
            points = (np.array([*each.units, 0.5][: self._size], dtype=float) for each in generation)
            ranks = (standings.index(each.result.standing) for each in generation)
            self._optimiser.tell(
                [(np.where(np.isnan(point), mean, point), rank) for point, rank in zip(points, ranks, strict=True)]
            )
            self._told += len(generation)
            if self._optimiser.should_stop():
                self._restart(
                    np.random.default_rng([abs(self.seed), self._told]).random(self._size), 2 * len(generation)
                )
        self._optimiser.reseed_rng(rng.getrandbits(32))
        for _ in range(_DRAWS):
            yield self.at(self._optimiser.ask()[: len(self.space.searched)])

    def _restart(self, mean: np.ndarray, population: int) -> None:
        population = max(min(population, 256), self.plan.parallelism, 4 + int(3 * np.log(self._size)))
        self._optimiser = CMA(mean, _WIDTH, np.tile([0.0, 1.0], (self._size, 1)), population_size=population)
