"""One writer among the replicas.

The client library's election neither tells its holder when to stop writing nor gives the Lease up, so this is our own.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from rungwise.api.base import Manifest
from rungwise.backend import ApiError
from rungwise.kube.api import Address, Api

logger = logging.getLogger(__name__)
DURATION = 15
WRITE_WINDOW = 11
RENEW_EVERY = 2.5
POLL_EVERY = 0.5


class Lease:
    """Times are this process's own monotonic ones; the nodes' clocks need not agree."""

    def __init__(self, api: Api, namespace: str, name: str, pod_name: str, pod_ip: str) -> None:
        self._api, self._address, self._pod_name = api, Address("Lease", namespace, name), pod_name
        self._identity = f"{pod_name}_{pod_ip}"
        self._seen: Manifest | None = None
        self._changed_at = 0.0
        self._write_until = 0.0

    def is_held(self) -> bool:
        return time.monotonic() < self._write_until

    def leader_address(self) -> str | None:
        pod, _, address = self._holder().partition("_")
        return address if pod != self._pod_name and address else None

    async def acquire(self) -> None:
        last_error = None
        while True:
            try:
                if await self._try_to_hold():
                    return
            except ApiError as error:
                if error.code not in (409, last_error):
                    logger.warning("Cannot read or take the Lease", extra={"error": error.message})
                last_error = error.code
            await asyncio.sleep(POLL_EVERY)

    async def keep(self, on_trouble: Callable[[], None]) -> None:
        """Returns once this replica must no longer write."""
        pause = RENEW_EVERY
        while self.is_held():
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(max(0, self._write_until - time.monotonic())):
                    if not await self._try_to_hold():
                        self._write_until = 0
                pause = RENEW_EVERY
            except (ApiError, TimeoutError):
                on_trouble()
                pause = POLL_EVERY

    async def release(self) -> None:
        self._write_until = 0
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(3):
                self._note(await self._api.get(self._address))
                if self._seen and self._holder() == self._identity:
                    await self._api.call(
                        "PUT", self._address, self._seen | {"spec": self._seen["spec"] | {"holderIdentity": ""}}
                    )

    async def _try_to_hold(self) -> bool:
        began = time.monotonic()
        self._note(await self._api.get(self._address))
        holder = self._holder().partition("_")[0]
        # After a crash the same pod comes back, and knows that its earlier self is dead.
        if holder not in ("", self._pod_name) and began - self._changed_at < DURATION:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        old = (self._seen or {}).get("spec") or {}
        spec = old | {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if holder != self._pod_name:
            spec |= {"acquireTime": now, "leaseTransitions": old.get("leaseTransitions", -1) + 1}
        if self._seen:
            self._note(await self._api.call("PUT", self._address, self._seen | {"spec": spec}))
        else:
            fresh = {"metadata": {"name": self._address.name}, "spec": spec}
            self._note(await self._api.call("POST", self._address._replace(name=None), fresh))
        self._write_until = began + WRITE_WINDOW
        return True

    def _note(self, lease: Manifest | None) -> None:
        if (lease or {}).get("spec") != (self._seen or {}).get("spec"):
            self._changed_at = time.monotonic()
        self._seen = lease

    def _holder(self) -> str:
        return ((self._seen or {}).get("spec") or {}).get("holderIdentity") or ""
