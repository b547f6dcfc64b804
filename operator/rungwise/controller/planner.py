"""Accepts each new generation of the spec, and fills free slots."""

import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from rungwise import migrations
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.reasons import NEEDS_AN_EDIT, Reason
from rungwise.api.tuning import Tuning, WarmStartSource
from rungwise.backend import ApiError
from rungwise.controller.cache import Cache
from rungwise.controller.tenants import CpuShare
from rungwise.controller.writer import Writer
from rungwise.lifecycle import learning, moves, warm_start, warnings
from rungwise.lifecycle.attempt import Blocker
from rungwise.lifecycle.confirm import Repeat
from rungwise.lifecycle.moves import Move, NewTrial
from rungwise.lifecycle.state import TuningState
from rungwise.pods.blockers import dry_run_problem
from rungwise.pods.placeholders import check_data
from rungwise.results.record import Role, TrialResult
from rungwise.schedulers.base import Clone, Start
from rungwise.search import Params, Search, Space
from rungwise.search.cores import one_core
from rungwise.search.samplers import LEARNERS
from rungwise.validation import checks, limits
from rungwise.validation.stored import read_tuning

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Neighbours(NamedTuple):
    """The other Tunings of a namespace."""

    latest: Callable[[], Iterator[Manifest]]
    state_of: Callable[[str], Awaitable[TuningState | None]]


class Planner:
    def __init__(
        self,
        cache: Cache,
        writer: Writer,
        cpu: CpuShare,
        neighbours: Neighbours,
        publish: Callable[[], Awaitable[object]],
    ) -> None:
        self._cache, self._writer, self._neighbours, self._publish = cache, writer, neighbours, publish
        self._cpu = cpu
        self._generation: int | None = None
        self._space: Space | None = None
        self._search: Search | None = None
        self._unobserved: set[int] = set()
        self._search_is_stale = False
        self._warm_start_notes: list[str] = []
        self._sources: list[WarmStartSource] = []
        self.advice: list[str] = []
        self.refusal: Blocker | None = None
        """What refused the latest Trial, such as a quota on their number."""

    @property
    def has_accepted(self) -> bool:
        return self._generation is not None

    @property
    def notes(self) -> list[str]:
        return [
            *self._warm_start_notes,
            *(warnings.unrun_points(self._cache.state, self._space) if self._space else ()),
        ]

    @property
    def is_behind(self) -> bool:
        return self._generation != self._cache.generation or self._cache.state.is_outdated

    async def accept_spec(self) -> None:
        """The old TuningState goes on judging reports until the new spec has been checked."""
        cache = self._cache
        tuning, problem = await self._cpu.in_thread(partial(read_tuning, cache.manifest, within_limits=True))
        space = None
        try:
            if problem is None:
                self._check_template_size(tuning)
                accounts, started = cache.site.allowed_service_accounts, tuning.status.spec_locked
                space = await self._cpu.in_thread(partial(checks.check_spec, tuning.spec, accounts, started))
                check_data(tuning.spec)
                await self._dry_run(tuning)
                if not started:
                    checks.check_delivery(tuning.spec)
        except SpecError as error:
            problem = error
        except Exception as error:  # Left to the retry loop, it would leave the Tuning without any status.
            logger.exception("Cannot check a spec", extra={"namespace": cache.namespace, "tuning": cache.name})
            problem = SpecError("spec", f"cannot be checked, which is a bug in Rungwise: {error!r}")
        # The first state was made before its Trials had been read, so its ledger took them for deleted.
        budget = cache.state.ledger.budget_status(cache.clock()) if self.has_accepted else None
        cache.state = cache.state.successor(tuning, problem, budget)
        self._space, self._search, self._generation = space, None, tuning.metadata.generation

    def note_change(self, index: int, is_deleted: bool) -> None:
        """After a deletion the sampler is built anew, as it is after a restart."""
        self._unobserved.add(index)
        if is_deleted:
            self._search_is_stale = True

    def _check_template_size(self, tuning: Tuning) -> None:
        problem = limits.template_too_large(tuning.spec.template)
        if problem and not migrations.has_run_this_template(tuning.spec, self._cache.state.trials.values()):
            raise problem

    async def _dry_run(self, tuning: Tuning) -> None:
        status = tuning.status
        if status.observed_generation == tuning.metadata.generation and status.reason != Reason.INVALID_SPEC:
            return  # An earlier leader has done it.
        stand_ins: Params = {parameter.name: "0" for parameter in tuning.spec.parameters}
        try:
            await self._writer.backend.create(checks.preview_pod(tuning, self._cache.site, stand_ins), dry_run=True)
        except ApiError as error:
            # Quotas, policies and outages come and go. They show when a real pod is created, and spoil no spec.
            if problem := dry_run_problem(error.message):
                raise problem from None

    async def make(self, move: Move) -> None:
        cache = self._cache
        if isinstance(move, NewTrial):
            await self._add_trial(move)
            return
        decided_on = cache.state.trials[move.index].status
        async with self._writer.hold(move.index) as trial:
            if trial and (trial.status.phase, trial.status.reason) == (decided_on.phase, decided_on.reason):
                await self._writer.store(trial, moves.carry_out(cache.state, move, cache.clock()).status)

    async def _add_trial(self, move: NewTrial) -> None:
        cache = self._cache
        state = cache.state
        if not state.is_stored:
            await self._publish()  # Which search a Trial belongs to is stored before the Trial is.
            return
        try:
            params = await self._choose(move)
        except SpecError as error:
            state.refuse(error)
            return
        if params is None:
            state.note_exhausted()
            return
        if self.is_behind or (isinstance(move, Clone) and move.parent not in state.trials):
            return
        if isinstance(move, Repeat):
            state.confirm.note_start(state.hashes.work)
        self.refusal = await self._writer.create_trial(moves.carry_out(state, move, cache.clock(), params))
        if self._space and isinstance(move, Start) and not self.refusal:
            learning.note_initial_points(state, self._space, params)

    async def _choose(self, move: NewTrial) -> Params | None:
        state, space = self._cache.state, self._space
        assert space is not None
        number = state.next_index - state.first_index
        if isinstance(move, Repeat):
            baseline = partial(space.variant, move.params, state.confirm.baseline, "spec.confirm.baseline", False)
            return move.params if move.of else await self._cpu.in_thread(baseline)
        if isinstance(move, Clone):
            inherited, chance = state.trials[move.parent].spec.params, state.spec.scheduler.resample_probability
            return await self._cpu.in_thread(partial(space.perturb, inherited, state.seed + number, chance))
        return await self._with_search(lambda search: search.suggest(number))

    async def learn(self) -> None:
        """Fits the scheduler's forecast, if one is due. Verdicts meanwhile go by the one before."""
        if self._space and (due := learning.forecast_due(self._cache.state, self._cache.clock())):
            settings, hand_over = due
            hand_over(await self._with_search(lambda search: search.forecast(settings)))

    async def _with_search(self, work: Callable[[Search], T]) -> T:
        """Does the work in a thread, once the search has been told what has changed."""
        state, space = self._cache.state, self._space
        assert space is not None
        if self._search is None or self._search_is_stale:
            self._search, self._search_is_stale = None, False
            self._search = await self._warm_search(space)
            self._unobserved = set(state.trials)
        rows = filter(None, map(state.table.rows.get, sorted(self._unobserved)))
        news = {row.index - state.first_index: row for row in rows if row.role is Role.SEARCH}
        self._unobserved.clear()
        found, trust = await self._cpu.in_thread(partial(_observe_and, work, self._search, news))
        trusts = (trust.get((each.tuning, each.revision)) for each in self._sources)
        state.note_warm_start(
            [
                source.model_copy(update={"trust": None if trust is None else round(trust, 2)})
                for source, trust in zip(self._sources, trusts, strict=True)
            ]
        )
        return found

    async def _warm_search(self, space: Space) -> Search:
        """Returns a new Search that knows the earlier searches."""
        state, spec, own_name = self._cache.state, self._cache.state.spec, self._cache.name
        search, sources, notes = Search(spec, space, state.seed, learning.rung_steps(state), state.sampler), [], []
        search.skip_initial_points(learning.points_of_deleted_trials(state, space))
        revisions = warm_start.earlier_revisions(state)
        search.try_first(warm_start.best_points(state, revisions))
        for revision, found in revisions.items() if state.sampler in LEARNERS else ():
            used = await self._cpu.in_thread(partial(search.learn_from, (own_name, revision), found))
            sources.append(WarmStartSource(tuning=own_name, revision=revision, results=used))
        names = warm_start.names(spec, self._neighbours.latest())
        for name in names:
            earlier = None if name == own_name else await self._neighbours.state_of(name)
            found, problem = warm_start.results_of(state, name, earlier)
            used = await self._cpu.in_thread(partial(search.learn_from, (name, None), found))
            if problem or not used:
                notes.append(f"warmStart: {problem or f'{name!r} has no result for these parameters'}.")
            sources.append(WarmStartSource(tuning=name, results=used))
        self._sources, self._warm_start_notes = sources, notes
        if spec.warm_start and not names:
            self.advice = ["warmStart found no earlier Tuning with this objective and these parameters."]
        else:
            self.advice = list(filter(None, [warm_start.advice(spec, state.sampler, self._neighbours.latest())]))
        return search

    def free_sampler(self) -> None:
        """Lets go of the sampler's memory once there is nothing left to sample."""
        state = self._cache.state
        if state.stored.finished and state.stored.reason not in NEEDS_AN_EDIT:
            self._search = None


@one_core()
def _observe_and(
    work: Callable[[Search], T], search: Search, news: dict[int, TrialResult]
) -> tuple[T, dict[Hashable, float]]:
    for observed, result in news.items():
        search.observe(observed, result)
    return work(search), search.trust()
