"""The samplers. A new one is a file here and a line in SAMPLERS; tests/unit/search/test_samplers.py then covers it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from random import Random

from rungwise.api.spec import TuningSpec
from rungwise.api.values import Params
from rungwise.search.history import History
from rungwise.search.space import Space

# Named, not imported, so that numpy and scipy load only when a Tuning needs them.
SAMPLERS = {
    "auto": "auto:AutoSampler",
    "tpe": "tpe:TpeSampler",
    "cmaes": "cmaes:CmaesSampler",
    "gp": "gp:GpSampler",
    "random": "uniform:RandomSampler",
    "sobol": "sobol:SobolSampler",
    "grid": "grid:GridSampler",
}
LEARNERS = ("auto", "tpe", "gp")


@dataclass(frozen=True)
class Plan:
    """What kind of search it is."""

    trials: int | None
    """This is None if a budget ends it."""
    parallelism: int
    is_plain: bool
    """True if each trial gives one number, and none is stopped early."""
    is_unconditional: bool

    @classmethod
    def of(cls, spec: TuningSpec) -> "Plan":
        is_plain = spec.objective.is_plain and not spec.stops_early
        is_unconditional = not spec.constraints and not any(each.when for each in spec.parameters)
        return cls(spec.max_trials, spec.parallelism, is_plain, is_unconditional)


class Sampler(ABC):
    def __init__(self, space: Space, seed: int, plan: Plan) -> None:
        self.space = space
        self.seed = seed
        self.plan = plan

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
