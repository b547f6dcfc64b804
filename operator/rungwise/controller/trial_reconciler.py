"""Takes one trial through the steps that `engine.attempts` gives it."""

from collections.abc import Callable

from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial, TrialStatus
from rungwise.backend import Kind
from rungwise.controller.cache import Cache
from rungwise.controller.log_follower import LogFollower
from rungwise.controller.queue import soonest
from rungwise.controller.report_handler import ReportHandler
from rungwise.lifecycle import outcomes, transitions
from rungwise.lifecycle.state_machine import Observed, Operation, Wait, next_step
from rungwise.pods import blockers
from rungwise.pods.blockers import Blocker
from rungwise.pods.status import PodView
from rungwise.runtimes.own_pod import OwnPod, create_pod

REFUSED_RETRY_SECONDS = 2
WARNINGS_AFTER_SECONDS = 8


class TrialReconciler:
    def __init__(
        self,
        cache: Cache,
        report_handler: ReportHandler,
        runtime: Callable[[], OwnPod],
        wake_trial: Callable[[int], None],
        listening_since: Callable[[], float],
    ) -> None:
        self._cache, self._report_handler, self._runtime = cache, report_handler, runtime
        self._wake_trial, self._listening_since = wake_trial, listening_since
        self._refused: dict[int, Blocker] = {}
        self._log_watches: dict[int, LogFollower] = {}
        self._warnings: dict[str, str] = {}
        self._warnings_read_at = 0.0
        self.reading_final_logs: set[int] = set()

    async def reconcile(self, index: int) -> float | None:
        cache = self._cache
        log: tuple[int, str] | None = None
        just_refused = False
        await self._look_closer(index)
        while True:
            async with cache.hold(index) as trial:
                if trial is None:
                    self._let_go(index)
                    return None
                runtime = self._runtime()
                pod = runtime.view(trial)
                known_log = log[1] if log and log[0] == trial.status.attempts else None
                step = next_step(cache.state, trial, self._observe(trial, pod, known_log))
                if isinstance(step, TrialStatus):
                    await cache.store(trial, step)
                    continue
                if step is Operation.BEGIN_ATTEMPT:
                    if await self._begin_attempt(runtime, trial):
                        continue
                    return None
            self._keep_track(trial, pod)
            if isinstance(step, Wait):
                return soonest(step.seconds, WARNINGS_AFTER_SECONDS if _is_starting(trial, pod) else None)
            if step is Operation.CREATE_POD:
                if just_refused:  # One trial asks again for all; its success wakes the next.
                    return REFUSED_RETRY_SECONDS if index == min(self._refused) else None
                just_refused = not await self._create_pod(runtime, trial)
                continue
            assert pod is not None
            if step is Operation.DELETE_POD:
                await self._delete_pod(runtime, trial, pod)
            elif index in self._log_watches and not self._log_watches[index].task.done():
                return None  # The last lines may hold the objective. The watch wakes us.
            else:
                log = trial.status.attempts, await runtime.read_log(trial, pod)

    def close(self) -> None:
        for watch in self._log_watches.values():
            watch.task.cancel()

    @property
    def trouble(self) -> str | None:
        return next((watch.trouble for watch in self._log_watches.values() if watch.trouble), None)

    def _observe(self, trial: Trial, pod: PodView | None, log: str | None) -> Observed:
        warning = self._warnings.get(pod.uid) if pod and _is_starting(trial, pod) else None
        blocker = blockers.node_trouble(warning) if warning else None if pod else self._refused.get(trial.index)
        heard_at = max(self._report_handler.heard_at.get(trial.index, 0), self._listening_since())
        watch = self._log_watches.get(trial.index)
        return Observed(self._cache.clock(), pod, heard_at, blocker, log, watch.trouble if watch else None)

    async def _look_closer(self, index: int) -> None:
        """Read what the cache cannot be trusted with, or does not hold."""
        cache = self._cache
        trial = cache.state.trials.get(index)
        if trial is None or trial.status.attempt is None or index not in cache.state.active:
            return
        pod, now = cache.pod_of(trial), cache.clock()
        if pod is None and index not in self._refused:
            await cache.refresh(Kind.POD, trial.status.attempt.pod)
        elif pod and _is_starting(trial, pod):
            since = max(pod.scheduled_at or now, self._warnings_read_at)
            if now - since >= WARNINGS_AFTER_SECONDS or (trial.status.reason and not self._warnings_read_at):
                self._warnings_read_at = now  # One list serves all of the Tuning's pods.
                self._warnings = await cache.backend.pod_warnings(cache.namespace)

    async def _begin_attempt(self, runtime: OwnPod, trial: Trial) -> bool:
        cache = self._cache
        if (name := runtime.claim_pod(trial)) is None:
            return False
        try:
            await cache.store(trial, transitions.begin_attempt(cache.state, trial, name, cache.clock()))
        finally:
            runtime.release_claim(trial)
        return True

    async def _create_pod(self, runtime: OwnPod, trial: Trial) -> bool:
        if blocker := await create_pod(self._cache, runtime.manifest(trial)):
            self._refused[trial.index] = blocker
        return blocker is None

    async def _delete_pod(self, runtime: OwnPod, trial: Trial, pod: PodView) -> None:
        cache, runs = self._cache, trial.status.runs
        if pod.exit or not pod.started_at or not runs or runs[-1].reason not in (Reason.STALLED, Reason.TIMED_OUT):
            await cache.delete_pod(pod)
            return
        self.reading_final_logs.add(trial.index)
        try:
            log = await runtime.delete_and_listen(pod)
            async with cache.hold(trial.index) as current:
                if log and current:
                    await cache.store(current, outcomes.with_log(current.status, log))
        finally:
            self.reading_final_logs.discard(trial.index)

    def _keep_track(self, trial: Trial, pod: PodView | None) -> None:
        index, state = trial.index, self._cache.state
        if not trial.status.open_attempt:
            self._let_go(index)
        elif pod:
            self._no_longer_refused(index)
            prints_metrics = state.spec.metrics.source == "stdout" and pod.started_at is not None
            watch = self._log_watches.get(index)
            if prints_metrics and (watch is None or watch.pod_uid != pod.uid):
                self._log_watches[index] = LogFollower(
                    self._cache, self._report_handler, trial, pod, lambda: self._wake_trial(index)
                )

    def _let_go(self, index: int) -> None:
        self._no_longer_refused(index)
        self._report_handler.heard_at.pop(index, None)
        if index in self._log_watches:
            self._log_watches.pop(index).task.cancel()

    def _no_longer_refused(self, index: int) -> None:
        if self._refused.pop(index, None) and self._refused:
            self._wake_trial(min(self._refused))


def _is_starting(trial: Trial, pod: PodView | None) -> bool:
    return bool(trial.status.open_attempt and pod and pod.node and not pod.started_at and not pod.sandbox_ready)
