"""Rate limits: for report writes, so that no script can fill etcd, and for Events."""

import time
from collections.abc import Callable

LONGEST_WAIT = 2.0
SHORTEST_PACE = 1.0
LONGEST_PACE = 60.0
SUMMARIES_PER_SECOND = 5


class Bucket:
    def __init__(self, rate: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.rate, self._burst, self._clock = rate, burst, clock
        self._level, self._filled_at = burst, clock()

    def wait_for(self, amount: float) -> float:
        """Seconds until `amount` would be paid for."""
        return max(0, (min(amount, self._burst) - self._level_at(self._clock())) / self.rate)

    def take(self, amount: float) -> None:
        now = self._clock()
        self._level, self._filled_at = self._level_at(now) - amount, now

    def set_rate(self, rate: float) -> None:
        self.take(0)
        self.rate = rate

    def _level_at(self, now: float) -> float:
        return min(self._burst, self._level + (now - self._filled_at) * self.rate)


class Throttled(Exception):
    def __init__(self, retry_after: float) -> None:
        super().__init__(f"Too many reports at once; send this one again in {retry_after:.1f} s, or batch them.")
        self.retry_after = retry_after


class WriteLimit:
    def __init__(
        self, writes_per_second: float, bytes_per_second: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.writes_per_second, self._bytes_per_second, self._clock = writes_per_second, bytes_per_second, clock
        self._writes = Bucket(writes_per_second, max(1, writes_per_second), clock)
        self._summaries = Bucket(SUMMARIES_PER_SECOND, 4 * SUMMARIES_PER_SECOND, clock)
        self._bytes = Bucket(bytes_per_second, bytes_per_second, clock)

    def twin(self) -> "WriteLimit":
        return WriteLimit(self.writes_per_second, self._bytes_per_second, self._clock)

    def keep_to(self, fraction: float) -> None:
        self._writes.set_rate(fraction * self.writes_per_second)
        self._bytes.set_rate(fraction * self._bytes_per_second)

    def reserve_summary(self) -> float:
        """Seconds to wait before a routine write of a Tuning's status. A namespace's Tunings take turns."""
        wait = self._summaries.wait_for(1)
        self._summaries.take(1)
        return wait

    def reserve(self, size: int, decisive: bool) -> float:
        """Seconds to wait before writing. A verdict never waits, but other reports wait for what it used."""
        wait = max(self._writes.wait_for(1), self._bytes.wait_for(size))
        if wait <= LONGEST_WAIT:
            self._writes.take(1)
            self._bytes.take(size)
        elif not decisive:
            raise Throttled(wait)
        return 0 if decisive else wait

    def pace(self, trials: int, size: int) -> float:
        """How long each of this many trials should leave between requests, with a quarter of the limit to spare."""
        each = max(1 / self._writes.rate, size / self._bytes.rate)
        return min(LONGEST_PACE, max(SHORTEST_PACE, trials * each / 0.75))
