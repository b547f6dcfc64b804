"""Everything that runs for one Tuning: its plan, its status, and a job for each trial that needs attention.

Jobs look only at state, never at what woke them. They run side by side, so a prune waits for no sampler.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from functools import partial
from typing import Protocol

from rungwise.api.base import Manifest
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.api.tuning import TuningStatus
from rungwise.backend import ApiError, Backend
from rungwise.controller import finished, telemetry
from rungwise.controller.cache import Cache
from rungwise.controller.checkpoint_cleanup import CheckpointCleanup
from rungwise.controller.events import Events
from rungwise.controller.loader import Loader
from rungwise.controller.planner import Neighbours, Planner
from rungwise.controller.publisher import LOOK_SECONDS, Publisher
from rungwise.controller.queue import Job, WorkQueue, soonest
from rungwise.controller.recorder import NewRecorder
from rungwise.controller.report_handler import ReportHandler
from rungwise.controller.tenants import Tenant
from rungwise.controller.trial_reconciler import TrialReconciler
from rungwise.controller.writer import Stale, Writer
from rungwise.lifecycle import endings, moves, state_machine, status
from rungwise.lifecycle.attempt import Blocker
from rungwise.lifecycle.state import TuningState
from rungwise.pods.build import Site
from rungwise.runtimes import RUNTIMES, runtime_type
from rungwise.runtimes.base import Runtime
from rungwise.runtimes.pool_pod import reuse_advice, sharing_advice
from rungwise.validation.checks import spec_advice, spec_warnings

logger = logging.getLogger(__name__)
RESYNC_SECONDS = 60
_FAULT_SHOWN_AFTER = 10
_LONGEST_BACKOFF = 10
_OVERDUE_CHECK = 5
_BUDGET_CHECK = 1
_UNLOAD_AFTER = 1
_OBSTACLE_CHECK = 20
# A change to any other field wakes the trial and the plan, so a new field needs no entry here to be acted on.
_PROGRESS = {"step", "value", "last", "best", "former_bests", "metrics", "curve", "steps_used", "longest_silence"}
_PROGRESS |= {"checkpoint", "restore_point", "attempt", "reported_at", "log_cursor", "log_context", "seconds_per_step"}
_PROGRESS |= {"startup_seconds", "history", "reports", "pairing", "attributes", "gpus"}
_WAKING_FIELDS = {model: model.model_fields.keys() - _PROGRESS for model in (TrialStatus, Attempt)}


class Host(Protocol):
    """What a Tuning needs from the controller."""

    listening_since: float
    old_tunings: asyncio.Lock
    new_recorder: NewRecorder

    def observe(self, manifest: Manifest) -> None: ...
    def latest_tunings(self, namespace: str, but: str) -> Iterator[Manifest]: ...
    async def find_state(self, namespace: str, name: str) -> TuningState | None: ...
    def unload(self, reconciler: "TuningReconciler") -> None: ...


class TuningReconciler:
    def __init__(
        self, manifest: Manifest, backend: Backend, site: Site, tenant: Tenant, host: Host, clock: Callable[[], float]
    ) -> None:
        self.cache = cache = Cache(manifest, site, self, clock)
        self.tenant, self._host = tenant, host
        self._recorder = host.new_recorder(cache, backend, tenant.logs, self._wake_status)
        writer = Writer(cache, backend, self._recorder)
        self.report_handler = ReportHandler(cache, writer, tenant.write_limit, self, self._recorder)
        self._loader = Loader(cache, writer, tenant.sampling, host.observe)
        self._runtimes = {kind: kind(cache, writer, self) for kind in RUNTIMES}
        self._events = Events(cache, backend)
        self._publisher = Publisher(cache, writer, self._events, tenant.write_limit, self._summarize)
        neighbours = Neighbours(
            partial(host.latest_tunings, cache.namespace, cache.uid), partial(host.find_state, cache.namespace)
        )
        self._planner = Planner(cache, writer, tenant.sampling, neighbours, self._publisher.publish)
        self._trials = TrialReconciler(
            cache, writer, self.report_handler, tenant.logs, self.runtime, self, self._listening_since
        )
        self._cleanup = CheckpointCleanup(cache, writer, self.runtime)
        self._queue = WorkQueue()
        self._started = False
        self._shared_inputs: object = None
        self._faults: dict[Hashable, tuple[float, str]] = {}
        self._start_timer = telemetry.StartTimer()

    @property
    def is_loaded(self) -> bool:
        return self._loader.loaded_at is not None

    def runtime(self) -> Runtime:
        return self._runtimes[runtime_type(self.cache.state.spec)]

    def start(self) -> None:
        self._started = True
        self._wake("load", self._load)

    def close(self, is_deleted: bool = False) -> None:
        self._queue.close()
        self._recorder.close(is_deleted)
        self._trials.close()

    # The jobs.

    async def _load(self) -> float | None:
        was_loaded = self.is_loaded
        # Finished Tunings are read one by one, or an upgrade could hold all their Trials at once.
        is_old = finished.has_ended(self.cache.manifest) and not finished.may_unload(self.cache.manifest)
        async with self._host.old_tunings if is_old else contextlib.nullcontext():
            await self._loader.load()
        if self.is_loaded and not was_loaded:
            self._wake("resync", self._resync, RESYNC_SECONDS)
            self._recorder.tuning_changed()
        self.wake_plan()
        return _OBSTACLE_CHECK if self._loader.obstacle else None

    async def _plan(self) -> float | None:
        cache, planner = self.cache, self._planner
        try:
            await self._make_moves()
        finally:  # Whatever keeps trials from starting, no idle pod may hold a GPU.
            if planner.has_accepted and not self._queue.is_closed:
                await self.runtime().tidy()
        planner.free_sampler()
        delays = [await self._cleanup.sweep(), _OVERDUE_CHECK if self.runtime().slot_holders() else None]
        delays.append(_OVERDUE_CHECK if planner.refusal else None)
        delays.append(_BUDGET_CHECK if cache.state.spec.budget and cache.state.slots.active else None)
        if cache.state.stored.active_since is not None and not endings.is_timed_out(cache.state, cache.clock()):
            delays.append(endings.time_left(cache.state, cache.clock()))
        self._wake_status()
        return soonest(*delays)

    async def _make_moves(self) -> None:
        cache, planner = self.cache, self._planner
        while True:
            if planner.is_behind:
                await planner.accept_spec()
                self._wake_status()
                continue
            if (inputs := state_machine.shared_inputs(cache.state, cache.clock())) != self._shared_inputs:
                self._shared_inputs = inputs
                self._wake_all_trials()
            await planner.learn()
            is_stuck = self._trials.is_backed_up or self._loader.obstacle
            slots_held = cache.state.spec.parallelism if is_stuck else len(self.runtime().slot_holders())
            if (move := moves.next_move(cache.state, cache.clock(), slots_held)) is None:
                planner.refusal = None
                return
            await planner.make(move)
            self._wake_status()
            if planner.refusal and isinstance(move, moves.NewTrial):
                return

    async def _reconcile_trial(self, index: int) -> float | None:
        try:
            return await self._trials.reconcile(index)
        finally:
            self._wake_status()

    async def _publish(self) -> float | None:
        delay = await self._publisher.publish() if self._planner.has_accepted else None
        if self._planner.has_accepted and self.cache.state.stored.tally:
            self._wake("unload", self._unload, _UNLOAD_AFTER)
        return delay

    async def _unload(self) -> None:
        cache = self.cache
        has_work = cache.state.slots.unsettled or self._faults or self._cleanup.trouble or self._loader.obstacle
        is_idle = self._queue.busy_keys <= {"unload"} and all(pod.over for pod in cache.pods.values())
        has_ended = finished.may_unload(cache.manifest) and endings.stored_ending(cache.state)
        # A change to the status may still be waiting for its turn.
        if is_idle and has_ended and not has_work and self._summarize().to_dict() == cache.state.stored.to_dict():
            self._host.unload(self)

    async def _resync(self) -> float:
        """Looks at everything, so that a change which woke nobody is a delay and not a hang."""
        self.wake_plan()
        self._wake_all_trials(but=self._trials.refused.keys())
        return RESYNC_SECONDS

    def _summarize(self) -> TuningStatus:
        state, now = self.cache.state, self.cache.clock()
        tidying = not state.slots.live and (
            bool(self._trials.reading_final_logs)
            or self._cleanup.is_busy
            or any(not state_machine.is_kept(state, *leftover) for leftover in self.runtime().leftovers())
        )
        advice = [
            *(spec_advice(state.spec) if self.cache.site.is_cluster else ()),
            *reuse_advice(state),
            *sharing_advice(state),
            *self._planner.advice,
        ]
        notes = [
            *self._planner.notes,
            *filter(None, [self._cleanup.trouble, self._trials.trouble, self._loader.obstacle]),
            *filter(None, [self._recorder.trouble]),
        ]
        summary = status.summarize(
            state, now, tidying, [*spec_warnings(state.spec), *notes], self._blocker(now), advice
        )
        if packages := self.cache.site.packages:
            summary.installed = packages.installed
        summary.archive = self._recorder.status()
        return summary

    def _blocker(self, now: float) -> Blocker | None:
        """What blocks the Tuning although no trial says so."""
        for since, message in self._faults.values():
            if now - since > _FAULT_SHOWN_AFTER:
                return Blocker(Reason.OPERATOR_ERROR, message)
        if self._loader.obstacle:
            return Blocker(Reason.RESTORE_INCOMPLETE, self._loader.obstacle)
        if self._planner.refusal and not self.cache.state.slots.active:
            return self._planner.refusal
        for view in () if self.cache.state.slots.active else self.runtime().slot_holders():
            if view.grace_ends_at is not None and now > view.grace_ends_at + state_machine.OVERDUE_SECONDS:
                return state_machine.overdue(view)
        return None

    def _listening_since(self) -> float:
        return max(self._host.listening_since, self._loader.loaded_at or 0)

    # What wakes them. The cache calls the three after the first.

    def orphan_changed(self) -> None:
        """A restore brings many, one after another."""
        if self._started:
            self._wake("load", self._load, 1)

    def tuning_changed(self) -> None:
        if self._loader.obstacle:
            self.orphan_changed()
        if self.is_loaded:
            self._recorder.tuning_changed()
        self.wake_plan()

    def trial_changed(self, old: Trial | None, new: Trial | None) -> None:
        trial = new or old
        assert trial is not None
        self._planner.note_change(trial.index, is_deleted=new is None)
        self._cleanup.note(trial.index, new)
        only_made_progress = bool(old and new and _only_made_progress(old, new))
        if not only_made_progress:
            self._recorder.trial_changed(trial, is_deleted=new is None)
        if not self.is_loaded:
            return
        if old is None and trial.status.attempt is None and not trial.status.finished:
            self._trials.launching.add(trial.index)
        self._wake_status()
        if only_made_progress:
            return
        self.wake_trial(trial.index)
        self.wake_plan()
        if trial.status.attempt:
            self.runtime().note_change(trial.status.attempt.pod)
        if trial.status.phase is TrialPhase.FAILED:  # Its pod is kept in place of an older one.
            self._wake_trials(
                index for index in self.cache.pod_owners.values() if index not in self.cache.state.slots.active
            )
        if old and new:
            self._events.of_trial(old, new)
            self._start_timer.note(old, new, self.cache.clock())

    def pod_changed(self, name: str) -> None:
        cache = self.cache
        self._recorder.pod_changed(cache.pods[name])
        self._wake_trials(cache.users_of(name))
        self.runtime().note_change(name)
        if cache.pod_owners.get(name) not in cache.state.slots.active or not cache.users_of(name):
            self.wake_plan()

    def wake_plan(self) -> None:
        if self.is_loaded:
            self._wake("plan", self._plan)

    def wake_trial(self, index: int) -> None:
        if self._planner.has_accepted:
            self._wake(index, partial(self._reconcile_trial, index))

    def _wake_trials(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self.wake_trial(index)

    def _wake_all_trials(self, but: Set[int] = frozenset()) -> None:
        cache = self.cache
        self._wake_trials(sorted(cache.state.slots.unsettled.union(*map(cache.users_of, cache.pods)) - but))
        for name in cache.pods:
            self.runtime().note_change(name)

    def _wake_status(self) -> None:
        state = self.cache.state
        is_open = not state.stored.spec_locked and state.stored.reason != Reason.AMBIGUOUS_RESULT
        must_lock = is_open and status.is_locked(state)
        self._wake("status", self._publish, 0 if must_lock else LOOK_SECONDS)

    def _wake(self, key: Hashable, job: Job, delay: float = 0) -> None:
        self._queue.wake(key, partial(self._run, key, job), delay)

    async def _run(self, key: Hashable, job: Job) -> float | None:
        """A job that fails is tried again, and shows in the status if it keeps failing."""
        cache = self.cache
        try:
            with telemetry.RECONCILE.time():
                delay = await job()
        except Stale:
            return 0.05
        except Exception as error:
            now = cache.clock()
            since, earlier = self._faults.get(key, (now, ""))
            self._faults[key] = since, (message := f"The operator cannot go on: {str(error) or type(error).__name__}")
            if message != earlier:
                about = {"namespace": cache.namespace, "tuning": cache.name, "job": key, "error": str(error)}
                logger.warning("Reconcile failed", extra=about, exc_info=not isinstance(error, ApiError))
            if key != "status":
                self._wake_status()
            return min(_LONGEST_BACKOFF, 0.2 + (now - since) / 2)
        self._faults.pop(key, None)
        return delay


def _only_made_progress(old: Trial, new: Trial) -> bool:
    """True of most reports."""
    return old.spec == new.spec and _agree(old.status, new.status) and _agree(old.status.attempt, new.status.attempt)


def _agree(old: TrialStatus | Attempt | None, new: TrialStatus | Attempt | None) -> bool:
    if old is None or new is None:
        return old is new
    return all(getattr(old, name) == getattr(new, name) for name in _WAKING_FIELDS[type(old)])
