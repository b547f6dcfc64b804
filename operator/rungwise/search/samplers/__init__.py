"""The samplers. A new one is a file here and a line in SAMPLERS; tests/unit/search/test_samplers.py then covers it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name
from random import Random

from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.space import Space

# Named, not imported, so that numpy and scipy load only when a Tuning needs them.
SAMPLERS = {
    "tpe": "tpe:TpeSampler",
    "gp": "gp:GpSampler",
    "random": "uniform:RandomSampler",
    "sobol": "sobol:SobolSampler",
    "grid": "grid:GridSampler",
}
LEARNERS = ("tpe", "gp")


class Sampler(ABC):
    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self.seed = seed

    @abstractmethod
    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        """A bounded number of candidates, best first, each with a value for every parameter in `space.searched`.

        The first that is allowed and new is taken; if there is none, a random one. The result must depend on
        nothing but the arguments and the seed.
        """

    def at(self, units: Iterable[float]) -> Params:
        """The candidate at a place in the unit cube."""
        places = zip(self.space.searched.items(), units, strict=True)
        return {name: domain.from_unit(float(unit)) for (name, domain), unit in places}


def load_sampler(name: str) -> type[Sampler]:
    sampler: type[Sampler] = resolve_name(f"{__name__}.{SAMPLERS[name]}")
    return sampler
