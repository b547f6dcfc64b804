"""The local runner's clock, which notices when the runner has not run: it was killed, or the machine slept."""

import contextlib
import os
import time
from collections.abc import Callable

from rungwise.local.folder import Folder

_GAP_SECONDS = 3
_BEAT_SECONDS = 1


class Pulse:
    """The time of the folder's lock file is the runner's last sign of life."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._read_at = self._stored_at = self._beat_at = time.time()
        self._note_downtime: Callable[[float, float], None] = lambda since, until: None

    def start(self, note_downtime: Callable[[float, float], None]) -> None:
        self._note_downtime = note_downtime
        self._read_at = self._stored_at = self._beat_at = time.time()
        if "activeSince" in (self._folder.tuning() or {}).get("status", {}):  # The last run did not end in good order.
            note_downtime(min(self._folder.last_sign_of_life(), self._read_at), self._read_at)

    def now(self) -> float:
        """A gap is noted by whoever first asks for the time after it, so that no decision is made without it."""
        before, self._read_at = self._read_at, time.time()
        if self._read_at - before > _GAP_SECONDS:
            self._note_downtime(before, self._read_at)
        return self._read_at

    def beat(self, can_run: bool) -> None:
        before, self._beat_at = self._beat_at, self.now()
        if not can_run:
            self._note_downtime(before, self._beat_at)
        elif self._beat_at >= self._stored_at + _BEAT_SECONDS:
            self._stored_at = self._beat_at
            with contextlib.suppress(OSError):
                os.utime(self._folder.lock_file)
