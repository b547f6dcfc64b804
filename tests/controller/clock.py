"""An event loop whose time jumps to the next timer, so that hours pass in milliseconds and every run is the same."""

import asyncio
import selectors

EPOCH = 1_800_000_000


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def wall_time(self):
        return EPOCH + self.time()

    def run_in_executor(self, executor, function, *args):
        """In this thread, but a moment later, so that other jobs still get in between."""

        async def later():
            await asyncio.sleep(0.003)
            return function(*args)

        return self.create_task(later())
