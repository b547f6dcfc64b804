"""What the controller tells whoever keeps more of a Tuning than its objects hold. This one keeps nothing."""

from collections.abc import Callable

from rungwise.api.trial import Trial
from rungwise.api.tuning import ArchiveStatus
from rungwise.backend import Backend
from rungwise.controller.cache import Cache
from rungwise.controller.tenants import CpuShare
from rungwise.pods.status import PodView


class Recorder:
    keeps_reports = False

    def __init__(self, cache: Cache, backend: Backend, cpu: CpuShare, wake_status: Callable[[], None]) -> None:
        self._cache, self._backend, self._cpu, self._wake_status = cache, backend, cpu, wake_status

    def add_reports(self, lines: bytes) -> None: ...

    def tuning_changed(self) -> None: ...

    def trial_changed(self, trial: Trial, is_deleted: bool) -> None:
        """Not called for a report that only made progress."""

    def pod_changed(self, pod: PodView) -> None: ...

    async def before_deleting(self, pod: PodView) -> None: ...

    def close(self, is_deleted: bool) -> None: ...

    @property
    def trouble(self) -> str | None:
        return None

    def status(self) -> ArchiveStatus | None:
        """An archive that has been turned off still holds what it was given."""
        stored = self._cache.state.stored.archive
        return stored and ArchiveStatus(url=stored.url, gap=stored.gap or stored.pending)


NewRecorder = Callable[[Cache, Backend, CpuShare, Callable[[], None]], Recorder]
