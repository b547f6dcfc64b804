"""What the controller needs from the place where objects are stored and pods run."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from enum import StrEnum
from typing import Literal, Protocol

from rungwise.api.base import Manifest, Metadata

LogStream = AbstractAsyncContextManager[AsyncIterator[list[tuple[str, str]]]]
"""Batches of (RFC 3339 time of fixed width, line) until the container ends."""

LOG_END_BYTES = 256 * 1024


class Kind(StrEnum):
    """In the order of ownership, which is the order in which to list them."""

    TUNING = "Tuning"
    TRIAL = "TuningTrial"
    POD = "Pod"


class ApiError(Exception):
    """`code` is the HTTP status, or 0 if no answer came, in which case a write may or may not have happened."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @property
    def transient(self) -> bool:
        return self.code in (0, 401, 429, 503, 504)


class Backend(Protocol):
    """Objects are Kubernetes manifests, with a uid and a resourceVersion that counts up. Failures are ApiErrors."""

    async def create(self, manifest: Manifest, dry_run: bool = False) -> Manifest:
        """A Trial, a pod, a Service or an Event. 409 if the name is taken."""

    async def read(self, kind: Kind | Literal["Service"], namespace: str, name: str) -> Manifest | None:
        """From the store itself, never from a cache."""

    def objects_of(self, kind: Kind, namespace: str, tuning: str) -> AsyncIterator[list[Manifest]]:
        """In pages, the Trials or pods that are labelled with this Tuning's name, whoever owns them."""

    async def patch_metadata(self, kind: Kind, metadata: Metadata, changes: Manifest) -> Manifest:
        """Sets a Trial's owners or adds to a Tuning's annotations. 409 if its resourceVersion has moved on."""

    async def write_status(self, manifest: Manifest, urgent: bool = False) -> Manifest:
        """Takes kind, metadata and status; returns the whole object. 409 if its resourceVersion has moved on."""

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str) -> None:
        """Gracefully. Does nothing if the object is gone or has another uid."""

    async def read_log(self, namespace: str, pod: str, container: str, last_lines: int) -> str:
        """Returns the end of the log: that many lines or more, unless they are longer than LOG_END_BYTES."""

    def follow_log(
        self, namespace: str, pod: str, container: str, since: str | None = None, last_lines: int | None = None
    ) -> LogStream:
        """May start before `since`."""

    async def pod_warnings(self, namespace: str) -> dict[str, str]:
        """By pod UID, why a node cannot start a pod, where only an Event says so."""
