"""Every point in turn, the last parameter changing fastest."""

from collections.abc import Iterator
from random import Random

from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.samplers import Sampler


class GridSampler(Sampler):
    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        if (params := history.first_untried()) is not None:
            yield params
