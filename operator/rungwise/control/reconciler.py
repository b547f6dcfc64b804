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
from rungwise.control import telemetry
from rungwise.control.backend import ApiError, Backend
from rungwise.control.budget import WriteBudget
from rungwise.control.events import Events
from rungwise.control.intake import Intake
from rungwise.control.janitor import Janitor
from rungwise.control.launcher import Launcher
from rungwise.control.planner import Planner
from rungwise.control.publisher import LOOK_SECONDS, Publisher
from rungwise.control.queue import Job, WorkQueue, soonest
from rungwise.control.records import Records, Stale
from rungwise.control.tender import Tender
from rungwise.control.workers import Workers
from rungwise.engine import attempts, ending, plan, status, timeouts
from rungwise.engine.blockers import Blocker
from rungwise.engine.pods import Site
from rungwise.engine.study import Study

logger = logging.getLogger(__name__)
_FAULT_SHOWN_AFTER = 10
_LONGEST_BACKOFF = 10
_OVERDUE_CHECK = 5


class Reconciler:
    def __init__(
        self,
        manifest: Manifest,
        backend: Backend,
        site: Site,
        budget: WriteBudget,
        find_study: Callable[[str], Study | None],
        listening_since: Callable[[], float],
        clock: Callable[[], float],
    ) -> None:
        self.records = records = Records(manifest, backend, site, self, clock)
        self.intake = Intake(records, budget)
        self.workers = Workers(records, self.pod_changed, self._wake_trial)
        self._own_pods = Launcher(records)
        self._events = Events(records)
        self._publisher = Publisher(records, self._events, budget, self._summarize)
        self._planner = Planner(records, find_study, self._publisher.publish)
        self._tender = Tender(records, self.intake, self._launcher, self._wake_trial, listening_since)
        self._janitor = Janitor(records)
        self._queue = WorkQueue()
        self._started = False
        self._outlook: object = None
        self._faults: dict[Hashable, tuple[float, str]] = {}
        self._start_timer = telemetry.StartTimer()

    def start(self) -> None:
        self._started = True
        self._wake_plan()

    def close(self) -> None:
        self._queue.close()
        self._tender.close()

    def tuning_changed(self) -> None:
        self._wake_plan()

    def trial_changed(self, old: Trial | None, new: Trial | None) -> None:
        trial = new or old
        assert trial is not None
        self._planner.unobserved.add(trial.index)
        self._janitor.note(trial.index, new)
        if not self._started:
            return
        self._wake_status()
        if old and new and _course(old) == _course(new):
            return
        self._wake_trial(trial.index)
        self._wake_plan()
        if trial.status.attempt and self.records.study.spec.pod_reuse:
            self.workers.nudge(trial.status.attempt.pod)
        if trial.status.phase is TrialPhase.FAILED:  # Its pod is kept in place of an older one.
            self._wake_trials(
                index for index in self.records.pod_owners.values() if index not in self.records.study.active
            )
        if old and new:
            self._events.of_trial(old, new)
            self._start_timer.note(old, new, self.records.clock())

    def pod_changed(self, name: str) -> None:
        records = self.records
        self._wake_trials(records.pod_users.get(name, ()))
        if records.study.spec.pod_reuse:
            self.workers.nudge(name)
        if records.pod_owners.get(name) not in records.study.active or not records.pod_users.get(name):
            self._wake_plan()

    async def _plan(self) -> float | None:
        records, planner = self.records, self._planner
        while True:
            if planner.is_behind:
                await planner.accept_spec()
                self._wake_status()
                continue
            self._share_outlook()
            if (move := plan.next_move(records.study, records.clock(), len(self._launcher().slot_holders()))) is None:
                break
            await planner.make(move)
            self._wake_status()
        await self._launcher().tidy()
        planner.rest()
        delays = [await self._janitor.sweep(), _OVERDUE_CHECK if self._launcher().slot_holders() else None]
        if records.study.stored.active_since is not None and not ending.forced_ending(records.study, records.clock()):
            delays.append(ending.time_left(records.study, records.clock()))
        self._wake_status()
        return soonest(*delays)

    def _share_outlook(self) -> None:
        """Wake the trials when something that all of them depend on has changed."""
        records, study = self.records, self.records.study
        end = ending.forced_ending(study, records.clock())
        outlook = (
            study,
            study.problem,
            end and end.reason,
            timeouts.progress_timeout(study),
            bool(study.board.succeeded),
        )
        if outlook != self._outlook:
            self._outlook = outlook
            with_pods = {index for name in records.pods for index in records.pod_users.get(name, ())}
            waiting = {index for index, trial in study.trials.items() if not trial.status.finished or trial.spec.retry}
            self._wake_trials(sorted(with_pods | waiting))
            for name in records.pods if study.spec.pod_reuse else ():
                self.workers.nudge(name)

    async def _tend(self, index: int) -> float | None:
        try:
            return await self._tender.tend(index)
        finally:
            self._wake_status()

    async def _publish(self) -> float | None:
        delay = await self._publisher.publish() if self._planner.has_accepted else None
        return delay or (_OVERDUE_CHECK if status.lacks_timeout(self.records.study) else None)

    def _summarize(self) -> TuningStatus:
        study, now = self.records.study, self.records.clock()
        tidying = not study.board.live and (
            bool(self._tender.awaiting_last_words) or self._janitor.is_busy or self._has_pods_to_delete()
        )
        notes = [*self._planner.notes, *filter(None, [self._janitor.trouble, self._tender.trouble])]
        return status.summarize(study, now, tidying, notes, self._blocker(now))

    def _blocker(self, now: float) -> Blocker | None:
        """What blocks the Tuning although no trial says so."""
        for since, message in self._faults.values():
            if now - since > _FAULT_SHOWN_AFTER:
                return Blocker(Reason.OPERATOR_ERROR, message)
        for pod in () if self.records.study.active else self._launcher().slot_holders():
            if pod.grace_ends_at is not None and now > pod.grace_ends_at + attempts.OVERDUE_SECONDS:
                return attempts.overdue(pod)
        return None

    def _has_pods_to_delete(self) -> bool:
        records, study = self.records, self.records.study
        return any(
            pod.deleted_at is None and not attempts.is_kept(study, study.trials[index], pod)
            for pod in records.pods.values()
            for index in records.pod_users.get(pod.name, ())
        )

    def _launcher(self) -> Launcher:
        return self.workers if self.records.study.spec.pod_reuse else self._own_pods

    def _wake_plan(self) -> None:
        if self._started:
            self._wake("plan", self._plan)

    def _wake_status(self) -> None:
        study = self.records.study
        must_lock = not study.stored.spec_locked and study.totals["with_objective"] > 0
        self._wake("status", self._publish, 0 if must_lock else LOOK_SECONDS)

    def _wake_trial(self, index: int) -> None:
        if self._planner.has_accepted:
            self._wake(index, partial(self._tend, index))

    def _wake_trials(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self._wake_trial(index)

    def _wake(self, key: Hashable, job: Job, delay: float = 0) -> None:
        self._queue.wake(key, partial(self._attempt, key, job), delay)

    async def _attempt(self, key: Hashable, job: Job) -> float | None:
        """Run a job. One that fails is tried again, and shows in the status if it keeps failing."""
        records = self.records
        try:
            with telemetry.RECONCILE.time():
                delay = await job()
        except Stale:
            return 0.05
        except Exception as error:
            now = records.clock()
            since, earlier = self._faults.get(key, (now, ""))
            self._faults[key] = since, (message := f"The operator cannot go on: {str(error) or type(error).__name__}")
            if message != earlier:
                about = {"namespace": records.namespace, "tuning": records.name, "job": key, "error": str(error)}
                logger.warning("Reconcile failed", extra=about, exc_info=not isinstance(error, ApiError))
            if key != "status":
                self._wake_status()
            return min(_LONGEST_BACKOFF, 0.2 + (now - since) / 2)
        self._faults.pop(key, None)
        return delay


def _course(trial: Trial) -> object:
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
