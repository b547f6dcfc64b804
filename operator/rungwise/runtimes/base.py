"""How attempts are placed, launched, watched and stopped, as far as that is the same for all runtimes."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.backend import ApiError, Kind, LogStream
from rungwise.lifecycle.attempt import AttemptView, Blocker, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.pods import blockers
from rungwise.pods.attempts import view_attempt
from rungwise.pods.build import Site, build_pod
from rungwise.pods.status import PodView
from rungwise.reports import bounds
from rungwise.runtimes.access import PodCache, PodWriter, Waker
from rungwise.runtimes.installer import Installer
from rungwise.runtimes.poll import Poll
from rungwise.runtimes.volume_setup import VolumeSetup

LOG_TIMEOUT = 5
WARNINGS_AFTER_SECONDS = 8
_LINES, _LINES_OF_A_CRASH = 100, 3000
"""After one worker's error, each of the others prints its stacks, and torchrun a table."""


class Runtime(ABC):
    """A method that takes a trial is about its latest attempt. A runtime holds nothing that must survive a restart."""

    shares_logs = False
    """True if a pod's log goes on with other trials once an attempt has ended."""

    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        self._cache, self._writer, self._waker = cache, writer, waker
        self._warnings: dict[str, str] = {}
        self._warnings_read_at = 0.0
        self._volume_setup, self._installer = VolumeSetup(cache, writer), Installer(cache, writer)

    # From the spec alone.

    @staticmethod
    @abstractmethod
    def serves(spec: TuningSpec) -> bool: ...

    @staticmethod
    @abstractmethod
    def check(spec: TuningSpec) -> None:
        """Raises SpecError for a spec that cannot run this way."""

    @staticmethod
    def manifest(state: TuningState, trial: Trial, site: Site) -> Manifest:
        """Returns the pod that launching the attempt creates."""
        return build_pod(state, trial, site)

    @staticmethod
    def adapt_to_local(spec: Manifest, earlier: TuningSpec | None) -> list[str]:
        """Changes the spec so that it runs without a cluster, and says what differs. `earlier` has results."""
        return []

    # One attempt, from its start to its end.

    @abstractmethod
    def claim(self, trial: Trial) -> AbstractContextManager[Placement | None]:
        """Holds a place for the next attempt while that is stored. With None, the trial waits to be woken."""

    async def launch(self, trial: Trial) -> Blocker | None:
        """Returns what refused the attempt, if anything did."""
        if blocker := await self._prepare_volume():
            return blocker
        return await self._writer.create_pod(self.manifest(self._cache.state, trial, self._cache.site))

    async def _prepare_volume(self) -> Blocker | None:
        return await self._volume_setup.advance() or await self._installer.advance()

    async def refresh(self, trial: Trial) -> None:
        """Reads what the cache cannot be trusted with, or does not hold."""
        now = self._cache.clock()
        if self._cache.pod_of(trial) is None and trial.status.attempt:
            await self._writer.refresh(Kind.POD, trial.status.attempt.pod)
        elif pod := self._starting_pod(trial):
            since = max(pod.scheduled_at or now, self._warnings_read_at)
            if now - since >= WARNINGS_AFTER_SECONDS or (trial.status.reason and not self._warnings_read_at):
                self._warnings_read_at = now  # One list serves all of the Tuning's pods.
                self._warnings = await self._writer.backend.pod_warnings(self._cache.namespace)

    def refresh_after(self, trial: Trial) -> float | None:
        """Returns the seconds until a refresh is worth doing again, if no event would tell."""
        return WARNINGS_AFTER_SECONDS if self._starting_pod(trial) else None

    def view(self, trial: Trial, log: str | None = None) -> AttemptView | None:
        """Returns None if there is nothing of the attempt, yet or any more."""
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
        lines = _LINES_OF_A_CRASH if pod.exit and pod.exit.code else _LINES
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOG_TIMEOUT):
                while True:
                    try:
                        return await backend.read_log(namespace, pod.name, container, lines)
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
        """Returns the log up to the process's end, which for a hung Python trial holds its thread stacks."""
        if (pod := self._cache.pod_of(trial)) is None:
            await self.stop(trial)
            return None
        log = ""
        stream = self._writer.backend.follow_log(self._cache.namespace, pod.name, pod.container, last_lines=_LINES)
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

    # All attempts together.

    def leftovers(self) -> Iterator[tuple[Trial, AttemptView]]:
        """Yields what has not been asked to stop, with each trial that it ran last."""
        for pod in self._cache.pods.values():
            for trial in self._users(pod) if pod.deleted_at is None else ():
                yield trial, self._as_attempt(trial, pod, None)

    def slot_holders(self) -> list[AttemptView]:
        """Under replacementPolicy Gone, returns the ended attempts that successors wait for."""
        cache = self._cache
        if cache.state.spec.replacement_policy != "Gone":
            return []
        ending = (cache.pods[name] for name, index in cache.pod_owners.items() if index not in cache.state.slots.active)
        return [view_attempt(pod, {}) for pod in ending if not pod.over and not pod.node_lost]

    async def tidy(self) -> None:
        """Frees what no attempt needs, such as a pod whose creation went unanswered and landed late."""
        cache = self._cache
        for pod in [cache.pods[name] for name in cache.pod_owners if not cache.users_of(name)]:
            if pod.deleted_at is None:
                await self._writer.delete_pod(pod)
        await self._volume_setup.tidy()
        await self._installer.tidy()

    @abstractmethod
    def note_change(self, pod: str) -> None:
        """This pod, or a trial that uses it, has changed."""

    async def answer(self, pod: PodView, poll: Poll) -> Manifest | None:
        """Returns the next order for a pod that asks for work, or None if this runtime gives none."""
        return None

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
