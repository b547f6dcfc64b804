"""Keeps the controller's cache true: a full list at the start, watches, and a periodic check on the watches."""

import asyncio
import logging
import time
from collections.abc import Sequence

from rungwise.api import TUNING_LABEL
from rungwise.backend import ApiError, Kind
from rungwise.controller.cache import Known, version_of
from rungwise.controller.controller import Controller
from rungwise.kube.api import Address, Api, Query
from rungwise.kube.watches import Watches

logger = logging.getLogger(__name__)
CHECK_EVERY = 30
UNHEALTHY_AFTER = 180
_WATCH_LAG = 3
_FORBIDDEN_TRIES = 5


class Sync:
    def __init__(self, api: Api, controller: Controller, namespaces: Sequence[str]) -> None:
        self._api, self._controller, self._namespaces = api, controller, namespaces
        self._scopes: list[str | None] = []
        self._not_ours: dict[Kind, set[Known]] = {kind: set() for kind in Kind}
        self._well_at = time.monotonic()
        self._complaint = "the first list has not finished"

    def trouble(self) -> str | None:
        return self._complaint if time.monotonic() - self._well_at > UNHEALTHY_AFTER else None

    async def run(self) -> None:
        """Returns when the cache must be rebuilt from nothing."""
        while not await self._load():
            await asyncio.sleep(2)
        watches = self._watch()
        self._controller.start()
        logger.info("Serving", extra={"tunings": len(self._controller.reconcilers)})
        try:
            while True:
                await _until_dead(watches, CHECK_EVERY)
                try:
                    if self._namespaces and await self._readable_scopes() != self._scopes:
                        return
                    silent = [kind for kind in Kind if await self._is_silent(kind, watches)]
                except ApiError as error:
                    self._complain(f"cannot list: {error.message}")
                    continue
                if watches.alive and not silent:
                    self._well_at = time.monotonic()
                    continue
                self._complain(f"the watch on {', '.join(silent)} misses changes" if silent else "the watches stopped")
                watches.stop()
                watches = self._watch()
        finally:
            watches.stop()

    async def _load(self) -> bool:
        try:
            self._scopes = await self._readable_scopes()
            self._controller.sees_everything = len(self._scopes) >= len(self._namespaces)
            for kind in Kind:
                for scope in self._scopes:
                    async for page in self._api.pages(Address(kind, scope), _selector(kind)):
                        for manifest in page:
                            self._controller.observe(manifest)
        except ApiError as error:
            self._complain(f"cannot list: {error.message}")
            return False
        return True

    def _watch(self) -> Watches:
        return Watches([scope for scope in self._scopes if scope], self._controller.observe)

    def _complain(self, complaint: str) -> None:
        self._complaint = complaint
        logger.warning("The cache may be behind", extra={"cause": complaint})

    async def _readable_scopes(self) -> list[str | None]:
        """A listed namespace that has been deleted took our Role with it, and must not stop the others."""
        if not self._namespaces:
            return [None]
        readable: list[str | None] = [name for name in self._namespaces if await self._is_readable(name)]
        if not readable:
            raise ApiError(403, f"no rights in any of the namespaces {', '.join(self._namespaces)}")
        return readable

    async def _is_readable(self, namespace: str) -> bool:
        for _ in range(_FORBIDDEN_TRIES):  # An API server that has just started forbids everything for a moment.
            try:
                await self._api.call("GET", Address(Kind.TUNING, namespace), query={"limit": 1})
                return True
            except ApiError as error:
                if error.code != 403:
                    raise
            await asyncio.sleep(1)
        logger.warning("Leaving out a namespace in which the operator has no rights", extra={"namespace": namespace})
        return False

    async def _is_silent(self, kind: Kind, watches: Watches) -> bool:
        """Repairs the cache too: after a relist kopf says nothing of what vanished."""
        controller, began = self._controller, time.monotonic()
        before = {known.uid: known for known in controller.known(kind)}
        listed = await self._list(kind)
        if set(listed.values()) - self._not_ours[kind] == set(before.values()):
            return False
        await asyncio.sleep(_WATCH_LAG)
        cached = {known.uid: known for known in controller.known(kind)}
        vanished = [known for uid, known in before.items() if uid not in listed and uid in cached]
        behind = [known for uid, known in listed.items() if uid not in cached or cached[uid].version < known.version]
        repaired = set()
        for known in [*vanished, *(each for each in behind if each not in self._not_ours[kind])]:
            live = await self._api.get(Address(kind, known.namespace, known.name))
            if live and live["metadata"]["uid"] == known.uid:
                controller.observe(live)
                repaired.add(known.uid)
            elif known.uid in cached:
                controller.forget(kind, known)
        ours = {known.uid for known in controller.known(kind)}
        self._not_ours[kind] = {known for known in behind if known.uid not in ours}
        return bool(vanished or repaired & ours) and watches.last_event_at[kind] < began

    async def _list(self, kind: Kind) -> dict[str, Known]:
        listed = {}
        for scope in self._scopes:
            async for page in self._api.pages(Address(kind, scope), _selector(kind), metadata_only=True):
                for item in page:
                    metadata = item["metadata"]
                    listed[metadata["uid"]] = Known(
                        metadata["namespace"], metadata["name"], metadata["uid"], version_of(item)
                    )
        return listed


def _selector(kind: Kind) -> Query:
    return {"labelSelector": TUNING_LABEL if kind is Kind.POD else None}


async def _until_dead(watches: Watches, seconds: int) -> None:
    for _ in range(seconds):
        await asyncio.sleep(1)
        if not watches.alive:
            return
