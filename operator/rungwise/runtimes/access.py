"""What a runtime may use of the controller."""

from collections.abc import Callable, Set
from typing import Protocol

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.backend import Backend, Kind
from rungwise.lifecycle.attempt import Blocker
from rungwise.lifecycle.state import TuningState
from rungwise.pods.build import Site
from rungwise.pods.status import PodView


class PodCache(Protocol):
    namespace: str
    state: TuningState
    site: Site
    clock: Callable[[], float]
    pods: dict[str, PodView]
    pod_owners: dict[str, int]

    def pod_of(self, trial: Trial) -> PodView | None: ...
    def pods_of(self, trial: Trial) -> list[PodView | None]: ...
    def users_of(self, pod: str) -> Set[int]: ...
    def past_users(self, pod: str) -> int: ...


class PodWriter(Protocol):
    backend: Backend

    async def refresh(self, kind: Kind, name: str) -> None: ...
    async def create_pod(self, manifest: Manifest) -> Blocker | None: ...
    async def delete_pod(self, pod: PodView) -> None: ...


class Waker(Protocol):
    def wake_trial(self, index: int) -> None: ...
    def wake_plan(self) -> None: ...
