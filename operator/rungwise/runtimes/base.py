"""The one interface through which attempts are placed, launched, watched and stopped."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager
from typing import Protocol

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.backend import Backend, Kind, LogStream
from rungwise.lifecycle.attempt import AttemptView, Blocker, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.pods.build import Site
from rungwise.pods.status import PodView
from rungwise.runtimes.poll import Poll


class PodCache(Protocol):
    """What a runtime may read of the controller's cache."""

    namespace: str
    state: TuningState
    site: Site
    clock: Callable[[], float]
    pods: dict[str, PodView]
    pod_owners: dict[str, int]

    def pod_of(self, trial: Trial) -> PodView | None: ...
    def pods_of(self, trial: Trial) -> list[PodView | None]: ...
    def users_of(self, pod: str) -> Set[int]: ...


class PodWriter(Protocol):
    backend: Backend

    async def refresh(self, kind: Kind, name: str) -> None: ...
    async def create_pod(self, manifest: Manifest) -> Blocker | None: ...
    async def delete_pod(self, pod: PodView) -> None: ...


class Waker(Protocol):
    def wake_trial(self, index: int) -> None: ...
    def wake_plan(self) -> None: ...


class Runtime(ABC):
    """A method that takes a trial is about its latest attempt. A runtime holds nothing that must survive a restart."""

    shares_logs = False
    """Whether a pod's log goes on with other trials once an attempt has ended."""

    def __init__(self, cache: PodCache, writer: PodWriter, waker: Waker) -> None:
        self._cache, self._writer, self._waker = cache, writer, waker

    # From the spec alone.

    @staticmethod
    @abstractmethod
    def serves(spec: TuningSpec) -> bool: ...

    @staticmethod
    @abstractmethod
    def check(spec: TuningSpec) -> None:
        """Raises SpecError for a spec that cannot run this way."""

    @staticmethod
    @abstractmethod
    def manifest(state: TuningState, trial: Trial, site: Site) -> Manifest:
        """The pod that launching the attempt creates."""

    @staticmethod
    @abstractmethod
    def adapt_to_local(spec: Manifest, earlier: TuningSpec | None) -> list[str]:
        """Change the spec so that it runs without a cluster, and say what differs. `earlier` has results."""

    # One attempt, from its start to its end.

    @abstractmethod
    def claim(self, trial: Trial) -> AbstractContextManager[Placement | None]:
        """A place for the next attempt, held while that is stored. None if the trial should wait to be woken."""

    @abstractmethod
    async def launch(self, trial: Trial) -> Blocker | None:
        """Returns what refused it, if anything did."""

    @abstractmethod
    async def refresh(self, trial: Trial) -> None:
        """Read what the cache cannot be trusted with, or does not hold."""

    @abstractmethod
    def refresh_after(self, trial: Trial) -> float | None:
        """Seconds until that is worth doing again, if no event would tell."""

    @abstractmethod
    def view(self, trial: Trial, log: str | None = None) -> AttemptView | None:
        """None if there is nothing of the attempt, yet or any more."""

    @abstractmethod
    async def read_log(self, trial: Trial) -> str: ...

    @abstractmethod
    def follow_log(self, trial: Trial, since: str | None) -> LogStream: ...

    @abstractmethod
    async def stop(self, trial: Trial) -> None: ...

    @abstractmethod
    async def stop_and_read_log(self, trial: Trial) -> str | None:
        """The log up to the process's end, which for a hung Python trial holds its thread stacks."""

    @abstractmethod
    def may_write_files(self, trial: Trial) -> bool: ...

    # All attempts together.

    @abstractmethod
    def leftovers(self) -> Iterator[tuple[Trial, AttemptView]]:
        """What has not been asked to stop, with each trial that it ran last."""

    @abstractmethod
    def slot_holders(self) -> list[AttemptView]:
        """Under replacementPolicy Gone, the ended attempts that successors wait for."""

    @abstractmethod
    async def tidy(self) -> None:
        """Free what no attempt needs. Call it when there is nothing more to start."""

    @abstractmethod
    def note_change(self, pod: str) -> None:
        """This pod, or a trial that uses it, has changed."""

    @abstractmethod
    async def answer(self, pod: PodView, poll: Poll) -> Manifest | None:
        """The next order for a pod that asks for work. None if this runtime gives none."""
