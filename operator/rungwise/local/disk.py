"""Waits out a full disk, so that no trial fails for it."""

import asyncio
import errno
import math
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

_ROOM = 1 << 20
_NEARLY_FULL = 64 << 20
_POLL_SECONDS = 0.5
_FULL = (errno.ENOSPC, errno.EDQUOT)
T = TypeVar("T")


def is_full_disk(error: OSError) -> bool:
    return error.errno in _FULL


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._needed: int | None = None
        self._freed_at = -math.inf

    @property
    def is_full(self) -> bool:
        """From a failed write until more is free than was then."""
        if self._needed is not None and self._free() >= self._needed:
            self._needed, self._freed_at = None, time.monotonic()
        return self._needed is not None

    def note_full(self) -> None:
        if self._needed is None:
            free = self._free()
            # Under a quota the disk shows room all along, and only trying again can tell.
            self._needed = free + _ROOM if free < _NEARLY_FULL else 0

    def note_output(self, output: bytes, since: float) -> bool:
        """Whether a script that has run since then complains of no room, and means this disk."""
        if os.strerror(errno.ENOSPC).encode() not in output:
            return False
        if self.is_full or self._freed_at > since:  # Its words may have waited for the very room that has come.
            return True
        if is_ours := self._free() < _NEARLY_FULL:
            self.note_full()
        return is_ours

    def note_crash(self) -> bool:
        """Whether there is no room now. `torch.save`, for one, fails without saying why."""
        if self._free() < _ROOM:
            self.note_full()
        return self.is_full

    async def when_there_is_room(self, write: Callable[[], T], give_up: Callable[[], bool]) -> T | None:
        while True:
            try:
                if not self.is_full:
                    return write()
            except OSError as error:
                if not is_full_disk(error):
                    raise
                self.note_full()
            if give_up():
                return None
            await asyncio.sleep(_POLL_SECONDS)

    def _free(self) -> int:
        return shutil.disk_usage(self._path).free
