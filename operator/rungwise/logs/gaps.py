"""Finds where the rotation of a container's log has taken lines away."""

import re
from datetime import datetime

_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)")
# The kubelet's defaults: it looks every 10 s, rotates a log of 10 MiB, and serves only the newest file.
_ROTATION_BYTES = 10 << 20
_GAP_SECONDS = 5
_RATE_SAMPLE_BYTES = 1 << 20


class GapFinder:
    """Nothing marks a rotated file that was skipped. It shows as a pause that we did not witness, in a chatty log."""

    def __init__(self, start: float, now: float) -> None:
        self._last_line_at, self._lag = start, now - start
        self._pause, self._pause_ended_at, self._bytes_since = 0.0, 0.0, 0
        self._bytes_in_all = 0

    def add(self, line_at: float, size: int, now: float) -> float | None:
        """The length of a gap, once the lines after it show that it would have filled a file."""
        pause, self._last_line_at = line_at - self._last_line_at, line_at
        lag_before, self._lag = self._lag, now - line_at
        if pause >= _GAP_SECONDS:
            # A reader that is behind skips to the newest file, whose lines are fresh.
            was_live = max(lag_before, self._lag) < _GAP_SECONDS
            self._pause, self._pause_ended_at, self._bytes_since = 0 if was_live else pause, line_at, 0
        self._bytes_since += size
        self._bytes_in_all += size
        if not self._pause or self._bytes_since < _RATE_SAMPLE_BYTES:
            return None
        pause, self._pause = self._pause, 0
        rate = self._bytes_since / max(line_at - self._pause_ended_at, 0.01)
        return pause if rate * pause >= _ROTATION_BYTES / 2 else None

    def finish(self) -> float | None:
        """A pause after which too little came to measure a rate counts, if the log was long enough to be rotated."""
        return self._pause if self._pause and self._bytes_in_all >= _ROTATION_BYTES / 2 else None


def seconds_of(moment: str) -> float | None:
    """None for a local log, which has no times and is never rotated."""
    return datetime.fromisoformat(moment).timestamp() if _TIME.fullmatch(moment) else None
