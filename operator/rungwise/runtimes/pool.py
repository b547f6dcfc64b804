"""podReuse: attempts take turns in a pool of pods, whose supervisors ask what to do next.

A supervisor repeats its whole state in every poll, and who runs where is stored in the Trials, so nothing here has to
survive a restart. Each attempt is shown as if it had a pod of its own.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from rungwise.api.base import Manifest
from rungwise.api.reasons import Reason
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.attempt import AttemptView, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.pods.build import Site
from rungwise.pods.status import ContainerExit, PodView
from rungwise.pods.volume_pods import cleanup_pod_name, setup_pod_name
from rungwise.runtimes.base import PodCache, PodWriter, Waker
from rungwise.runtimes.own_pod import LOG_TIMEOUT, OwnPod
from rungwise.runtimes.poll import Finished, Poll
from rungwise.runtimes.pool_pod import attempt_id, build_pool_pod, check_pool, run_order

POLL_SECONDS = 20
_TRIAL_STARTS = re.compile(r"rungwise: starting trial \S+\n")  # What the supervisor logs.


@dataclass
class _Member:
    """What is known of one pod of the pool, beyond what Kubernetes says."""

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
    shares_logs = True

    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        super().__init__(cache, writer, waker)
        self._members: dict[str, _Member] = {}
        self._claims: dict[int, str] = {}
        self._waiting: set[int] = set()

    @staticmethod
    def serves(spec: TuningSpec) -> bool:
        return spec.pod_reuse is not None

    @staticmethod
    def check(spec: TuningSpec) -> None:
        check_pool(spec)

    @staticmethod
    def manifest(state: TuningState, trial: Trial, site: Site) -> Manifest:
        assert trial.status.attempt is not None
        return build_pool_pod(state, trial.status.attempt.pod, site)

    @staticmethod
    def adapt_to_local(spec: Manifest) -> list[str]:
        del spec["podReuse"]
        return ["podReuse is ignored: there are no pods, and each trial is a new process."]

    @contextlib.contextmanager
    def claim(self, trial: Trial) -> Iterator[Placement | None]:
        usable = [pod for pod in self._unpromised() if self._is_usable(pod)]
        idle = next((pod for pod in usable if not self._is_occupied(pod)), None)
        if usable and not idle:  # Its trial is being stopped, and waiting for that is quicker than a new pod.
            self._waiting.add(trial.index)
            yield None
            return
        self._claims[trial.index] = name = idle.name if idle else names.next_pod_name(trial)
        try:
            yield self._placement(name)._replace(held_since=self._held_since(idle) if idle else None)
        finally:
            del self._claims[trial.index]

    async def read_log(self, trial: Trial) -> str:
        def has_ended() -> bool:
            view = self.view(trial)
            return view is None or view.has_ended

        if pod := self._cache.pod_of(trial):
            member = self._enrol(pod)
            await member.until(has_ended, pod.grace_seconds + LOG_TIMEOUT)
            if finished := member.finished(trial):
                return finished.log_tail
            if len(self._users(pod)) > 1 and not ((view := self.view(trial)) and view.started_at):
                return ""
        # The supervisor died with the trial, as when cgroup v2 kills a whole container.
        return _TRIAL_STARTS.split(await super().read_log(trial))[-1]

    def may_write_files(self, trial: Trial) -> bool:
        pod, attempt = self._cache.pod_of(trial), trial.status.attempt
        return bool(pod and attempt and attempt.started_at and not attempt.log_saved and not pod.over)

    async def tidy(self) -> None:
        """An idle pod that no trial waits for only holds a GPU."""
        state, pods = self._cache.state, self._cache.pods.values()
        wanted = not state.problem and any(not state.trials[index].status.open_attempt for index in state.active)
        idle = (pod for pod in self._unpromised() if not self._is_occupied(pod))
        surplus = [pod for pod in idle if pod.deleted_at is None and not (wanted and self._is_usable(pod))]
        for uid in self._members.keys() - {pod.uid for pod in pods}:
            del self._members[uid]
        for pod in surplus:
            self._enrol(pod).retired = True
        while self._waiting:
            self._waker.wake_trial(self._waiting.pop())
        for pod in surplus:
            await self._writer.delete_pod(pod)
        await self._volume_setup.tidy()

    def note_change(self, pod: str) -> None:
        if found := self._cache.pods.get(pod):
            self._enrol(found).changed.set()

    async def answer(self, pod: PodView, poll: Poll) -> Manifest | None:
        member, clock = self._enrol(pod), self._cache.clock
        earlier, member.poll = member.poll, poll
        if poll != earlier:
            member.finished_at = clock() if poll.finished else None
            member.retired |= bool(poll.finished and poll.finished.out_of_memory)
            member.changed.set()
            for index in self._cache.users_of(pod.name):
                self._waker.wake_trial(index)
            self._waker.wake_plan()
        await member.until(lambda: member.poll is not poll or self._order(pod, poll), POLL_SECONDS)
        order = self._order(pod, poll) if member.poll is poll else None
        if order and order["action"] == "run":
            member.started_at = clock()
            member.trials_run.add(order["id"])
        return order or {"action": "wait"}

    def _order(self, pod: PodView, poll: Poll) -> Manifest | None:
        state = self._cache.state
        trial = next((each for each in self._users(pod) if each.status.open_attempt), None)
        wanted = attempt_id(trial) if trial else None
        if poll.running:
            return None if poll.running == wanted else {"action": "kill", "graceSeconds": pod.grace_seconds}
        if trial is None or state.problem or (poll.finished and poll.finished.id == wanted):
            return None
        return run_order(state, trial, self._cache.site)

    def _pod_of_attempt(self, trial: Trial) -> PodView | None:
        """The pod as it would look if it ran this attempt alone."""
        attempt, pod = trial.status.attempt, self._cache.pod_of(trial)
        if attempt is None or pod is None:
            return None
        member, is_open = self._member(pod), attempt.ended_at is None
        finished = member.finished(trial)
        began = attempt.started_at is not None or finished is not None or member.runs(trial)
        began |= pod.exit is not None and attempt_id(trial) in member.trials_run  # It died before it could say so.
        started_at = (attempt.started_at or member.started_at or attempt.created_at) if began else None
        scheduled_at = pod.scheduled_at and max(pod.scheduled_at, attempt.created_at)
        pod = replace(pod, started_at=started_at, scheduled_at=scheduled_at)
        if finished:
            reason = "OOMKilled" if finished.out_of_memory else ""
            ending = ContainerExit(
                pod.container, finished.exit_code, reason, finished.termination_message, member.finished_at
            )
            return replace(pod, exit=ending, over=True) if is_open or not attempt.log_saved else None
        if is_open and pod.exit and not began and len(self._users(pod)) > 1:
            return replace(
                pod, exit=None, over=True, disruption=pod.disruption or "Its reused pod ended before it began."
            )
        if is_open:
            return replace(pod, exit=replace(pod.exit, before_training=True)) if pod.exit and not began else pod
        may_still_run = member.runs(trial) or (member.poll is None and began and not attempt.log_saved)
        return pod if may_still_run and not pod.exit and not pod.over else None

    def _as_attempt(self, trial: Trial, pod: PodView, log: str | None) -> AttemptView:
        awaits_order = attempt_id(trial) not in self._member(pod).trials_run
        return replace(
            super()._as_attempt(trial, pod, log),
            awaits_order=awaits_order,
            held_since=self._held_since(self._cache.pods[pod.name]),
            can_be_kept=False,
        )

    def _held_since(self, pod: PodView) -> float | None:
        """Preloading, and the time between two trials, count toward the trial that comes next."""
        ends = (trial.status.attempt.ended_at for trial in self._users(pod) if trial.status.attempt)
        return max(filter(None, [pod.started_at, *ends]), default=None)

    def _member(self, pod: PodView) -> _Member:
        return self._members.get(pod.uid) or _Member()

    def _enrol(self, pod: PodView) -> _Member:
        return self._members.setdefault(pod.uid, self._member(pod))

    def _unpromised(self) -> list[PodView]:
        state = self._cache.state
        attempts = (state.trials[index].status.open_attempt for index in state.active)
        taken = {*self._claims.values(), *(each.pod for each in attempts if each)}
        taken |= {cleanup_pod_name(state), setup_pod_name(state)}
        return [pod for name, pod in self._cache.pods.items() if name not in taken]

    def _is_occupied(self, pod: PodView) -> bool:
        return any(self._pod_of_attempt(trial) for trial in self._users(pod))

    def _is_usable(self, pod: PodView) -> bool:
        state, member = self._cache.state, self._member(pod)
        assert state.spec.pod_reuse is not None
        users = self._users(pod)
        if any(not state.in_search(trial) or _never_started(trial) for trial in users):
            return False  # It was made for an earlier spec, or it cannot start.
        used = member.trials_run | set(map(attempt_id, users))
        ending = pod.exit or pod.over or pod.deleted_at or pod.disruption or pod.node_lost or member.retired
        return (
            not ending and pod.template_hash == state.template_hash and len(used) < state.spec.pod_reuse.trials_per_pod
        )


def _never_started(trial: Trial) -> bool:
    status = trial.status
    return status.reason in (Reason.START_FAILED, Reason.RETRYING) and not (
        status.attempt and status.attempt.started_at
    )
