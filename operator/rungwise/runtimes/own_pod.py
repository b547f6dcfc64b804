"""Gives each attempt a pod of its own."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.backend import ApiError, Kind, LogStream
from rungwise.lifecycle import names
from rungwise.lifecycle.attempt import AttemptView, Blocker, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, blockers, rendezvous
from rungwise.pods.attempts import view_attempt
from rungwise.pods.build import Site, build_pod
from rungwise.pods.status import PodView
from rungwise.reports import bounds
from rungwise.runtimes.base import PodCache, PodWriter, Runtime, Waker
from rungwise.runtimes.poll import Poll
from rungwise.runtimes.volume_setup import VolumeSetup

LOG_TIMEOUT = 5
WARNINGS_AFTER_SECONDS = 8


class OwnPod(Runtime):
    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        super().__init__(cache, writer, waker)
        self._warnings: dict[str, str] = {}
        self._warnings_read_at = 0.0
        self._volume_setup = VolumeSetup(cache, writer)

    @staticmethod
    def serves(spec: TuningSpec) -> bool:
        return True

    @staticmethod
    def check(spec: TuningSpec) -> None:
        rendezvous.check(spec)

    @staticmethod
    def manifest(state: TuningState, trial: Trial, site: Site) -> Manifest:
        return build_pod(state, trial, site)

    @staticmethod
    def adapt_to_local(spec: Manifest, earlier: TuningSpec | None) -> list[str]:
        return []

    @contextlib.contextmanager
    def claim(self, trial: Trial) -> Iterator[Placement | None]:
        yield self._placement(names.next_pod_name(trial))

    async def launch(self, trial: Trial) -> Blocker | None:
        if blocker := await self._volume_setup.advance():
            return blocker
        return await self._writer.create_pod(self.manifest(self._cache.state, trial, self._cache.site))

    async def refresh(self, trial: Trial) -> None:
        now = self._cache.clock()
        if self._cache.pod_of(trial) is None and trial.status.attempt:
            await self._writer.refresh(Kind.POD, trial.status.attempt.pod)
        elif pod := self._starting_pod(trial):
            since = max(pod.scheduled_at or now, self._warnings_read_at)
            if now - since >= WARNINGS_AFTER_SECONDS or (trial.status.reason and not self._warnings_read_at):
                self._warnings_read_at = now  # One list serves all of the Tuning's pods.
                self._warnings = await self._writer.backend.pod_warnings(self._cache.namespace)

    def refresh_after(self, trial: Trial) -> float | None:
        return WARNINGS_AFTER_SECONDS if self._starting_pod(trial) else None

    def view(self, trial: Trial, log: str | None = None) -> AttemptView | None:
        if (pod := self._pod_of_attempt(trial)) is None:
            return None
        return self._as_attempt(trial, self._with_warning(trial, pod), log)

    async def read_log(self, trial: Trial) -> str:
        if (pod := self._cache.pod_of(trial)) is None:
            return "(The log could not be read: the pod is gone.)"
        return await self._read_log_of(pod)

    async def _read_log_of(self, pod: PodView) -> str:
        container = pod.exit.container if pod.exit else pod.container
        backend, namespace, cause = self._writer.backend, self._cache.namespace, "the node did not answer."
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOG_TIMEOUT):
                while True:
                    try:
                        return await backend.read_log(namespace, pod.name, container)
                    except ApiError as error:
                        cause = error.message
                        # A quick trial can be pruned before the kubelet has noticed that it started.
                        too_early = error.code == 400 and not pod.over
                        if not error.transient and not too_early:
                            return f"(The log could not be read: {cause})"
                    await asyncio.sleep(0.1 if too_early else 0.5)
        # Raises if it is the API server that is down; the log will still be there when it is back.
        await backend.read(Kind.POD, namespace, pod.name)
        return f"(The log could not be read: {cause})"

    def follow_log(self, trial: Trial, since: str | None) -> LogStream:
        if (pod := self._cache.pod_of(trial)) is None:
            raise ApiError(404, "the pod is gone")
        return self._writer.backend.follow_log(self._cache.namespace, pod.name, pod.container, since)

    async def stop(self, trial: Trial) -> None:
        alive = [pod for pod in self._cache.pods_of(trial) if pod and pod.deleted_at is None]
        await asyncio.gather(*map(self._writer.delete_pod, alive))

    async def stop_and_read_log(self, trial: Trial) -> str | None:
        if (pod := self._cache.pod_of(trial)) is None:
            await self.stop(trial)
            return None
        log = ""
        stream = self._writer.backend.follow_log(self._cache.namespace, pod.name, pod.container, last_lines=100)
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout(LOG_TIMEOUT) as limit, stream as batches:
                await self.stop(trial)
                limit.reschedule(asyncio.get_running_loop().time() + pod.grace_seconds + LOG_TIMEOUT)
                async for batch in batches:
                    log = bounds.log_tail(log + "".join(f"{line}\n" for _, line in batch))
        await self.stop(trial)
        return log or None

    def may_write_files(self, trial: Trial) -> bool:
        return any(pod and not pod.over and not pod.node_lost for pod in self._cache.pods_of(trial))

    def leftovers(self) -> Iterator[tuple[Trial, AttemptView]]:
        for pod in self._cache.pods.values():
            for trial in self._users(pod) if pod.deleted_at is None else ():
                yield trial, self._as_attempt(trial, pod, None)

    def slot_holders(self) -> list[AttemptView]:
        cache = self._cache
        if cache.state.spec.replacement_policy != "Gone":
            return []
        ending = (cache.pods[name] for name, index in cache.pod_owners.items() if index not in cache.state.active)
        return [view_attempt(pod, {}) for pod in ending if not pod.over and not pod.node_lost]

    async def tidy(self) -> None:
        """Delete pods that their trial has moved on from: a creation that went unanswered can land late."""
        cache = self._cache
        for pod in [cache.pods[name] for name in cache.pod_owners if not cache.users_of(name)]:
            if pod.deleted_at is None:
                await self._writer.delete_pod(pod)
        await self._volume_setup.tidy()

    def note_change(self, pod: str) -> None:
        """Nothing here waits for one."""

    async def answer(self, pod: PodView, poll: Poll) -> Manifest | None:
        return None

    def _placement(self, pod: str) -> Placement:
        return Placement(pod, accelerators.count(self._cache.state.spec))

    def _pod_of_attempt(self, trial: Trial) -> PodView | None:
        return self._cache.pod_of(trial)

    def _as_attempt(self, trial: Trial, pod: PodView, log: str | None) -> AttemptView:
        return view_attempt(pod, trial.spec.params, log)

    def _users(self, pod: PodView) -> list[Trial]:
        return [self._cache.state.trials[index] for index in self._cache.users_of(pod.name)]

    def _starting_pod(self, trial: Trial) -> PodView | None:
        pods = self._cache.pods_of(trial) if trial.status.open_attempt else ()
        return next((pod for pod in pods if pod and _is_starting(pod)), None)

    def _with_warning(self, trial: Trial, pod: PodView) -> PodView:
        warning = trial.status.open_attempt and not pod.blocker and _is_starting(pod) and self._warnings.get(pod.uid)
        return replace(pod, blocker=blockers.node_trouble(warning)) if warning else pod


def _is_starting(pod: PodView) -> bool:
    return bool(pod.node and not pod.started_at and not pod.sandbox_ready)
