"""Random search."""

from collections.abc import Iterator
from random import Random

from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.samplers import Sampler


class RandomSampler(Sampler):
    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        yield self.at(rng.random() for _ in self.space.searched)
