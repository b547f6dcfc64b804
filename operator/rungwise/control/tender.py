"""Takes one trial through the steps that `engine.attempts` gives it."""

from collections.abc import Callable

from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial, TrialStatus
from rungwise.control.backend import Kind
from rungwise.control.intake import Intake
from rungwise.control.launcher import Launcher, create_pod
from rungwise.control.logwatch import LogWatch
from rungwise.control.queue import soonest
from rungwise.control.records import Records
from rungwise.engine import blockers, exits, transitions
from rungwise.engine.attempts import Do, Sight, Wait, next_step
from rungwise.engine.blockers import Blocker
from rungwise.engine.podview import PodView

REFUSED_RETRY_SECONDS = 2
WARNINGS_AFTER_SECONDS = 8


class Tender:
    def __init__(
        self,
        records: Records,
        intake: Intake,
        launcher: Callable[[], Launcher],
        wake_trial: Callable[[int], None],
        listening_since: Callable[[], float],
    ) -> None:
        self._records, self._intake, self._launcher = records, intake, launcher
        self._wake_trial, self._listening_since = wake_trial, listening_since
        self._refused: dict[int, Blocker] = {}
        self._log_watches: dict[int, LogWatch] = {}
        self._warnings: dict[str, str] = {}
        self._warnings_read_at = 0.0
        self.awaiting_last_words: set[int] = set()

    async def tend(self, index: int) -> float | None:
        records = self._records
        log: tuple[int, str] | None = None
        just_refused = False
        await self._look_closer(index)
        while True:
            async with records.hold(index) as trial:
                if trial is None:
                    self._let_go(index)
                    return None
                launcher = self._launcher()
                pod = launcher.view(trial)
                known_log = log[1] if log and log[0] == trial.status.attempts else None
                step = next_step(records.study, trial, self._sight(trial, pod, known_log))
                if isinstance(step, TrialStatus):
                    await records.store(trial, step)
                    continue
                if step is Do.BEGIN_ATTEMPT:
                    if await self._begin_attempt(launcher, trial):
                        continue
                    return None
            self._keep_track(trial, pod)
            if isinstance(step, Wait):
                return soonest(step.seconds, WARNINGS_AFTER_SECONDS if _is_starting(trial, pod) else None)
            if step is Do.CREATE_POD:
                if just_refused:  # One trial asks again for all; its success wakes the next.
                    return REFUSED_RETRY_SECONDS if index == min(self._refused) else None
                just_refused = not await self._create_pod(launcher, trial)
                continue
            assert pod is not None
            if step is Do.DELETE_POD:
                await self._delete_pod(launcher, trial, pod)
            elif index in self._log_watches and not self._log_watches[index].task.done():
                return None  # The last lines may hold the objective. The watch wakes us.
            else:
                log = trial.status.attempts, await launcher.read_log(trial, pod)

    def close(self) -> None:
        for watch in self._log_watches.values():
            watch.task.cancel()

    @property
    def trouble(self) -> str | None:
        return next((watch.trouble for watch in self._log_watches.values() if watch.trouble), None)

    def _sight(self, trial: Trial, pod: PodView | None, log: str | None) -> Sight:
        warning = self._warnings.get(pod.uid) if pod and _is_starting(trial, pod) else None
        blocker = blockers.node_trouble(warning) if warning else None if pod else self._refused.get(trial.index)
        heard_at = max(self._intake.heard_at.get(trial.index, 0), self._listening_since())
        watch = self._log_watches.get(trial.index)
        return Sight(self._records.clock(), pod, heard_at, blocker, log, watch.trouble if watch else None)

    async def _look_closer(self, index: int) -> None:
        """Read what the cache cannot be trusted with, or does not hold."""
        records = self._records
        trial = records.study.trials.get(index)
        if trial is None or trial.status.attempt is None or index not in records.study.active:
            return
        pod, now = records.pod_of(trial), records.clock()
        if pod is None and index not in self._refused:
            await records.refresh(Kind.POD, trial.status.attempt.pod)
        elif pod and _is_starting(trial, pod):
            since = max(pod.scheduled_at or now, self._warnings_read_at)
            if now - since >= WARNINGS_AFTER_SECONDS or (trial.status.reason and not self._warnings_read_at):
                self._warnings_read_at = now  # One list serves all of the Tuning's pods.
                self._warnings = await records.backend.pod_warnings(records.namespace)

    async def _begin_attempt(self, launcher: Launcher, trial: Trial) -> bool:
        records = self._records
        if (name := launcher.claim_pod(trial)) is None:
            return False
        try:
            await records.store(trial, transitions.begin_attempt(records.study, trial, name, records.clock()))
        finally:
            launcher.release_claim(trial)
        return True

    async def _create_pod(self, launcher: Launcher, trial: Trial) -> bool:
        if blocker := await create_pod(self._records, launcher.manifest(trial)):
            self._refused[trial.index] = blocker
        return blocker is None

    async def _delete_pod(self, launcher: Launcher, trial: Trial, pod: PodView) -> None:
        records, runs = self._records, trial.status.runs
        if pod.exit or not pod.started_at or not runs or runs[-1].reason not in (Reason.STALLED, Reason.TIMED_OUT):
            await records.delete_pod(pod)
            return
        self.awaiting_last_words.add(trial.index)
        try:
            log = await launcher.delete_and_listen(pod)
            async with records.hold(trial.index) as current:
                if log and current:
                    await records.store(current, exits.with_log(current.status, log))
        finally:
            self.awaiting_last_words.discard(trial.index)

    def _keep_track(self, trial: Trial, pod: PodView | None) -> None:
        index, study = trial.index, self._records.study
        if not trial.status.open_attempt:
            self._let_go(index)
        elif pod:
            self._no_longer_refused(index)
            prints_metrics = study.spec.metrics.source == "stdout" and pod.started_at is not None
            watch = self._log_watches.get(index)
            if prints_metrics and (watch is None or watch.pod_uid != pod.uid):
                self._log_watches[index] = LogWatch(
                    self._records, self._intake, trial, pod, lambda: self._wake_trial(index)
                )

    def _let_go(self, index: int) -> None:
        self._no_longer_refused(index)
        self._intake.heard_at.pop(index, None)
        if index in self._log_watches:
            self._log_watches.pop(index).task.cancel()

    def _no_longer_refused(self, index: int) -> None:
        if self._refused.pop(index, None) and self._refused:
            self._wake_trial(min(self._refused))


def _is_starting(trial: Trial, pod: PodView | None) -> bool:
    return bool(trial.status.open_attempt and pod and pod.node and not pod.started_at and not pod.sandbox_ready)
