"""Chooses each trial's parameters. Samplers only propose; the rules that all of them must keep are kept here."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from random import Random
from typing import TYPE_CHECKING

from rungwise.api.errors import SpecError
from rungwise.api.spec import DEFAULT_SAMPLER, TuningSpec
from rungwise.api.values import Params
from rungwise.results.record import TrialResult
from rungwise.search.forecast import Forecast, ForecastSettings, RungSteps
from rungwise.search.history import History
from rungwise.search.samplers import Plan, Sampler, load_sampler
from rungwise.search.sandbox import Meter
from rungwise.search.space import SUGGESTION_WORK, Refusal, Space

if TYPE_CHECKING:
    from rungwise.search.earlier import Task

DRAWS_BEFORE_SWEEP = 64


class Search:
    """Not thread-safe: call it from one thread at a time."""

    def __init__(
        self,
        spec: TuningSpec,
        space: Space,
        seed: int,
        rung_steps: RungSteps | None = None,
        algorithm: str | None = None,
    ) -> None:
        """With `rung_steps` it can forecast, and samplers rank the trials by that."""
        self._algorithm = algorithm or spec.search.algorithm or DEFAULT_SAMPLER
        self._space, self._plan = space, Plan.of(spec)
        self._seed = seed
        self._sources: dict[Hashable, Task] = {}
        self._first: list[Params] = []
        self._history = History(space, rung_steps, weighs_paces=bool(spec.budget and spec.budget.gpu_time))

    def observe(self, number: int, result: TrialResult) -> None:
        """Inserts or replaces."""
        self._history.put(number, result)

    def skip_initial_points(self, places: Iterable[int]) -> None:
        for place in places:
            del self._history.backlog.points[place]

    def try_first(self, points: Iterable[Params]) -> None:
        """They come after the initial points."""
        self._first = [{name: point[name] for name in point if name in self._space.searched} for point in points]

    def learn_from(self, source: Hashable, results: Sequence[TrialResult]) -> int:
        """Takes in an earlier search, whose points do not count as tried. Returns how many results are of use."""
        from rungwise.search.earlier import Task  # It needs numpy.

        task = Task(self._space, results, self._history.rung_steps)
        if task.records:
            self._sources[source] = task
            self._history.add_task(task)
        return task.size

    def trust(self) -> dict[Hashable, float]:
        """Returns how well each earlier search predicts the results, from 0 to 1."""
        return {source: self._history.trust()[task] for source, task in self._sources.items()}

    def suggest(self, number: int) -> Params | None:
        """Returns a point not yet observed, or None if there is none left. Raises SpecError if the space is at fault.

        It depends only on the seed, the number and the results, so a rebuilt Search repeats it.
        """
        rng = Random(f"{self._seed}/{number}")
        candidates = chain(self._initial(), self._proposed(number, rng), self._leftovers(rng))
        if (params := next(filter(self._history.is_new, candidates), None)) is not None:
            return params
        if self._history.is_exhausted():
            return None
        raise SpecError("spec.constraints", "found no untried point that satisfies them. Loosen them to carry on.")

    def forecast(self, settings: ForecastSettings) -> Forecast:
        """Fits the forecast. The same results give the same forecast."""
        from rungwise.search.forecast.cutoffs import make_forecast

        return make_forecast(self._history.model(), settings, self._history.weighs_paces)

    @cached_property
    def _sampler(self) -> Sampler:
        return load_sampler(self._algorithm)(self._space, self._seed, self._plan)

    @cached_property
    def _transfer(self) -> Sampler:
        from rungwise.search.samplers.transfer import TransferSampler

        return TransferSampler(self._space, self._seed, self._plan)

    def _initial(self) -> Iterator[Params]:
        waiting = self._history.backlog.points
        for place in [place for place in waiting if place not in self._space.misfits]:
            yield from self._draws(Random(f"{self._seed}/{place}"), DRAWS_BEFORE_SWEEP, waiting[place])
            del waiting[place]  # None of its draws was new, and the next time they would be the same.
        for point in self._first:
            yield from self._draws(Random(self._seed), 1, point)

    def _proposed(self, number: int, rng: Random) -> Iterator[Params]:
        if not self._space.searched:
            return
        for sampler in [self._transfer, self._sampler] if self._sources else [self._sampler]:
            meter = Meter(SUGGESTION_WORK)
            for picks in sampler.propose(number, self._history, rng):
                if not isinstance(params := self._space.resolve(picks, meter), Refusal):
                    yield params
                if meter.spent:
                    break

    def _leftovers(self, rng: Random) -> Iterator[Params]:
        yield from self._draws(rng, DRAWS_BEFORE_SWEEP)
        if (params := self._history.first_untried()) is not None:
            yield params
        elif not self._history.is_exhausted():
            yield from self._draws(rng, DRAWS_BEFORE_SWEEP**2)

    def _draws(self, rng: Random, count: int, given: Params | None = None) -> Iterator[Params]:
        meter = Meter(SUGGESTION_WORK)
        for _ in range(count):
            if meter.spent or isinstance(params := self._space.draw(rng, meter, given), Refusal):
                return
            yield params
