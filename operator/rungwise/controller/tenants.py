"""Each namespace's share of the operator: of its CPU, and of the limit on report writes."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import TypeVar

from rungwise.controller.rate_limits import LONGEST_WAIT, Bucket, Throttled, WriteLimit

_CPU_SHARE = 0.2
_ALONE_FACTOR = 3
_BUSY_SECONDS = 10
"""A namespace stays busy this long, or its neighbours would take the CPU back between two of its trials."""
_REBALANCE_SECONDS = 1
_WRITES_PER_TRIAL = 4  # A second: room for verdicts and checkpoints, beside one routine report.
T = TypeVar("T")


class CpuShare:
    """Work is paid for afterwards, by waiting before the next piece."""

    def __init__(self, burst_seconds: float, price: Callable[[], float]) -> None:
        self._bucket, self._price = Bucket(_CPU_SHARE, burst_seconds), price
        self._lock = asyncio.Lock()

    @property
    def debt(self) -> float:
        return self._bucket.wait_for(0)

    def charge(self, seconds: float) -> None:
        self._bucket.take(seconds * self._price())

    @contextlib.contextmanager
    def metered(self) -> Iterator[None]:
        """For a block with no await."""
        began = time.thread_time()
        try:
            yield
        finally:
            self.charge(time.thread_time() - began)

    def refuse_if_far_behind(self) -> None:
        if (debt := self.debt) > LONGEST_WAIT:
            raise Throttled(debt)

    async def wait(self) -> None:
        while (debt := self.debt) > 0:
            await asyncio.sleep(debt)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            await self.wait()
            yield

    async def in_thread(self, work: Callable[[], T]) -> T:
        used = 0.0

        def timed() -> T:
            nonlocal used
            began = time.thread_time()
            try:
                return work()
            finally:
                used = time.thread_time() - began

        async with self.turn():
            try:
                return await asyncio.to_thread(timed)
            finally:
                self.charge(used)


class Tenant:
    """A share for each kind of work, so that a flood of one kind holds up no verdict, in its own namespace either."""

    def __init__(self, write_limit: WriteLimit, price: Callable[[], float]) -> None:
        self.write_limit = write_limit
        self.running = 0
        self.small_requests, self.large_requests = CpuShare(0.5, price), CpuShare(0.25, price)
        self.logs, self.sampling = CpuShare(0.25, price), CpuShare(2, price)

    @property
    def is_in_debt(self) -> bool:
        return any(each.debt for each in (self.small_requests, self.large_requests, self.logs, self.sampling))

    def requests(self, large: bool) -> CpuShare:
        return self.large_requests if large else self.small_requests


class Tenants:
    def __init__(
        self,
        write_limit: WriteLimit,
        count_running: Callable[[], Mapping[str, int]],
        shares_cpu: bool,
        clock: Callable[[], float],
    ) -> None:
        """`count_running` gives the running trials of each namespace that has a Tuning awake."""
        self._write_limit, self._count_running, self._shares_cpu, self._clock = (
            write_limit,
            count_running,
            shares_cpu,
            clock,
        )
        self._tenants: dict[str, Tenant] = {}
        self._ran_at: dict[str, float] = {}
        self._in_debt = 0
        self._balanced_at = -math.inf

    def __getitem__(self, namespace: str) -> Tenant:
        if namespace not in self._tenants:
            self._tenants[namespace] = Tenant(self._write_limit.twin(), lambda: self._price(namespace))
        return self._tenants[namespace]

    def rebalance(self) -> None:
        if self._clock() < self._balanced_at + _REBALANCE_SECONDS:
            return
        self._balanced_at, running = self._clock(), self._count_running()
        self._tenants = {namespace: self[namespace] for namespace in running}
        now, busy = self._balanced_at, [namespace for namespace, count in running.items() if count]
        self._ran_at = {name: at for name, at in self._ran_at.items() if now < at + _BUSY_SECONDS} | dict.fromkeys(
            busy, now
        )
        self._in_debt = sum(tenant.is_in_debt for tenant in self._tenants.values())
        wanted = {namespace: _WRITES_PER_TRIAL * running[namespace] for namespace in busy}
        parts = fair_parts(wanted, self._write_limit.writes_per_second)
        for namespace, tenant in self._tenants.items():
            tenant.running = running[namespace]
            tenant.write_limit.keep_to(parts.get(namespace, 1 / (len(parts) + 1)))

    def _price(self, namespace: str) -> float:
        """Of a second of CPU. All who are over their share divide one share between them."""
        self.rebalance()
        if not self._shares_cpu:
            return 0
        return max(1, self._in_debt) if self._ran_at.keys() - {namespace} else max(1, self._in_debt) / _ALONE_FACTOR


def fair_parts(wanted: Mapping[str, float], capacity: float) -> dict[str, float]:
    """Max-min fairness, as fractions that add up to 1: the modest get all they want, and the rest the same each."""
    granted = {}
    for place, name in enumerate(sorted(wanted, key=wanted.__getitem__)):
        granted[name] = min(wanted[name], capacity / (len(wanted) - place))
        capacity -= granted[name]
    total = sum(granted.values())
    return {name: amount / total for name, amount in granted.items()}
