"""Takes one trial through the steps that `lifecycle.state_machine` gives it."""

from collections.abc import Callable

from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial, TrialStatus
from rungwise.controller.cache import Cache
from rungwise.controller.log_follower import LogFollower
from rungwise.controller.queue import soonest
from rungwise.controller.report_handler import ReportHandler
from rungwise.controller.tenants import CpuShare
from rungwise.controller.writer import Writer
from rungwise.lifecycle import outcomes, transitions
from rungwise.lifecycle.attempt import AttemptView, Blocker
from rungwise.lifecycle.state_machine import Observed, Operation, Wait, next_step
from rungwise.runtimes.access import Waker
from rungwise.runtimes.base import Runtime

REFUSED_RETRY_SECONDS = 2
LAUNCHES_AT_ONCE = 16


class TrialReconciler:
    def __init__(
        self,
        cache: Cache,
        writer: Writer,
        report_handler: ReportHandler,
        log_cpu: CpuShare,
        runtime: Callable[[], Runtime],
        waker: Waker,
        listening_since: Callable[[], float],
    ) -> None:
        self._cache, self._writer, self._report_handler, self._runtime = cache, writer, report_handler, runtime
        self._log_cpu, self._waker, self._listening_since = log_cpu, waker, listening_since
        self._followers: dict[int, LogFollower] = {}
        self.refused: dict[int, Blocker] = {}
        """Trials that could not be launched. The first asks again for all, and its success wakes the next."""
        self.launching: set[int] = set()
        """New trials that have no pod yet."""
        self.reading_final_logs: set[int] = set()

    @property
    def is_backed_up(self) -> bool:
        """Whether another Trial would only join those that cannot get a pod."""
        return bool(self.refused) or len(self.launching) >= LAUNCHES_AT_ONCE

    async def reconcile(self, index: int) -> float | None:
        """Returns when the trial has to wait, with the seconds after which to look again."""
        cache, writer = self._cache, self._writer
        logs: dict[int, str] = {}  # by attempt
        just_refused = False
        if index in cache.state.slots.active and index not in self.refused:
            await self._runtime().refresh(cache.state.trials[index])
        while True:
            async with writer.hold(index) as trial:
                if trial is None:
                    self._let_go(index)
                    return None
                runtime = self._runtime()
                view = runtime.view(trial, logs.get(trial.status.attempts))
                step = next_step(cache.state, trial, self._observe(index, view))
                if isinstance(step, TrialStatus):
                    await writer.store(trial, step)
                    continue
                if step is Operation.BEGIN_ATTEMPT:
                    with runtime.claim(trial) as placement:
                        if placement is None:
                            return None
                        await writer.store(
                            trial, transitions.begin_attempt(cache.state, trial, placement, cache.clock())
                        )
                    continue
            self._keep_track(runtime, trial, view)
            match step:
                case Wait():
                    return soonest(step.seconds, runtime.refresh_after(trial))
                case Operation.LAUNCH if just_refused:
                    return REFUSED_RETRY_SECONDS if index == min(self.refused) or view else None
                case Operation.LAUNCH:
                    if blocker := await runtime.launch(trial):
                        self.refused[index], just_refused = blocker, True
                case Operation.READ_LOG if self._is_still_read(index, view):
                    return None  # The last lines may hold the objective. The follower wakes us.
                case Operation.READ_LOG:
                    logs[trial.status.attempts] = await runtime.read_log(trial)
                case Operation.STOP:
                    await self._stop(runtime, trial, view)

    def close(self) -> None:
        for follower in self._followers.values():
            follower.task.cancel()

    @property
    def trouble(self) -> str | None:
        return next((follower.trouble for follower in self._followers.values() if follower.trouble), None)

    def _is_still_read(self, index: int, view: AttemptView | None) -> bool:
        """The log of a gang that has been cut short may never end by itself."""
        follower = self._followers.get(index)
        return follower is not None and not follower.task.done() and not (view and view.is_cut_short)

    def _observe(self, index: int, view: AttemptView | None) -> Observed:
        heard_at = max(self._report_handler.heard_at.get(index, 0), self._listening_since())
        unread = follower.trouble if (follower := self._followers.get(index)) else None
        return Observed(self._cache.clock(), view, heard_at, self.refused.get(index), unread)

    async def _stop(self, runtime: Runtime, trial: Trial, view: AttemptView | None) -> None:
        runs = trial.status.runs
        may_hang = view and view.started_at and not view.exit
        if not (may_hang and runs and runs[-1].reason in (Reason.STALLED, Reason.TIMED_OUT)):
            await runtime.stop(trial)
            return
        self.reading_final_logs.add(trial.index)
        try:
            log = await runtime.stop_and_read_log(trial)
            async with self._writer.hold(trial.index) as current:
                if log and current:
                    await self._writer.store(current, outcomes.with_log(current.status, log))
        finally:
            self.reading_final_logs.discard(trial.index)

    def _keep_track(self, runtime: Runtime, trial: Trial, view: AttemptView | None) -> None:
        index = trial.index
        if not trial.status.open_attempt:
            self._let_go(index)
        elif view and not (view.shortfall and view.shortfall.lacks_pods):
            self._no_longer_waits_for_a_pod(index)
            prints_metrics = self._cache.state.spec.metrics.source == "stdout" and view.started_at is not None
            follower = self._followers.get(index)
            if prints_metrics and (follower is None or follower.attempt != trial.status.attempts):
                self._followers[index] = LogFollower(
                    self._cache, self._writer, runtime, self._report_handler, self._log_cpu, trial, self._waker
                )

    def _let_go(self, index: int) -> None:
        self._no_longer_waits_for_a_pod(index)
        self._report_handler.heard_at.pop(index, None)
        if index in self._followers:
            self._followers.pop(index).task.cancel()

    def _no_longer_waits_for_a_pod(self, index: int) -> None:
        was_backed_up = self.is_backed_up
        self.launching.discard(index)
        if self.refused.pop(index, None) and self.refused:
            self._waker.wake_trial(min(self.refused))
        if was_backed_up and not self.is_backed_up:
            self._waker.wake_plan()
