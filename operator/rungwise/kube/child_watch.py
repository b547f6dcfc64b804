"""Watches Trials or pods from now on. kopf would first hold every one of them in memory, finished Tunings' too."""

import asyncio
import json
import logging
import time
from collections.abc import Callable

import aiohttp

from rungwise.api.base import Manifest
from rungwise.backend import ApiError
from rungwise.kube.api import REQUEST_TIMEOUT, Address, Api, Query

logger = logging.getLogger(__name__)
_SERVER_SECONDS = 300
_TIMEOUT = aiohttp.ClientTimeout(total=_SERVER_SECONDS + 30, sock_connect=REQUEST_TIMEOUT)
_GONE = 410
_PAUSE_SECONDS = 0.5


class ChildWatch:
    def __init__(self, api: Api, address: Address, selector: Query, observe: Callable[[Manifest, bool], None]) -> None:
        self._api, self.address, self._selector, self._observe = api, address, selector, observe
        self._version: str | None = None
        self._task: asyncio.Task[None] | None = None
        self.last_event_at = 0.0
        self.had_gap = False
        """Set when changes may have been missed. Whoever makes up for that clears it."""

    async def open(self) -> None:
        self._version = await self._api.present_version(self.address)
        self.reconnect()

    def reconnect(self) -> None:
        self.stop()
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        while True:
            try:
                if self._version is None:
                    self._version, self.had_gap = await self._api.present_version(self.address), True
                await self._follow()
            except ApiError as error:
                logger.debug("A watch broke off", extra={"kind": self.address.kind, "error": error.message})
                if error.code == _GONE:
                    self._version = None
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _follow(self) -> None:
        options: Query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _SERVER_SECONDS}
        query, unfinished = {**self._selector, **options, "resourceVersion": self._version}, b""
        async with self._api.stream("GET", self.address, query=query, timeout=_TIMEOUT) as response:
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    self._take(json.loads(line))
                await asyncio.sleep(0)  # With more waiting in the buffer, the loop above would not yield.

    def _take(self, event: Manifest) -> None:
        found = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(found.get("code", _GONE), found.get("message", ""))
        self._version = found["metadata"]["resourceVersion"]
        if event["type"] != "BOOKMARK":
            self.last_event_at = time.monotonic()
            self._observe(found | {"kind": self.address.kind}, event["type"] == "DELETED")
