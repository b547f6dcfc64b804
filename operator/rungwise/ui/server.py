"""The page's routes."""

import asyncio
import socket
import time
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from rungwise.archive.bucket import BucketError
from rungwise.sdk import ManifestError, NotFound, Refused, Results, SpecError
from rungwise.ui import actions, content, curves, page
from rungwise.ui.analyses import ANALYSES
from rungwise.ui.feed import Feed
from rungwise.ui.guard import Guard
from rungwise.ui.scope import Scope
from rungwise.views import text

_POLL_SECONDS = 15
_LOG_BYTES = 256 * 1024
_MOST_COMPARED = 8
_HEADERS = {
    "Content-Security-Policy": f"{page.POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    def __init__(self, scope: Scope, guard: Guard, can_steer: bool, reads_logs: bool = True) -> None:
        self._scope, self._guard, self._can_steer, self._reads_logs = scope, guard, can_steer, reads_logs
        self._scripts = page.modules() | page.libraries()

    def run(self, listener: socket.socket) -> None:
        """Until SIGINT or SIGTERM."""
        web.run_app(self.app(), sock=listener, print=None, access_log=None, shutdown_timeout=1)

    def app(self) -> web.Application:
        @web.middleware
        async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = await self._answer(request, handler)
            response.headers.update(_HEADERS)
            return response

        async def close(_: web.Application) -> None:
            self._scope.close()

        app, tuning = web.Application(middlewares=[guarded]), "/api/tunings/{namespace}/{name}"
        app.on_shutdown.append(close)
        app.add_routes(
            [
                web.get("/", self._page),
                web.get("/scripts/{file}", self._script),
                web.get("/api/tunings", self._tunings),
                web.get("/api/comparison", self._comparison),
                web.get(tuning, self._changes),
                web.post(tuning, self._steer),
                web.post(f"{tuning}/preview", self._preview),
                web.get(f"{tuning}/analyses/{{analysis:{'|'.join(ANALYSES)}}}", self._analysis),
                web.get(f"{tuning}/curves", self._curves),
                web.get(f"{tuning}/trials/{{trial}}", self._trial),
                web.get(f"{tuning}/trials/{{trial}}/log", self._log),
            ]
        )
        return app

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if refusal := self._guard.refusal(request):
            return _json({"error": refusal[1]}, refusal[0])
        try:
            return await handler(request)
        except NotFound as error:
            return _json({"error": str(error)}, 404)
        except (SpecError, ManifestError) as error:
            return _json({"error": str(error)}, 400)
        except (Refused, BucketError, OSError) as error:
            return _json({"error": str(error)}, 409 if request.method == "POST" else 503)

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=page.live_page(), content_type="text/html")

    async def _script(self, request: web.Request) -> web.FileResponse:
        if (file := self._scripts.get(request.match_info["file"])) is None:
            raise NotFound("There is no such script.")
        headers = {"Content-Type": "text/javascript; charset=utf-8", "Cache-Control": "no-cache"}
        return web.FileResponse(file, headers=headers)

    async def _tunings(self, _: web.Request) -> web.Response:
        return _json({"place": self._scope.place, "tunings": await asyncio.to_thread(self._scope.tunings)})

    async def _changes(self, request: web.Request) -> web.Response:
        changes = await self._feed(request).changes(request.query.get("after", ""), _POLL_SECONDS)
        return _json(changes | {"canSteer": self._can_steer})

    async def _analysis(self, request: web.Request) -> web.Response:
        analyse = ANALYSES[request.match_info["analysis"]]
        return _json(await self._feed(request).read(lambda results: analyse(results, time.time())))

    async def _curves(self, request: web.Request) -> web.Response:
        wanted = {_number("trials", word) for word in request.query.get("trials", "").split()}
        points = curves.POINTS_ALONE if "fine" in request.query else curves.POINTS_AMONG_MANY

        def view(results: Results) -> object:
            trials = (trial for trial in results.trials if trial.index in wanted)
            return curves.curves(results, trials, request.query.getall("metric", []), points)

        return _json(await self._feed(request).read(view))

    async def _trial(self, request: web.Request) -> web.Response:
        key = request.match_info["trial"]
        return _json(await self._feed(request).read(lambda results: content.detail(results, results.trial(key))))

    async def _log(self, request: web.Request) -> web.Response:
        trial = await self._feed(request).read(lambda results: results.trial(request.match_info["trial"]))
        if not self._reads_logs:
            return _json(page.stored_log(trial))
        notes: list[str] = []
        pod, attempt = (_number(key, request.query.get(key, "0")) for key in ("pod", "attempt"))
        store, name = self._scope.store(request.match_info["namespace"]), request.match_info["name"]
        chunks = store.log(name, trial, pod=pod, attempt=attempt or None, only_the_end=True, notify=notes.append)
        return _json({"text": await asyncio.to_thread(_end_of, chunks), "notes": notes})

    async def _comparison(self, request: web.Request) -> web.Response:
        keys = request.query.getall("tuning", [])
        if not 1 <= len(keys) <= _MOST_COMPARED:
            raise SpecError("compare", f"choose from 1 to {_MOST_COMPARED} Tunings.")
        feeds = [self._scope.feed(*key.partition("/")[::2]) for key in keys]
        copies = await asyncio.gather(*(feed.read(Results.as_stored) for feed in feeds))
        return _json(await asyncio.to_thread(content.compared, dict(zip(keys, copies, strict=True)), time.time()))

    async def _preview(self, request: web.Request) -> web.Response:
        body = await self._steering(request)
        try:
            plan = await self._feed(request).read(lambda results: actions.preview(results, body))
        except (SpecError, ManifestError, Refused) as error:
            return _json({"refusal": str(error)})
        return _json({"effects": plan.effects, "loss": plan.loss})

    async def _steer(self, request: web.Request) -> web.Response:
        body, store = await self._steering(request), self._scope.store(request.match_info["namespace"])
        plan = await asyncio.to_thread(actions.perform, store, request.match_info["name"], body)
        return _json({"effects": plan.effects})

    async def _steering(self, request: web.Request) -> bytes:
        if not self._can_steer:
            raise web.HTTPForbidden(text='{"error": "This page is read-only."}', content_type="application/json")
        return await request.read()

    def _feed(self, request: web.Request) -> Feed:
        return self._scope.feed(request.match_info["namespace"], request.match_info["name"])


def _json(body: object, status: int = 200) -> web.Response:
    encoded = to_json(body, inf_nan_mode="null")
    return web.Response(
        body=encoded, status=status, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


def _number(name: str, word: str) -> int:
    if not word.isdecimal() or len(word) > 12:
        raise SpecError(name, f"must be a whole number, got {word!r:.40}.")
    return int(word)


def _end_of(chunks: Iterable[bytes]) -> str:
    kept = b""
    for chunk in chunks:
        kept = (kept + chunk)[-_LOG_BYTES:]
    if len(kept) == _LOG_BYTES:  # Its first line may begin within an escape code.
        kept = b"[Earlier lines are left out. `rungwise logs` has them.]\n" + kept[kept.find(b"\n", 0, 4096) + 1 :]
    return text.as_on_a_terminal(kept.decode(errors="replace"))
