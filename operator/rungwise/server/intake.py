"""Bounds on requests, bytes and connections, for each trial, each namespace and in all."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from aiohttp import web

from rungwise.api.report import MAX_BODY_BYTES
from rungwise.controller.rate_limits import SHORTEST_PACE, Throttled

SMALL_BODY_BYTES = 16 << 10
MAX_REQUESTS_PER_TRIAL = 64
MAX_REQUESTS_PER_NAMESPACE = 4096
MAX_REQUESTS = 16384
MAX_BYTES_PER_TRIAL = 2 * MAX_BODY_BYTES
MAX_BYTES_PER_NAMESPACE = 16 * MAX_BODY_BYTES
MAX_BYTES = 64 * MAX_BODY_BYTES
MAX_CONNECTIONS = 24576
MAX_NAMELESS_CONNECTIONS = 2048
_SWEEP_SECONDS = 0.5
_FEW_CONNECTIONS = 256


class Sender(NamedTuple):
    """From the URL, which holds UIDs that only the namespace's own users can know."""

    namespace: str
    trial: str


class Intake:
    def __init__(self) -> None:
        self._requests: Counter[Sender | str | None] = Counter()
        self._bytes: Counter[Sender | str | None] = Counter()
        self._senders: dict[object, Sender] = {}

    @contextlib.contextmanager
    def admit(self, sender: Sender, request: web.Request, holds_body: bool = True) -> Iterator[None]:
        """Before the body is read. Raises Throttled."""
        size = declared_size(request) if holds_body and is_large(request) else 0
        limits = {
            sender: (MAX_REQUESTS_PER_TRIAL, MAX_BYTES_PER_TRIAL),
            sender.namespace: (MAX_REQUESTS_PER_NAMESPACE, MAX_BYTES_PER_NAMESPACE),
            None: (MAX_REQUESTS, MAX_BYTES),
        }
        self._senders[request.protocol] = sender
        if any(self._requests[key] >= most or self._bytes[key] + size > room for key, (most, room) in limits.items()):
            raise Throttled(SHORTEST_PACE)
        for key in limits:
            self._requests[key] += 1
            self._bytes[key] += size
        try:
            yield
        finally:
            for key in limits:
                self._requests[key] -= 1
                self._bytes[key] -= size
                if not self._requests[key]:
                    del self._requests[key], self._bytes[key]

    async def limit_connections(self, server: web.Server) -> None:
        """Closes the oldest of whoever has too many. An address says nothing: a proxy or NAT may stand for everyone."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            connections = server.connections
            if max(len(connections), len(self._senders)) <= _FEW_CONNECTIONS:
                continue
            self._senders = {each: self._senders[each] for each in connections if each in self._senders}
            by_sender = defaultdict(list)
            for each in connections:
                by_sender[self._senders.get(each)].append(each)
            by_namespace: dict[str | None, list[web.RequestHandler]] = defaultdict(list)
            surplus = []
            for sender, own in by_sender.items():
                most = 2 * MAX_REQUESTS_PER_TRIAL if sender else MAX_NAMELESS_CONNECTIONS
                surplus += own[:-most]
                by_namespace[sender.namespace if sender else None] += own[-most:]
            if (excess := len(connections) - len(surplus) - MAX_CONNECTIONS) > 0:
                surplus += max(by_namespace.values(), key=len)[:excess]
            for each in surplus:
                each.force_close()


def declared_size(request: web.Request) -> int:
    """A body in chunks, or compressed, may be as large as any."""
    is_open_ended = request.content_length is None or "Content-Encoding" in request.headers
    return MAX_BODY_BYTES if request.body_exists and is_open_ended else request.content_length or 0


def is_large(request: web.Request) -> bool:
    return declared_size(request) > SMALL_BODY_BYTES
