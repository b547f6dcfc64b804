"""Accepts each new generation of the spec, and fills free slots."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason
from rungwise.api.tuning import Tuning
from rungwise.control.backend import ApiError, Kind
from rungwise.control.records import Records
from rungwise.engine import checks, plan, transitions
from rungwise.engine.study import Study
from rungwise.schedulers.base import Clone, Move, Prune, Reopen, Resume, Start
from rungwise.search import Observation, Params, Search, Space

logger = logging.getLogger(__name__)
# One thread: samplers hold the interpreter lock anyway, and Tunings take turns, one suggestion each.
_SAMPLER = ThreadPoolExecutor(1, "sampler")


class Planner:
    def __init__(
        self, records: Records, find_study: Callable[[str], Study | None], publish: Callable[[], Awaitable[object]]
    ) -> None:
        self._records, self._find_study, self._publish = records, find_study, publish
        self._generation: int | None = None
        self._space: Space | None = None
        self._search: Search | None = None
        self.unobserved: set[int] = set()
        self.notes: list[str] = []

    @property
    def has_accepted(self) -> bool:
        return self._generation is not None

    @property
    def is_behind(self) -> bool:
        return bool(self._generation != self._records.manifest["metadata"]["generation"])

    async def accept_spec(self) -> None:
        """The old Study goes on judging reports until the new spec has been checked."""
        records = self._records
        tuning, problem = checks.read_tuning(records.manifest)
        space = None
        try:
            if problem is None:
                accounts = records.site.allowed_service_accounts
                space = await asyncio.to_thread(checks.check_spec, tuning.spec, accounts, tuning.status.spec_locked)
                await self._dry_run(tuning)
        except SpecError as error:
            problem = error
        except Exception as error:  # Left to the retry loop, it would leave the Tuning without any status.
            logger.exception("Cannot check a spec", extra={"namespace": records.namespace, "tuning": records.name})
            problem = SpecError("spec", f"cannot be checked, which is a bug in Rungwise: {error!r}")
        old = records.study
        tuning.status = old.stored.model_copy(update={"next_index": old.next_index, "accepted_spec": old.accepted_spec})
        study = Study(tuning, old.trials.values(), problem)
        study.stored = old.stored
        records.study, self._space, self._search, self._generation = study, space, None, tuning.metadata.generation

    async def _dry_run(self, tuning: Tuning) -> None:
        status = tuning.status
        if status.observed_generation == tuning.metadata.generation and status.reason != Reason.INVALID_SPEC:
            return  # An earlier leader has done it.
        stand_ins: Params = {parameter.name: "0" for parameter in tuning.spec.parameters}
        try:
            await self._records.backend.create(checks.preview_pod(tuning, self._records.site, stand_ins), dry_run=True)
        except ApiError as error:
            # Quotas, policies and outages come and go. They show when a real pod is created, and spoil no spec.
            if problem := checks.dry_run_problem(error.message):
                raise problem from None

    async def make(self, move: Move) -> None:
        records = self._records
        study = records.study
        if isinstance(move, Start | Clone):
            await self._add_trial(move)
            return
        decided_on = study.trials[move.index].status
        async with records.hold(move.index) as trial:
            if trial is None or (trial.status.phase, trial.status.reason) != (decided_on.phase, decided_on.reason):
                return
            match move:
                case Resume():
                    await records.store(trial, transitions.admit(trial.status))
                case Reopen():
                    await records.store(trial, plan.reopen(study, trial, records.clock()))
                case Prune():
                    await records.store(trial, transitions.prune_paused(study, trial.status, records.clock(), move.why))

    async def _add_trial(self, move: Start | Clone) -> None:
        records = self._records
        study = records.study
        if study.stored.search_hash != study.search_hash:
            await self._publish()  # Which search a Trial belongs to is stored before the Trial is.
            return
        try:
            params = await self._choose(move)
        except SpecError as error:
            study.problem = error
            return
        if params is None:
            study.exhausted = True
            return
        if self.is_behind or (isinstance(move, Clone) and move.parent not in study.trials):
            return
        trial = plan.new_trial(study, params, move if isinstance(move, Clone) else None)
        try:
            records.observe(await records.backend.create(trial.to_dict()))
        except ApiError as error:
            if error.code != 409:
                raise
            await records.refresh(Kind.TRIAL, trial.name)
            if trial.index >= study.next_index:
                raise ApiError(409, f"A Trial named {trial.name} exists, but is not this Tuning's.") from None
        study.next_index = max(study.next_index, trial.index + 1)

    async def _choose(self, move: Start | Clone) -> Params | None:
        study, space, loop = self._records.study, self._space, asyncio.get_running_loop()
        assert space is not None
        number = study.next_index - study.first_index
        if isinstance(move, Clone):
            inherited, chance = study.trials[move.parent].spec.params, study.spec.scheduler.resample_probability
            return await loop.run_in_executor(_SAMPLER, space.perturb, inherited, study.seed + number, chance)
        news: dict[int, Observation] = {}
        if self._search is None:
            self._search, self.unobserved = Search(study.spec, space, study.seed), set(study.trials)
            news = {-place: each for place, each in enumerate(self._warm_start(), 1)}
        for index in sorted(self.unobserved):
            if (trial := study.trials.get(index)) and study.in_search(trial):
                news[index - study.first_index] = plan.observation(study.spec.objective, trial)
        self.unobserved.clear()
        return await loop.run_in_executor(_SAMPLER, _suggest, self._search, news, number)

    def _warm_start(self) -> list[Observation]:
        spec, found = self._records.study.spec, []
        self.notes = []
        for name in spec.warm_start.tunings if spec.warm_start else ():
            earlier = self._find_study(name)
            if earlier is None or earlier is self._records.study:
                self.notes.append(f"warmStart: there is no earlier Tuning {name!r} in this namespace.")
            elif (earlier.spec.objective.metric, earlier.spec.objective.mode) != (
                spec.objective.metric,
                spec.objective.mode,
            ):
                self.notes.append(f"warmStart: {name!r} has another objective, so its results are not used.")
            else:
                trials = (earlier.trials[index] for index in sorted(earlier.trials) if index >= earlier.first_index)
                found += [plan.observation(spec.objective, trial) for trial in trials if trial.status.finished]
        return found

    def rest(self) -> None:
        """Let go of the sampler's memory once there is nothing left to sample."""
        study = self._records.study
        if study.stored.finished and study.stored.reason != Reason.INVALID_SPEC:
            self._search = None


def _suggest(search: Search, news: dict[int, Observation], number: int) -> Params | None:
    for observed, observation in news.items():
        search.observe(observed, observation)
    return search.suggest(number)
