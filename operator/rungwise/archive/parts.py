"""Gathers what a log or the reports grow by, and sends it as numbered files."""

import asyncio
from collections.abc import Callable

from rungwise.archive.layout import Part


class Parts:
    def __init__(
        self, send: Callable[[Part, bytes], None], now: float, seconds: float, most_bytes: Callable[[], int]
    ) -> None:
        self._send, self._seconds, self._most_bytes = send, seconds, most_bytes
        self._series, self._number = round(now * 1000), 0
        self._gathered = bytearray()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, content: bytes) -> None:
        self._gathered += content
        if len(self._gathered) >= self._most_bytes():
            self.flush()
        elif self._gathered and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self.flush)

    def mark_gap(self) -> None:
        self.flush()
        self._number += 1

    def flush(self, is_last: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self._gathered or is_last:
            self._send(Part(self._series, self._number, is_last), bytes(self._gathered))
            self._number += 1
            self._gathered.clear()
