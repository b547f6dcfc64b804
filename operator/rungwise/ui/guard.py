"""Keeps other sites, and other users of the machine, from reading or steering through the page."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass

from aiohttp import web

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


@dataclass(frozen=True)
class Guard:
    token: str | None
    """None leaves signing in to a proxy in front."""
    hosts: Collection[str] = ()
    """The names that the page is reached by, besides loopback."""

    def refusal(self, request: web.Request) -> tuple[int, str] | None:
        host = request.headers.get("Host", "").lower()
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if name not in (*_LOOPBACK, *self.hosts):  # Another site's name that was made to point here.
            return 403, "This page is not served under that host name. In a cluster, add it to the chart's ui.hosts."
        origin = request.headers.get("Origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "Requests from other sites are refused."
        # A header, since a browser would send a cookie to every other port of this machine too.
        given = request.headers.get("X-Rungwise-Token", "").encode(errors="replace")
        if self.token and request.path.startswith("/api/") and not hmac.compare_digest(given, self.token.encode()):
            return 401, "The token is missing or out of date."
        return None
