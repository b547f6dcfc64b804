"""/metrics, /healthz and /readyz."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from rungwise.backend import ApiError

_HINT = b"# The series of Tunings need a bearer token that may get the URL /metrics.\n"


def probe_app(
    find_trouble: Callable[[], str | None],
    is_ready: Callable[[], bool],
    tunings: Collector,
    may_scrape: Callable[[str], Awaitable[bool]] | None,
) -> web.Application:
    """The operator's own series are open to all. Without `may_scrape`, so are those of `tunings`."""

    async def metrics(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").partition(" ")[2].strip()
        try:
            if token and may_scrape and not await may_scrape(token):
                return web.Response(status=403, text="This token is not valid, or may not get the URL /metrics.")
        except ApiError as error:
            return web.Response(status=503, text=f"Cannot check the token: {error.message}")
        body = generate_latest() + (generate_latest(tunings) if token or not may_scrape else _HINT)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(_: web.Request) -> web.Response:
        trouble = find_trouble()
        return web.Response(status=500 if trouble else 200, text=trouble or "ok")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_ready() else web.Response(status=503, text="not ready")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", readiness)])
    return app
