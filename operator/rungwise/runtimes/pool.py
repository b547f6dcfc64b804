"""podReuse and trialsPerGpu: attempts take turns in the slots of a pool of pods, whose supervisors ask what to do next.

A supervisor repeats its whole state in every poll, and who runs where is stored in the Trials, so nothing here has to
survive a restart. Each attempt is shown as if it had a pod of its own.
"""

import asyncio
import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from rungwise import migrations
from rungwise.api.base import Manifest
from rungwise.api.reasons import Reason
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.attempt import AttemptView, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, shared_log
from rungwise.pods.attempts import freed_at
from rungwise.pods.build import Site
from rungwise.pods.status import ContainerExit, PodView
from rungwise.pods.volume_pods import pod_names
from rungwise.runtimes.access import PodCache, PodWriter, Waker
from rungwise.runtimes.base import LOG_TIMEOUT, Runtime
from rungwise.runtimes.poll import Finished, Poll
from rungwise.runtimes.pool_pod import attempt_id, build_pool_pod, check_pool, reuse_settings, run_order

POLL_SECONDS = 20
_KILLED = 137


@dataclass
class _Slot:
    """What is known of one supervisor, beyond what Kubernetes says of its pod."""

    poll: Poll | None = None
    """None until the supervisor has been heard from."""
    started_at: float | None = None
    finished_at: float | None = None
    trials_run: set[str] = field(default_factory=set)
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


class Pool(Runtime):
    shares_logs = True

    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        super().__init__(cache, writer, waker)
        self._slots: defaultdict[str, defaultdict[int | None, _Slot]] = defaultdict(lambda: defaultdict(_Slot))
        """By pod UID and slot. A pod that runs one trial at a time has the slot None."""
        self._retired: set[str] = set()
        self._claims: dict[int, Placement] = {}
        self._waiting: set[int] = set()

    @staticmethod
    def serves(spec: TuningSpec) -> bool:
        return spec.reuses_pods

    @staticmethod
    def check(spec: TuningSpec) -> None:
        check_pool(spec)

    @staticmethod
    def manifest(state: TuningState, trial: Trial, site: Site) -> Manifest:
        assert trial.status.attempt is not None
        return build_pool_pod(state, trial.status.attempt.pod, site)

    @staticmethod
    def adapt_to_local(spec: Manifest, earlier: TuningSpec | None) -> list[str]:
        if sys.platform == "linux" and not migrations.began_without_pod_reuse(earlier, spec):
            return []
        spec.pop("podReuse", None)
        spec.get("gpus", {}).pop("trialsPerGpu", None)
        why = "this Tuning began without them" if sys.platform == "linux" else "they need Linux"
        return [f"podReuse and trialsPerGpu are ignored: {why}."]

    @contextlib.contextmanager
    def claim(self, trial: Trial) -> Iterator[Placement | None]:
        spec, known, promised = self._cache.state.spec, self._cache.pods, self._promised()
        slots: list[int | None] = [*range(spec.gpus.trials_per_gpu)] if spec.gpus.trials_per_gpu > 1 else [None]
        # Those that have a node first, and of them the fullest, so that the others empty as the search ends.
        pods = sorted(
            self._pods_with_room(trial, promised),
            key=lambda name: (name not in known or known[name].node is None, -len(promised[name]), name),
        )
        places = [(name, slot) for name in pods for slot in slots if slot not in promised[name]]
        free = next(((name, slot) for name, slot in places if not self._is_occupied(name, slot)), None)
        if places and not free:  # Its trial is being stopped, and waiting for that is quicker than a new pod.
            self._waiting.add(trial.index)
            yield None
            return
        name, slot = free or (names.next_pod_name(trial), slots[0])
        pod, neighbours = known.get(name), 1 if trial.status.runs_alone else min(len(slots), spec.parallelism)
        held_since = self._cache.state.ledger.due_since(name, pod.scheduled_at if pod else None, self._cache.clock())
        share = None if slot is None else 1 / neighbours
        self._claims[trial.index] = placement = Placement(name, accelerators.count(spec), held_since, None, slot, share)
        try:
            yield placement
        finally:
            del self._claims[trial.index]

    async def read_log(self, trial: Trial) -> str:
        def has_ended() -> bool:
            view = self.view(trial)
            return view is None or view.has_ended

        if pod := self._cache.pod_of(trial):
            slot = self._slot(pod, trial)
            await slot.until(has_ended, pod.grace_seconds + LOG_TIMEOUT)
            if finished := slot.finished(trial):
                return finished.log_tail
            if self._ran_others(pod) and not ((view := self.view(trial)) and view.started_at):
                return ""
        # The supervisor died with the trial, as when cgroup v2 kills a whole container.
        log = await super().read_log(trial)
        own = b"".join(shared_log.own_part([log.encode()], trial.name, _slot_of(trial) is not None))
        return own.decode(errors="replace") if shared_log.names_a_trial(log) else log

    def may_write_files(self, trial: Trial) -> bool:
        pod, attempt = self._cache.pod_of(trial), trial.status.attempt
        return bool(pod and attempt and attempt.started_at and not attempt.log_saved and not pod.over)

    async def tidy(self) -> None:
        """An idle pod that no trial waits for only holds a GPU."""
        state, pods = self._cache.state, self._cache.pods.values()
        wanted = not state.problem and any(not state.trials[index].status.open_attempt for index in state.slots.active)
        idle = (pod for pod in self._unpromised() if not any(map(self._pod_of_attempt, self._users(pod))))
        surplus = [pod for pod in idle if pod.deleted_at is None and not (wanted and self._is_usable(pod))]
        self._retired = {pod.uid for pod in surplus} | self._retired.intersection(pod.uid for pod in pods)
        for uid in self._slots.keys() - {pod.uid for pod in pods}:
            del self._slots[uid]
        while self._waiting:
            self._waker.wake_trial(self._waiting.pop())
        for pod in surplus:
            await self._writer.delete_pod(pod)
        await self._volume_setup.tidy()
        await self._installer.tidy()

    def note_change(self, pod: str) -> None:
        if found := self._cache.pods.get(pod):
            for slot in self._slots[found.uid].values():
                slot.changed.set()

    async def answer(self, pod: PodView, poll: Poll) -> Manifest | None:
        slot, clock = self._slots[pod.uid][poll.slot], self._cache.clock
        earlier, slot.poll = slot.poll, poll
        if poll != earlier:
            slot.finished_at = clock() if poll.finished else None
            if poll.finished and poll.finished.out_of_memory:
                self._retired.add(pod.uid)
            slot.changed.set()
            for trial in self._users_of_slot(pod, poll.slot):
                self._waker.wake_trial(trial.index)
            self._waker.wake_plan()
        await slot.until(lambda: slot.poll is not poll or self._order(pod, poll), POLL_SECONDS)
        order = self._order(pod, poll) if slot.poll is poll else None
        if order and order["action"] == "run":
            slot.started_at = clock()
            slot.trials_run.add(order["id"])
        return order or {"action": "wait"}

    def _order(self, pod: PodView, poll: Poll) -> Manifest | None:
        state = self._cache.state
        trial = next((each for each in self._users_of_slot(pod, poll.slot) if each.status.open_attempt), None)
        wanted = attempt_id(trial) if trial else None
        if poll.running:
            return None if poll.running == wanted else {"action": "kill", "graceSeconds": pod.grace_seconds}
        if trial is None or state.problem or (poll.finished and poll.finished.id == wanted):
            return None
        return run_order(state, trial, self._cache.site)

    def _pod_of_attempt(self, trial: Trial) -> PodView | None:
        """Returns the pod as it would look if it ran this attempt alone."""
        attempt, pod = trial.status.attempt, self._cache.pod_of(trial)
        if attempt is None or pod is None:
            return None
        slot, is_open = self._slot(pod, trial), attempt.ended_at is None
        if (pod.over or pod.deleted_at) and self._cache.state.ledger.awaits_release(trial.status):
            return pod  # The last trial in a pod pays until it has gone.
        finished = slot.finished(trial)
        began = attempt.started_at is not None or finished is not None or slot.runs(trial)
        began |= pod.exit is not None and attempt_id(trial) in slot.trials_run  # It died before it could say so.
        started_at = (attempt.started_at or slot.started_at or attempt.created_at) if began else None
        scheduled_at = pod.scheduled_at and max(pod.scheduled_at, attempt.created_at)
        pod = replace(pod, started_at=started_at, scheduled_at=scheduled_at)
        if finished:
            reason = "OOMKilled" if finished.out_of_memory else ""
            ending = ContainerExit(
                pod.container, finished.exit_code, reason, finished.termination_message, slot.finished_at
            )
            return replace(pod, exit=ending, over=True) if is_open or not attempt.log_saved else None
        if is_open and pod.exit and not began and self._ran_others(pod):
            return _disrupted(pod, "Its reused pod ended before it began.")
        if is_open and pod.exit and began and attempt.slot is not None and pod.exit.code != _KILLED:
            return _disrupted(pod, "Its shared pod ended.")  # That exit code is no one trial's.
        if is_open:
            return replace(pod, exit=replace(pod.exit, before_training=True)) if pod.exit and not began else pod
        may_still_run = slot.runs(trial) or (slot.poll is None and began and not attempt.log_saved)
        return pod if may_still_run and not pod.exit and not pod.over else None

    def _as_attempt(self, trial: Trial, pod: PodView, log: str | None) -> AttemptView:
        whole, attempt = self._cache.pods[pod.name], trial.status.attempt
        assert attempt is not None
        return replace(
            super()._as_attempt(trial, pod, log),
            awaits_order=attempt_id(trial) not in self._slot(pod, trial).trials_run,
            held_since=self._cache.state.ledger.due_since(pod.name, whole.scheduled_at, attempt.created_at),
            can_be_kept=False,
            freed_at=freed_at(whole),
        )

    def _slot(self, pod: PodView, trial: Trial) -> _Slot:
        return self._slots[pod.uid][_slot_of(trial)]

    def _users_of_slot(self, pod: PodView, slot: int | None) -> list[Trial]:
        return [trial for trial in self._users(pod) if _slot_of(trial) == slot]

    def _ran_others(self, pod: PodView) -> bool:
        """True if another trial has started in this pod."""
        users = self._users(pod)
        started = (each.status.attempt and each.status.attempt.started_at for each in users)
        return self._cache.past_users(pod.name) > 0 or (len(users) > 1 and any(started))

    def _promised(self) -> defaultdict[str, dict[int | None, Trial]]:
        """Returns, by pod and slot, the trials that have one or are about to."""
        state = self._cache.state
        promised: defaultdict[str, dict[int | None, Trial]] = defaultdict(dict)
        for trial in (state.trials[index] for index in state.slots.active):
            if claim := self._claims.get(trial.index):
                promised[claim.name][claim.slot] = trial
            elif attempt := trial.status.open_attempt:
                promised[attempt.pod][attempt.slot] = trial
        return promised

    def _pods_with_room(self, trial: Trial, promised: dict[str, dict[int | None, Trial]]) -> Iterator[str]:
        """Yields pods that are about to be created too."""
        cache, state = self._cache, self._cache.state
        for name in {*cache.pods, *promised} - pod_names(state):
            pod, tenants = cache.pods.get(name), promised.get(name, {}).values()
            if len(tenants) >= state.spec.gpus.trials_per_gpu or any(each.status.runs_alone for each in tenants):
                continue
            if trial.status.runs_alone and (tenants or (pod and any(map(self._pod_of_attempt, self._users(pod))))):
                continue
            if self._is_usable(pod) if pod else all(map(self._awaits_its_pod, tenants)):
                yield name

    def _awaits_its_pod(self, trial: Trial) -> bool:
        attempt = trial.status.open_attempt
        is_current = trial.status.template_hash == self._cache.state.hashes.template
        return trial.index in self._claims or bool(attempt and attempt.started_at is None and is_current)

    def _unpromised(self) -> list[PodView]:
        state = self._cache.state
        taken = {*self._promised(), *pod_names(state)}
        return [pod for name, pod in self._cache.pods.items() if name not in taken]

    def _is_occupied(self, name: str, slot: int | None) -> bool:
        pod = self._cache.pods.get(name)
        return pod is not None and any(map(self._pod_of_attempt, self._users_of_slot(pod, slot)))

    def _is_usable(self, pod: PodView) -> bool:
        state, users = self._cache.state, self._users(pod)
        if any(not state.in_search(trial) or _never_started(trial) for trial in users):
            return False  # It was made for an earlier spec, or it cannot start.
        used = len(users) + self._cache.past_users(pod.name)
        ordered = sum(len(slot.trials_run) for slot in self._slots[pod.uid].values())
        ordered += sum(attempt_id(trial) not in self._slot(pod, trial).trials_run for trial in users)
        most = reuse_settings(state.spec).trials_per_pod * state.spec.gpus.trials_per_gpu
        ending = pod.exit or pod.over or pod.deleted_at or pod.disruption or pod.node_lost or pod.uid in self._retired
        return not ending and pod.template_hash == state.hashes.template and max(used, ordered) < most


def _slot_of(trial: Trial) -> int | None:
    return trial.status.attempt.slot if trial.status.attempt else None


def _disrupted(pod: PodView, cause: str) -> PodView:
    return replace(pod, exit=None, over=True, disruption=pod.disruption or cause)


def _never_started(trial: Trial) -> bool:
    status = trial.status
    return status.reason in (Reason.START_FAILED, Reason.RETRYING) and not (
        status.attempt and status.attempt.started_at
    )
