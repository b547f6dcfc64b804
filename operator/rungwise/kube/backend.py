"""The controller's Backend on a real cluster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Literal

import aiohttp

from rungwise.api import TUNING_LABEL
from rungwise.api.base import Manifest, Metadata
from rungwise.backend import LOG_END_BYTES, ApiError, Kind
from rungwise.kube.api import REQUEST_TIMEOUT, Address, Api, Query
from rungwise.kube.slots import Lane, Slots
from rungwise.lifecycle.names import label_value

_SLOW_PAGE_SECONDS = 1.5
_READS_AT_ONCE = 8
_KEPT_BYTES = 64 * 1024
_MAX_LOG_BYTES = 64 << 20
_START_TROUBLES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
# A stream that has silently died is opened again, from its cursor.
_FOLLOW_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=REQUEST_TIMEOUT, sock_read=120)
_CHATTY_BYTES, _STUCK_SECONDS = 1 << 20, 2

_Lines = list[tuple[str, str]]


class KubeBackend:
    def __init__(self, api: Api, may_write: Callable[[], bool]) -> None:
        self._api, self._may_write = api, may_write
        self._slots = Slots()

    async def create(self, manifest: Manifest, dry_run: bool = False) -> Manifest:
        address = Address(manifest["kind"], manifest["metadata"]["namespace"])
        query = {
            "fieldValidation": "Strict" if manifest["kind"] == Kind.POD else None,
            "dryRun": "All" if dry_run else None,
        }
        return await self._write(Lane.CREATE, "POST", address, manifest, query)

    async def read(self, kind: Kind | Literal["Service"], namespace: str, name: str) -> Manifest | None:
        async with self._slots(namespace, Lane.ROUTINE):
            return await self._api.get(Address(kind, namespace, name))

    async def objects_of(self, kind: Kind, namespace: str, tuning: str) -> AsyncIterator[list[Manifest]]:
        address, query = Address(kind, namespace), {"labelSelector": f"{TUNING_LABEL}={label_value(tuning)}"}
        async with self._slots(namespace, Lane.LIST):
            pages, seen = self._api.pages(address, query), set[str]()
            with contextlib.suppress(TimeoutError):
                while (page := await asyncio.wait_for(anext(pages, None), _SLOW_PAGE_SECONDS)) is not None:
                    seen.update(item["metadata"]["name"] for item in page)
                    yield page
                return
            # Before Kubernetes 1.31, or on an old etcd, an up-to-date list decodes all objects of the namespace.
            names = sorted(
                {item["metadata"]["name"] for item in await self._api.cached_metadata(address, query)} - seen
            )
            for at in range(0, len(names), _READS_AT_ONCE):
                reads = (self._api.get(address._replace(name=name)) for name in names[at : at + _READS_AT_ONCE])
                yield [each for each in await asyncio.gather(*reads) if each]

    async def patch_metadata(self, kind: Kind, metadata: Metadata, changes: Manifest) -> Manifest:
        patch = {"metadata": {"resourceVersion": metadata.resource_version, **changes}}
        return await self._write(Lane.ROUTINE, "PATCH", Address(kind, metadata.namespace, metadata.name), patch)

    async def write_status(self, manifest: Manifest, urgent: bool = False) -> Manifest:
        metadata = manifest["metadata"]
        address = Address(manifest["kind"], metadata["namespace"], metadata["name"], "status")
        return await self._write(Lane.URGENT if urgent else Lane.ROUTINE, "PUT", address, manifest)

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str) -> None:
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._write(Lane.URGENT, "DELETE", Address(kind, namespace, name), options)
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def read_log(self, namespace: str, pod: str, container: str, last_lines: int) -> str:
        query: Query = {"container": container, "tailLines": last_lines, "limitBytes": _MAX_LOG_BYTES}
        end = b""
        async with self._api.stream("GET", Address(Kind.POD, namespace, pod, "log"), query=query) as response:
            async for chunk in response.content.iter_any():
                end = (end + chunk)[-LOG_END_BYTES:]
        return end.decode(errors="replace")

    @contextlib.asynccontextmanager
    async def follow_log(
        self, namespace: str, pod: str, container: str, since: str | None = None, last_lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[_Lines]]:
        query: Query = {
            "container": container,
            "follow": "true",
            "timestamps": "true",
            "sinceTime": since,
            "tailLines": last_lines,
        }
        address = Address(Kind.POD, namespace, pod, "log")
        async with self._api.stream("GET", address, query=query, timeout=_FOLLOW_TIMEOUT) as response:
            yield _until_stuck(_timed_lines(response.content.iter_any()), since or "")

    async def pod_warnings(self, namespace: str) -> dict[str, str]:
        troubles = [
            (event.get("lastTimestamp") or "", uid, event.get("message", ""))
            async for uid, event in self._pod_events(namespace, "type=Warning,reason!=FailedScheduling")
            if event.get("reason") in _START_TROUBLES
        ]
        warnings = {uid: message for _, uid, message in sorted(troubles)}  # A lasting cause is repeated, and so latest.
        if warnings:
            # A pull begins once volumes and network are up, but the pod's own condition says so only after it.
            async for uid, _ in self._pod_events(namespace, "reason=Pulling"):
                warnings.pop(uid, None)
        return warnings

    async def _pod_events(self, namespace: str, selector: str) -> AsyncIterator[tuple[str, Manifest]]:
        query = {"fieldSelector": f"involvedObject.kind=Pod,{selector}"}
        async for page in self._api.pages(Address("Event", namespace), query):
            for event in page:
                yield event["involvedObject"].get("uid", ""), event

    async def _write(
        self, lane: Lane, method: str, address: Address, body: Manifest, query: Query | None = None
    ) -> Manifest:
        async with self._slots(address.namespace or "", lane):
            if not self._may_write():
                raise ApiError(503, "this replica's Lease is about to run out")
            return await self._api.call(method, address, body, query)


async def _until_stuck(batches: AsyncIterator[_Lines], since: str) -> AsyncIterator[_Lines]:
    """Ends when a chatty log falls silent, so that it is opened again.

    A kubelet that is still behind at the first rotation waits at the end of the old file, and then skips the next one.
    """
    new_bytes = 0
    with contextlib.suppress(TimeoutError, StopAsyncIteration):
        while True:
            async with asyncio.timeout(_STUCK_SECONDS if new_bytes > _CHATTY_BYTES else None):
                batch = await anext(batches)
            if batch[-1][0] > since:
                new_bytes += sum(len(moment) + len(line) for moment, line in batch)
            yield batch


async def _timed_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[_Lines]:
    """Of an endless line, such as a progress bar's, the time and the end are kept."""
    unfinished = b""
    try:
        async for chunk in chunks:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) > 2 * _KEPT_BYTES:
                unfinished = unfinished[: unfinished.find(b" ") + 1] + unfinished[-_KEPT_BYTES:]
            if lines:
                yield [_split_time(line) for line in lines]
    except aiohttp.SocketTimeoutError:  # A quiet log is no fault. Opening it again shows whether the server is there.
        return
    if unfinished:
        yield [_split_time(unfinished)]


def _split_time(line: bytes) -> tuple[str, str]:
    moment, _, text = line.decode(errors="replace").partition(" ")
    return moment, text
