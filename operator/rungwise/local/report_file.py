"""Keeps every report in the Tuning's folder."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from rungwise.backend import Backend
from rungwise.controller.cache import Cache
from rungwise.controller.recorder import Recorder
from rungwise.controller.tenants import CpuShare


class FolderRecorder(Recorder):
    keeps_reports = True

    def __init__(
        self, file: Path, cache: Cache, backend: Backend, cpu: CpuShare, wake_status: Callable[[], None]
    ) -> None:
        super().__init__(cache, backend, cpu, wake_status)
        self._file, self._may_be_cut = file, file.exists()

    def add_reports(self, lines: bytes) -> None:
        """On a full disk the Trial cannot be written either, and then the reports come again."""
        lead, self._may_be_cut = b"\n" * self._may_be_cut, True
        with contextlib.suppress(OSError):
            with self._file.open("ab") as file:
                file.write(lead + lines)
            self._may_be_cut = False
