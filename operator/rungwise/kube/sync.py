"""Keeps the controller's cache true: a list of the Tunings at the start, watches, and a periodic check on those."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence

from rungwise.api import TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.backend import ApiError, Kind
from rungwise.controller.cache import Known, version_of
from rungwise.controller.controller import Controller
from rungwise.kube.api import Address, Api, Query
from rungwise.kube.child_watch import ChildWatch
from rungwise.kube.tuning_watch import TuningWatch
from rungwise.lifecycle.names import label_value

logger = logging.getLogger(__name__)
CHECK_EVERY = 30
UNHEALTHY_AFTER = 180
_WATCH_LAG = 3
_FORBIDDEN_TRIES = 5
_NAMES_PER_LIST = 50
_SCAN_PAUSE = 0.1


class Sync:
    def __init__(self, api: Api, controller: Controller, namespaces: Sequence[str]) -> None:
        self._api, self._controller, self._namespaces = api, controller, namespaces
        self._scopes: list[str | None] = []
        self._children: list[ChildWatch] = []
        self._scan: asyncio.Task[None] | None = None
        self._not_ours: dict[Kind, set[Known]] = {kind: set() for kind in Kind}
        self._well_at = time.monotonic()
        self._complaint = "the first list has not finished"

    def trouble(self) -> str | None:
        return self._complaint if time.monotonic() - self._well_at > UNHEALTHY_AFTER else None

    async def run(self) -> None:
        """Returns when the cache must be rebuilt from nothing."""
        try:
            while not await self._load():
                await asyncio.sleep(2)
            self._controller.start()
            logger.info("Serving", extra={"tunings": len(list(self._controller.known(Kind.TUNING)))})
            self._start_scan()
            await self._keep_watching()
        finally:
            self._stop_children()
            if self._scan:
                self._scan.cancel()

    async def _keep_watching(self) -> None:
        tunings = self._watch_tunings()
        try:
            while True:
                had_gap = await self._until_due(tunings)
                try:
                    if self._namespaces and await self._readable_scopes() != self._scopes:
                        return
                    silent = [kind for kind in Kind if await self._is_silent(kind, tunings)]
                except ApiError as error:
                    self._complain(error.message)
                    continue
                if tunings.alive and (had_gap or not silent):
                    self._well_at = time.monotonic()
                    continue
                self._complain(f"the watch on {', '.join(silent)} misses changes" if silent else "a watch stopped")
                tunings.stop()
                tunings = self._watch_tunings()
                for watch in self._children:
                    watch.reconnect()
        finally:
            tunings.stop()

    async def _until_due(self, tunings: TuningWatch) -> bool:
        """Returns whether a watch has had a gap."""
        for _ in range(CHECK_EVERY):
            await asyncio.sleep(1)
            if any(watch.had_gap for watch in self._children):
                for watch in self._children:
                    watch.had_gap = False
                self._start_scan()
                return True
            if not tunings.alive:
                break
        return False

    async def _load(self) -> bool:
        """Each Tuning then lists its own Trials and pods. Their watches are open by then, so nothing falls between."""
        observe = self._controller.observe
        self._stop_children()
        try:
            self._scopes = await self._readable_scopes()
            self._controller.sees_everything = len(self._scopes) >= len(self._namespaces)
            self._children = [
                ChildWatch(self._api, Address(kind, scope), {"labelSelector": TUNING_LABEL}, observe)
                for kind in (Kind.TRIAL, Kind.POD)
                for scope in self._scopes
            ]
            for watch in self._children:
                await watch.open()
            for scope in self._scopes:
                async for page in self._api.pages(Address(Kind.TUNING, scope), {}):
                    for manifest in page:
                        observe(manifest)
        except ApiError as error:
            self._complain(error.message)
            return False
        return True

    def _stop_children(self) -> None:
        for watch in self._children:
            watch.stop()

    def _watch_tunings(self) -> TuningWatch:
        return TuningWatch([scope for scope in self._scopes if scope], self._controller.observe)

    def _start_scan(self) -> None:
        if self._scan:
            self._scan.cancel()
        self._scan = asyncio.create_task(self._scan_unloaded())

    async def _scan_unloaded(self) -> None:
        """Looks, at leisure, for a finished Tuning's Trial that was retried or restored while no watch saw it."""
        left = {known.namespace for known in self._controller.unloaded()}
        while left:
            for namespace in sorted(left):
                try:
                    await self._scan_namespace(namespace)
                    left.remove(namespace)
                except ApiError as error:
                    logger.warning("A retry may go unseen", extra={"cause": error.message})
            await asyncio.sleep(CHECK_EVERY if left else 0)

    async def _scan_namespace(self, namespace: str) -> None:
        address = Address(Kind.TRIAL, namespace)
        async for page in self._api.pages(address, {"labelSelector": TUNING_LABEL}, metadata_only=True):
            for metadata in (item["metadata"] for item in page):
                was_touched = metadata["generation"] > 1 or not metadata.get("ownerReferences")
                matters = was_touched and self._controller.is_unloaded(namespace, metadata["labels"][TUNING_LABEL])
                if matters and (live := await self._api.get(address._replace(name=metadata["name"]))):
                    self._controller.observe(live)
            await asyncio.sleep(_SCAN_PAUSE)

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

    async def _is_silent(self, kind: Kind, tunings: TuningWatch) -> bool:
        """Repairs the cache too: nothing else tells what changed during a gap, or vanished before kopf listed again."""
        controller, began = self._controller, time.monotonic()
        before = {known.uid: known for known in controller.known(kind)}
        listed, unread = await self._list(kind)
        before = {uid: known for uid, known in before.items() if known.namespace not in unread}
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
        watches = [tunings] if kind is Kind.TUNING else [each for each in self._children if each.address.kind == kind]
        return bool(vanished or repaired & ours) and all(each.last_event_at < began for each in watches)

    async def _list(self, kind: Kind) -> tuple[dict[str, Known], set[str | None]]:
        """Also the namespaces that could not be read, which must not stop the check on the others."""
        listed, unread = {}, set()
        for scope, query in self._lists(kind):
            try:
                for item in await self._metadata(Address(kind, scope), query):
                    about = item["metadata"]
                    listed[about["uid"]] = Known(about["namespace"], about["name"], about["uid"], version_of(item))
            except ApiError as error:
                if kind is Kind.TUNING:
                    raise
                logger.warning("The cache may be behind", extra={"cause": error.message})
                unread.add(scope)
        return listed, unread

    async def _metadata(self, address: Address, query: Query) -> list[Manifest]:
        if query:  # It may lag, but whatever differs from our cache is read again before that counts.
            return await self._api.cached_metadata(address, query)
        return [item async for page in self._api.pages(address, query, metadata_only=True) for item in page]

    def _lists(self, kind: Kind) -> list[tuple[str | None, Query]]:
        """Of Trials and pods, only those of Tunings that are awake."""
        if kind is Kind.TUNING:
            return [(scope, {}) for scope in self._scopes]
        awake = defaultdict(list)
        for reconciler in self._controller.loaded():
            awake[reconciler.cache.namespace].append(label_value(reconciler.cache.name))
        return [
            (namespace, {"labelSelector": f"{TUNING_LABEL} in ({','.join(names[at : at + _NAMES_PER_LIST])})"})
            for namespace, names in awake.items()
            for at in range(0, len(names), _NAMES_PER_LIST)
        ]
