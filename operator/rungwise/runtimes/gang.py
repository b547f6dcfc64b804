"""nodes: N gives each attempt N pods, which live and die together."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from random import Random

from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.backend import ApiError, Kind
from rungwise.lifecycle import names
from rungwise.lifecycle.attempt import AttemptView, Blocker, Failure, Placement
from rungwise.pods import accelerators, blockers, gangs, launchers, rendezvous
from rungwise.pods.build import build_pod
from rungwise.pods.crash_log import Blame, crash
from rungwise.pods.status import PodView
from rungwise.runtimes.access import PodCache, PodWriter, Waker
from rungwise.runtimes.base import Runtime

LONGEST_BACKOFF = 300
_CULPRIT_SECONDS = 8
"""How long to wait for the pod at fault, when all that have failed so far only lost a peer."""
_LOGS_READ = 16


class Gang(Runtime):
    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        super().__init__(cache, writer, waker)
        self._culprits: dict[str, str] = {}  # by the attempt's first pod
        self._launching: int | None = None
        self._waiting: set[int] = set()

    @staticmethod
    def serves(spec: TuningSpec) -> bool:
        return spec.nodes > 1

    @staticmethod
    def check(spec: TuningSpec) -> None:
        if spec.reuses_pods:
            raise SpecError("spec.nodes", "cannot be combined with podReuse or gpus.trialsPerGpu.")
        launchers.check(spec)

    def claim(self, trial: Trial) -> AbstractContextManager[Placement | None]:
        spec = self._cache.state.spec
        return nullcontext(
            Placement(names.next_pod_name(trial), spec.nodes * accelerators.count(spec), nodes=spec.nodes)
        )

    async def launch(self, trial: Trial) -> Blocker | None:
        cache, attempt = self._cache, trial.status.attempt
        assert attempt is not None
        if blocker := await self._prepare_volume():
            return blocker
        if not any(cache.pods_of(trial)) and (blocker := self._turn_blocker(trial)):
            self._waiting.add(trial.index)
            return blocker
        self._launching = trial.index
        try:
            blocker = await self._create_service()
            for rank, name in enumerate(attempt.pods):
                if blocker is None and name not in cache.pods:
                    blocker = await self._writer.create_pod(build_pod(cache.state, trial, cache.site, rank))
        finally:
            self._launching = None
        return blocker

    async def refresh(self, trial: Trial) -> None:
        attempt = trial.status.attempt
        for name in attempt.pods[1:] if attempt else ():
            if name not in self._cache.pods:
                await self._writer.refresh(Kind.POD, name)
        await super().refresh(trial)

    def view(self, trial: Trial, log: str | None = None) -> AttemptView | None:
        pods, attempt = (
            [pod and self._with_warning(trial, pod) for pod in self._cache.pods_of(trial)],
            trial.status.attempt,
        )
        if attempt and attempt.ended_at is not None:  # Those that have gone are of no more concern.
            pods = [pod for pod in pods if pod]
        culprit = self._culprits.get(attempt.pod) if attempt else None
        view = gangs.view_gang(pods, trial.spec.params, self._cache.clock(), log, culprit)
        if view and view.failure and attempt and attempt.placed and None in pods:  # It went while nobody watched.
            return replace(view, failure=Failure(Reason.DISRUPTED, f"Pod {pods.index(None)} was deleted."))
        return view

    async def read_log(self, trial: Trial) -> str:
        """Returns the log of the pod that failed first. It may not exit first, since torchrun is slow to clean up."""
        attempt, logs, clock = trial.status.open_attempt, dict[str, str](), self._cache.clock
        give_up_at = clock() + _CULPRIT_SECONDS
        while attempt and (failed := gangs.suspects(pods := [pod for pod in self._cache.pods_of(trial) if pod])):
            blames = {}
            for pod in failed[:_LOGS_READ]:
                logs[pod.name] = logs.get(pod.name) or await self._read_log_of(pod)
                blames[pod.name] = Blame.OWN if gangs.is_disrupted(pod) else crash(logs[pod.name]).blame
                if blames[pod.name] is Blame.OWN:
                    break
            if Blame.OWN in blames.values() or all(map(gangs.has_ended, pods)) or clock() >= give_up_at:
                self._culprits[attempt.pod] = culprit = max(blames, key=blames.__getitem__)
                return logs[culprit]
            await asyncio.sleep(0.2)
        return await super().read_log(trial)

    def leftovers(self) -> Iterator[tuple[Trial, AttemptView]]:
        present = (name for name, pod in self._cache.pods.items() if pod.deleted_at is None)
        for index in {index for name in present for index in self._cache.users_of(name)}:
            if view := self.view(trial := self._cache.state.trials[index]):
                yield trial, view

    async def tidy(self) -> None:
        self._culprits = {first: name for first, name in self._culprits.items() if name in self._cache.pods}
        await super().tidy()

    def note_change(self, pod: str) -> None:
        trials = self._cache.state.trials
        self._waiting &= self._cache.state.slots.active
        if self._waiting and not self._turn_blocker(trials[first := min(self._waiting)]):
            self._waiting.remove(first)
            self._waker.wake_trial(first)

    def _turn_blocker(self, trial: Trial) -> Blocker | None:
        """One gang is placed at a time, so that a Tuning's own never take each other's room."""
        cache, state = self._cache, self._cache.state
        if state.spec.is_queued:
            return None  # Kueue admits each group as a whole.
        for other in (state.trials[index] for index in sorted(state.slots.active)):
            attempt, releases = other.status.attempt, other.status.releases
            if attempt is None or attempt.placed or (attempt.ended_at is not None and not releases):
                continue
            pods = cache.pods_of(other) if attempt.ended_at is None else []
            is_being_placed = other.index == self._launching or (any(pods) and not all(map(_has_node, pods)))
            if is_being_placed and other.index != trial.index:
                return Blocker(Reason.GANG_INCOMPLETE, f"Waiting until all pods of {other.name} have a node.")
            # The end of one of its own trials has made room, so then there is no need to wait.
            since = attempt.ended_at or attempt.created_at
            is_backing_off = releases and not any(pods) and state.slots.last_finished_at < since
            if is_backing_off and cache.clock() < since + _backoff(attempt.pod, releases or 0):
                return Blocker(Reason.GANG_INCOMPLETE, f"Waiting, since {other.name} found too little room.")
        return None

    async def _create_service(self) -> Blocker | None:
        """This runs for every attempt, in case someone has deleted it.

        It looks first, because a quota counts even a create that is refused as a duplicate.
        """
        cache, backend, service = self._cache, self._writer.backend, rendezvous.service(self._cache.state.tuning)
        try:
            if cache.site.is_cluster and not await backend.read(
                "Service", cache.namespace, service["metadata"]["name"]
            ):
                await backend.create(service)
        except ApiError as error:
            if error.transient:
                raise
            if error.code != 409:
                return blockers.refusal(error.message, "Service")
        return None


def _has_node(pod: PodView | None) -> bool:
    return pod is not None and pod.node is not None


def _backoff(seed: str, releases: int) -> float:
    """It is uneven, so that two Tunings that have blocked each other do not come back at the same moment."""
    return min(LONGEST_BACKOFF, 8 << min(releases - 1, 10)) * Random(seed).uniform(0.25, 1)
