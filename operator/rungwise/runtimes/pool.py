"""podReuse: attempts take turns in pods whose supervisor asks what to do next.

A supervisor repeats its whole state in every poll, and who runs where is stored in the Trials, so nothing here has to
survive a restart. The engine sees each attempt as if it had a pod of its own.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pydantic import Field

from rungwise.api.base import Manifest, Model
from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial
from rungwise.controller.cache import Cache
from rungwise.lifecycle import checkpoint_cleanup
from rungwise.pods.status import Exit, PodView
from rungwise.runtimes.own_pod import LOG_TIMEOUT, OwnPod
from rungwise.runtimes.pool_pod import attempt_id, build_pool_pod, run_order

POLL_SECONDS = 20


class Finished(Model):
    id: str
    exit_code: int = Field(ge=-255, le=255)
    log_tail: str = ""
    out_of_memory: bool = False
    termination_message: str = ""


class Poll(Model):
    running: str | None = None
    finished: Finished | None = None


@dataclass
class _PoolPod:
    poll: Poll | None = None
    """None until the supervisor has been heard from."""
    started_at: float | None = None
    finished_at: float | None = None
    trials_run: set[str] = field(default_factory=set)
    retired: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def finished(self, trial: Trial) -> Finished | None:
        finished = self.poll.finished if self.poll else None
        return finished if finished and finished.id == attempt_id(trial) else None

    def runs(self, trial: Trial) -> bool:
        return self.poll is not None and self.poll.running == attempt_id(trial)

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self.changed.clear()
                    await self.changed.wait()


class Pool(OwnPod):
    def __init__(self, cache: Cache, pod_changed: Callable[[str], None], wake_trial: Callable[[int], None]) -> None:
        super().__init__(cache)
        self._pod_changed, self._wake_trial = pod_changed, wake_trial
        self._workers: dict[str, _PoolPod] = {}
        self._claims: dict[int, str] = {}
        self._waiting: set[int] = set()

    def nudge(self, name: str) -> None:
        """Something that this pod's supervisor may be waiting for has changed."""
        if pod := self.cache.pods.get(name):
            self._worker(pod).changed.set()

    async def answer(self, pod: PodView, poll: Poll) -> Manifest:
        worker = self._worker(pod)
        earlier, worker.poll = worker.poll, poll
        if poll != earlier:
            worker.finished_at = self.cache.clock() if poll.finished else None
            worker.retired |= bool(poll.finished and poll.finished.out_of_memory)
            self._pod_changed(pod.name)
        await worker.until(lambda: worker.poll is not poll or self._order(pod, poll), POLL_SECONDS)
        order = self._order(pod, poll) if worker.poll is poll else None
        if order and order["action"] == "run":
            worker.started_at = self.cache.clock()
            worker.trials_run.add(order["id"])
        return order or {"action": "wait"}

    def _order(self, pod: PodView, poll: Poll) -> Manifest | None:
        state = self.cache.state
        trial = next((each for each in self._users(pod) if each.status.open_attempt), None)
        wanted = attempt_id(trial) if trial else None
        if poll.running:
            return None if poll.running == wanted else {"action": "kill", "graceSeconds": pod.grace_seconds}
        if trial is None or state.problem or (poll.finished and poll.finished.id == wanted):
            return None
        return run_order(state, trial, self.cache.site)

    def view(self, trial: Trial) -> PodView | None:
        attempt, pod = trial.status.attempt, super().view(trial)
        if attempt is None or pod is None:
            return None
        worker, is_open = self._worker(pod), attempt.ended_at is None
        finished = worker.finished(trial)
        began = attempt.started_at is not None or finished is not None or worker.runs(trial)
        started_at = (attempt.started_at or worker.started_at or attempt.created_at) if began else None
        scheduled_at = pod.scheduled_at and max(pod.scheduled_at, attempt.created_at)
        pod = replace(
            pod,
            started_at=started_at,
            scheduled_at=scheduled_at,
            awaits_order=attempt_id(trial) not in worker.trials_run,
        )
        if finished:
            reason = "OOMKilled" if finished.out_of_memory else ""
            ending = Exit(pod.container, finished.exit_code, reason, finished.termination_message, worker.finished_at)
            return replace(pod, exit=ending, over=True) if is_open or not attempt.log_saved else None
        if is_open:
            return replace(pod, exit=replace(pod.exit, before_training=True)) if pod.exit and not began else pod
        may_still_run = worker.runs(trial) or (worker.poll is None and began and not attempt.log_saved)
        return pod if may_still_run and not pod.exit and not pod.over else None

    def claim_pod(self, trial: Trial) -> str | None:
        usable = [pod for pod in self._unpromised() if self._is_usable(pod)]
        if idle := next((pod for pod in usable if not self._is_occupied(pod)), None):
            self._claims[trial.index] = idle.name
            return idle.name
        if usable:  # Its trial is being stopped, and waiting for that is quicker than a new pod.
            self._waiting.add(trial.index)
            return None
        return super().claim_pod(trial)

    def release_claim(self, trial: Trial) -> None:
        self._claims.pop(trial.index, None)

    def manifest(self, trial: Trial) -> Manifest:
        assert trial.status.attempt is not None
        return build_pool_pod(self.cache.state, trial.status.attempt.pod, self.cache.site)

    async def read_log(self, trial: Trial, pod: PodView) -> str:
        worker = self._worker(pod)

        def has_ended() -> bool:
            view = self.view(trial)
            return view is None or view.over or view.exit is not None

        await worker.until(has_ended, pod.grace_seconds + LOG_TIMEOUT)
        finished = worker.finished(trial)
        return finished.log_tail if finished else await super().read_log(trial, pod)

    async def tidy(self) -> None:
        """Call it when there is nothing more to start: an idle pod that no trial waits for only holds a GPU."""
        state, pods = self.cache.state, self.cache.pods.values()
        wanted = not state.problem and any(not state.trials[index].status.open_attempt for index in state.active)
        idle = (pod for pod in self._unpromised() if not self._is_occupied(pod))
        surplus = [pod for pod in idle if pod.deleted_at is None and not (wanted and self._is_usable(pod))]
        for uid in self._workers.keys() - {pod.uid for pod in pods}:
            del self._workers[uid]
        for pod in surplus:
            self._worker(pod).retired = True
        while self._waiting:
            self._wake_trial(self._waiting.pop())
        for pod in surplus:
            await self.cache.delete_pod(pod)

    def _worker(self, pod: PodView) -> _PoolPod:
        return self._workers.get(pod.uid) or self._workers.setdefault(pod.uid, _PoolPod())

    def _unpromised(self) -> list[PodView]:
        state = self.cache.state
        attempts = (state.trials[index].status.open_attempt for index in state.active)
        taken = {
            checkpoint_cleanup.cleanup_pod_name(state),
            *self._claims.values(),
            *(each.pod for each in attempts if each),
        }
        return [pod for name, pod in self.cache.pods.items() if name not in taken]

    def _users(self, pod: PodView) -> list[Trial]:
        return [self.cache.state.trials[index] for index in self.cache.pod_users.get(pod.name, ())]

    def _is_occupied(self, pod: PodView) -> bool:
        return any(self.view(trial) for trial in self._users(pod))

    def _is_usable(self, pod: PodView) -> bool:
        state, worker = self.cache.state, self._worker(pod)
        assert state.spec.pod_reuse is not None
        users = self._users(pod)
        if any(not state.in_search(trial) or _never_started(trial) for trial in users):
            return False  # It was made for an earlier spec, or it cannot start.
        used = worker.trials_run | set(map(attempt_id, users))
        ending = pod.exit or pod.over or pod.deleted_at or pod.disruption or pod.node_lost or worker.retired
        return (
            not ending and pod.template_hash == state.template_hash and len(used) < state.spec.pod_reuse.trials_per_pod
        )


def _never_started(trial: Trial) -> bool:
    status = trial.status
    return status.reason in (Reason.START_FAILED, Reason.RETRYING) and not (
        status.attempt and status.attempt.started_at
    )
