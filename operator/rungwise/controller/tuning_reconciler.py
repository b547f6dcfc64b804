"""Everything that runs for one Tuning: its plan, its status, and a job for each trial that needs attention.

Jobs look only at state, never at what woke them. They run side by side, so a prune waits for no sampler.
"""

import logging
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from rungwise.api.base import Manifest
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import TuningStatus
from rungwise.backend import ApiError, Backend
from rungwise.controller import telemetry
from rungwise.controller.cache import Cache, Stale
from rungwise.controller.checkpoint_cleanup import CheckpointCleanup
from rungwise.controller.events import Events
from rungwise.controller.planner import Planner
from rungwise.controller.publisher import LOOK_SECONDS, Publisher
from rungwise.controller.queue import Job, WorkQueue, soonest
from rungwise.controller.rate_limits import WriteBudget
from rungwise.controller.report_handler import ReportHandler
from rungwise.controller.trial_reconciler import TrialReconciler
from rungwise.lifecycle import endings, moves, state_machine, status, timeouts
from rungwise.lifecycle.state import TuningState
from rungwise.pods.blockers import Blocker
from rungwise.pods.build import Site
from rungwise.runtimes.own_pod import OwnPod
from rungwise.runtimes.pool import Pool

logger = logging.getLogger(__name__)
_FAULT_SHOWN_AFTER = 10
_LONGEST_BACKOFF = 10
_OVERDUE_CHECK = 5


class TuningReconciler:
    def __init__(
        self,
        manifest: Manifest,
        backend: Backend,
        site: Site,
        budget: WriteBudget,
        find_state: Callable[[str], TuningState | None],
        listening_since: Callable[[], float],
        clock: Callable[[], float],
    ) -> None:
        self.cache = cache = Cache(manifest, backend, site, self, clock)
        self.report_handler = ReportHandler(cache, budget)
        self.workers = Pool(cache, self.pod_changed, self._wake_trial)
        self._own_pods = OwnPod(cache)
        self._events = Events(cache)
        self._publisher = Publisher(cache, self._events, budget, self._summarize)
        self._planner = Planner(cache, find_state, self._publisher.publish)
        self._trials = TrialReconciler(cache, self.report_handler, self._runtime, self._wake_trial, listening_since)
        self._cleanup = CheckpointCleanup(cache)
        self._queue = WorkQueue()
        self._started = False
        self._shared_inputs: object = None
        self._faults: dict[Hashable, tuple[float, str]] = {}
        self._start_timer = telemetry.StartTimer()

    def start(self) -> None:
        self._started = True
        self._wake_plan()

    def close(self) -> None:
        self._queue.close()
        self._trials.close()

    def tuning_changed(self) -> None:
        self._wake_plan()

    def trial_changed(self, old: Trial | None, new: Trial | None) -> None:
        trial = new or old
        assert trial is not None
        self._planner.unobserved.add(trial.index)
        self._cleanup.note(trial.index, new)
        if not self._started:
            return
        self._wake_status()
        if old and new and _decision_inputs(old) == _decision_inputs(new):
            return
        self._wake_trial(trial.index)
        self._wake_plan()
        if trial.status.attempt and self.cache.state.spec.pod_reuse:
            self.workers.nudge(trial.status.attempt.pod)
        if trial.status.phase is TrialPhase.FAILED:  # Its pod is kept in place of an older one.
            self._wake_trials(index for index in self.cache.pod_owners.values() if index not in self.cache.state.active)
        if old and new:
            self._events.of_trial(old, new)
            self._start_timer.note(old, new, self.cache.clock())

    def pod_changed(self, name: str) -> None:
        cache = self.cache
        self._wake_trials(cache.pod_users.get(name, ()))
        if cache.state.spec.pod_reuse:
            self.workers.nudge(name)
        if cache.pod_owners.get(name) not in cache.state.active or not cache.pod_users.get(name):
            self._wake_plan()

    async def _plan(self) -> float | None:
        cache, planner = self.cache, self._planner
        while True:
            if planner.is_behind:
                await planner.accept_spec()
                self._wake_status()
                continue
            self._wake_trials_if_affected()
            if (move := moves.next_move(cache.state, cache.clock(), len(self._runtime().slot_holders()))) is None:
                break
            await planner.make(move)
            self._wake_status()
        await self._runtime().tidy()
        planner.rest()
        delays = [await self._cleanup.sweep(), _OVERDUE_CHECK if self._runtime().slot_holders() else None]
        if cache.state.stored.active_since is not None and not endings.forced_ending(cache.state, cache.clock()):
            delays.append(endings.time_left(cache.state, cache.clock()))
        self._wake_status()
        return soonest(*delays)

    def _wake_trials_if_affected(self) -> None:
        """Wake the trials when something that all of them depend on has changed."""
        cache, state = self.cache, self.cache.state
        end = endings.forced_ending(state, cache.clock())
        shared_inputs = (
            state,
            state.problem,
            end and end.reason,
            timeouts.progress_timeout(state),
            bool(state.standings.succeeded),
        )
        if shared_inputs != self._shared_inputs:
            self._shared_inputs = shared_inputs
            with_pods = {index for name in cache.pods for index in cache.pod_users.get(name, ())}
            waiting = {index for index, trial in state.trials.items() if not trial.status.finished or trial.spec.retry}
            self._wake_trials(sorted(with_pods | waiting))
            for name in cache.pods if state.spec.pod_reuse else ():
                self.workers.nudge(name)

    async def _reconcile_trial(self, index: int) -> float | None:
        try:
            return await self._trials.reconcile(index)
        finally:
            self._wake_status()

    async def _publish(self) -> float | None:
        delay = await self._publisher.publish() if self._planner.has_accepted else None
        return delay or (_OVERDUE_CHECK if status.lacks_timeout(self.cache.state) else None)

    def _summarize(self) -> TuningStatus:
        state, now = self.cache.state, self.cache.clock()
        tidying = not state.standings.live and (
            bool(self._trials.reading_final_logs) or self._cleanup.is_busy or self._has_pods_to_delete()
        )
        notes = [*self._planner.notes, *filter(None, [self._cleanup.trouble, self._trials.trouble])]
        return status.summarize(state, now, tidying, notes, self._blocker(now))

    def _blocker(self, now: float) -> Blocker | None:
        """What blocks the Tuning although no trial says so."""
        for since, message in self._faults.values():
            if now - since > _FAULT_SHOWN_AFTER:
                return Blocker(Reason.OPERATOR_ERROR, message)
        for pod in () if self.cache.state.active else self._runtime().slot_holders():
            if pod.grace_ends_at is not None and now > pod.grace_ends_at + state_machine.OVERDUE_SECONDS:
                return state_machine.overdue(pod)
        return None

    def _has_pods_to_delete(self) -> bool:
        cache, state = self.cache, self.cache.state
        return any(
            pod.deleted_at is None and not state_machine.is_kept(state, state.trials[index], pod)
            for pod in cache.pods.values()
            for index in cache.pod_users.get(pod.name, ())
        )

    def _runtime(self) -> OwnPod:
        return self.workers if self.cache.state.spec.pod_reuse else self._own_pods

    def _wake_plan(self) -> None:
        if self._started:
            self._wake("plan", self._plan)

    def _wake_status(self) -> None:
        state = self.cache.state
        must_lock = not state.stored.spec_locked and state.totals["with_objective"] > 0
        self._wake("status", self._publish, 0 if must_lock else LOOK_SECONDS)

    def _wake_trial(self, index: int) -> None:
        if self._planner.has_accepted:
            self._wake(index, partial(self._reconcile_trial, index))

    def _wake_trials(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self._wake_trial(index)

    def _wake(self, key: Hashable, job: Job, delay: float = 0) -> None:
        self._queue.wake(key, partial(self._attempt, key, job), delay)

    async def _attempt(self, key: Hashable, job: Job) -> float | None:
        """Run a job. One that fails is tried again, and shows in the status if it keeps failing."""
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


def _decision_inputs(trial: Trial) -> object:
    """What decisions depend on. Most reports change none of it."""
    status, attempt = trial.status, trial.status.attempt
    stage = attempt and (attempt.told_to_stop_at, attempt.ended_at, attempt.log_saved)
    return (
        trial.spec.stop,
        trial.spec.retry,
        status.phase,
        status.reason,
        status.attempts,
        status.files,
        len(status.rungs),
        stage,
    )
