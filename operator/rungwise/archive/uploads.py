"""Writes to the bucket in the background. What waits is bounded, for each namespace and in all."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from weakref import WeakValueDictionary

from rungwise.archive.bucket import Bucket, BucketError

logger = logging.getLogger(__name__)
PATIENCE_SECONDS = 1800
MAX_WAITING_BYTES = 64 << 20
MAX_WAITING_BYTES_PER_NAMESPACE = 16 << 20
_GATHERING_BYTES = 16 << 20
_BYTES_PER_TASK = 4096
_AT_ONCE_PER_NAMESPACE = 8


def retry_delay(failing_for: float) -> float:
    return min(30, 1 + failing_for / 4)


class Uploads:
    def __init__(self, bucket: Bucket, clock: Callable[[], float]) -> None:
        self.bucket, self._clock = bucket, clock
        self._waiting: Counter[str] = Counter()
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[bool]] = set()
        self._logged_at = -60.0
        self.open_logs = 0
        self.failing_since: float | None = None

    @property
    def part_bytes(self) -> int:
        """How much one log may gather before it is sent."""
        return max(16 << 10, min(1 << 20, _GATHERING_BYTES // max(1, self.open_logs)))

    def start(self, work: Coroutine[None, None, bool]) -> asyncio.Task[bool]:
        """For work that goes on when its Tuning is deleted."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def send(self, namespace: str, key: str, content: bytes) -> asyncio.Task[bool] | None:
        """None if there is no room. The task says whether it arrived."""
        size = len(content) + _BYTES_PER_TASK
        is_over_its_share = self._waiting[namespace] + size > MAX_WAITING_BYTES_PER_NAMESPACE
        if is_over_its_share or self._waiting.total() + size > MAX_WAITING_BYTES:
            return None
        self._waiting[namespace] += size
        task = self.start(self._keep_trying(namespace, key, content))
        task.add_done_callback(lambda _: self._waiting.subtract({namespace: size}))
        return task

    @contextlib.asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[Bucket]:
        async with self._turns.setdefault(namespace, asyncio.Semaphore(_AT_ONCE_PER_NAMESPACE)):
            began = self._clock()
            try:
                yield self.bucket
            except BucketError as error:
                self.failing_since = self.failing_since or began
                if self._clock() >= self._logged_at + 60:
                    self._logged_at = self._clock()
                    logger.warning("The archive cannot be written", extra={"error": str(error)})
                raise
            self.failing_since = None

    async def check(self) -> None:
        """Logs a bad setting at the start. The operator goes on without the archive, and each Tuning says so."""
        with contextlib.suppress(BucketError):
            async with self.turn("") as bucket:
                bucket.open()

    async def drain(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    async def _keep_trying(self, namespace: str, key: str, content: bytes) -> bool:
        began = self._clock()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    with contextlib.suppress(BucketError):
                        async with self.turn(namespace) as bucket:
                            await bucket.put_async(key, content)
                        return True
                    await asyncio.sleep(retry_delay(self._clock() - began))
        return False
