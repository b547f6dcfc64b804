"""A de-duplicating work queue."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Set

from rungwise.controller import telemetry

Job = Callable[[], Awaitable[float | None]]
"""Returns the seconds after which it wants to run again, if any. It handles its own errors."""


def soonest(*delays: float | None) -> float | None:
    return min((delay for delay in delays if delay is not None), default=None)


class WorkQueue:
    """Each key's job runs in a task of its own, one at a time, and once more if it was woken meanwhile."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._about_to_run: set[Hashable] = set()
        self._woken: set[Hashable] = set()
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}
        self.is_closed = False

    @property
    def busy_keys(self) -> Set[Hashable]:
        return self._running.keys()

    def wake(self, key: Hashable, job: Job, delay: float = 0) -> None:
        if self.is_closed:
            return
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if timer and delay > 0 and timer.when() <= loop.time() + delay:
            return
        if timer:
            self._timers.pop(key).cancel()
        if delay > 0:
            self._timers[key] = loop.call_later(delay, self.wake, key, job)
        elif key in self._running:
            if key not in self._about_to_run:
                self._woken.add(key)
        else:
            self._about_to_run.add(key)
            self._running[key] = loop.create_task(self._run(key, job))

    async def _run(self, key: Hashable, job: Job) -> None:
        self._about_to_run.remove(key)
        with telemetry.QUEUE_DEPTH.track_inprogress():
            try:
                delay = await job()
            finally:
                del self._running[key]
        if key in self._woken:
            self._woken.remove(key)
            self.wake(key, job)
        elif delay is not None:
            self.wake(key, job, delay)

    def close(self) -> None:
        self.is_closed = True
        for timer in self._timers.values():
            timer.cancel()
        for task in self._running.values():
            task.cancel()
