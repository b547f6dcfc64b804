"""The endpoint that trials talk to."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from rungwise.api.errors import first_problem
from rungwise.api.report import MAX_BODY_BYTES, ReportError, parse_json, parse_reports
from rungwise.backend import ApiError
from rungwise.controller import telemetry
from rungwise.controller.controller import Caller, Controller, WrongPod
from rungwise.controller.rate_limits import Throttled
from rungwise.controller.report_handler import Superseded
from rungwise.controller.tenants import CpuShare
from rungwise.runtimes.poll import Poll
from rungwise.server.intake import Intake, Sender, is_large

BODY_TIMEOUT = 30
FORWARDED_HEADER = "Rungwise-Forwarded"
_MAX_TOKEN_LENGTH = 4096
_SECONDS_PER_REQUEST = 0.0003  # What HTTP itself costs, which cannot be metered.
_UNKNOWN_NAMESPACE = ""  # A replica that does not lead cannot tell it from the URL.
_REFUSAL_SECONDS = 1
_MAX_HELD_REFUSALS = 128
T = TypeVar("T")

Forward = Callable[[web.Request, bytes], Awaitable[web.Response]]


class BadToken(Exception):
    pass


class Authenticator(Protocol):
    async def identify(self, token: str, namespace: str) -> Caller:
        """At that namespace's cost. Raises BadToken, or an ApiError if it cannot tell."""


def report_app(
    find_controller: Callable[[], Controller | None],
    authenticator: Authenticator,
    intake: Intake,
    forward: Forward | None = None,
) -> web.Application:
    """`find_controller` gives None on a replica that does not lead, whose requests go to `forward`."""
    endpoint = _Endpoint(find_controller, authenticator, intake, forward)
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[endpoint.slow_down_uploads, _errors_as_json])
    app.router.add_post("/v1/report/{tuning}/{trial}/{attempt:[0-9]{1,9}}", endpoint.report, name="report")
    app.router.add_post("/v1/work/{tuning}/{pod}", endpoint.work)
    return app


class _Endpoint:
    """No body is read until its sender is known and has room for it."""

    def __init__(
        self,
        find_controller: Callable[[], Controller | None],
        authenticator: Authenticator,
        intake: Intake,
        forward: Forward | None,
    ) -> None:
        self._find_controller, self._authenticator = find_controller, authenticator
        self._intake, self._forward = intake, forward
        self._held_refusals = 0

    async def report(self, request: web.Request) -> web.Response:
        _check_size(request)
        if (controller := self._controller()) is None:
            return await self._pass_on(request)
        address = request.match_info["tuning"], request.match_info["trial"], int(request.match_info["attempt"])
        reconciler, _ = controller.find_attempt(*address)
        sender, large = Sender(reconciler.cache.namespace, address[1]), is_large(request)
        with self._intake.admit(sender, request):
            caller = await self._identify(request, sender.namespace)
            controller.check_reporter(caller, *address)
            reports = await _parse_body(request, reconciler.tenant.requests(large), parse_reports)
            more = request.query.get("more") == "true"
            verdict, pace = await controller.report(caller, *address, reports, more, large)
        reply = {"action": verdict.action, "reason": verdict.reason, "nextReportAfter": round(pace, 2)}
        extras = {"warning": verdict.warning, "neededCheckpoints": verdict.needed}
        return web.json_response(reply | {key: value for key, value in extras.items() if value})

    async def work(self, request: web.Request) -> web.Response:
        _check_size(request)
        if (controller := self._controller()) is None:
            return await self._pass_on(request)
        tuning, pod = request.match_info["tuning"], request.match_info["pod"]
        reconciler = controller.find_tuning(tuning)
        sender = Sender(reconciler.cache.namespace, pod)
        with self._intake.admit(sender, request):
            caller = await self._identify(request, sender.namespace)
            controller.check_poller(caller, tuning, pod)
            poll = await _parse_body(request, reconciler.tenant.requests(is_large(request)), _parse_poll)
        with self._intake.admit(sender, request, holds_body=False):
            return web.json_response(await controller.poll(caller, tuning, pod, poll))

    @web.middleware
    async def slow_down_uploads(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A refused body has to be read and dropped, or its sender would not see the answer. That is not free."""
        response = await handler(request)
        if response.status == 200 or not is_large(request) or request.content.is_eof():
            return response
        if self._held_refusals >= _MAX_HELD_REFUSALS:
            request.protocol.force_close()
            return response
        self._held_refusals += 1
        try:
            await asyncio.sleep(_REFUSAL_SECONDS)
        finally:
            self._held_refusals -= 1
        return response

    def _controller(self) -> Controller | None:
        controller = self._find_controller()
        if controller and not controller.started:
            raise ApiError(503, "the operator is still reading its Tunings")
        return controller

    async def _pass_on(self, request: web.Request) -> web.Response:
        if self._forward is None:
            raise ApiError(503, "the operator is not running")
        with self._intake.admit(Sender(_UNKNOWN_NAMESPACE, request.path), request, holds_body=False):
            try:
                caller = await self._identify(request, _UNKNOWN_NAMESPACE)
            except BadToken:  # A superseded pod's token may be dead, yet it must learn to stop.
                if (answer := await self._forward(request, b"")).status == web.HTTPGone.status_code:
                    return answer
                raise
        with self._intake.admit(Sender(caller.namespace, caller.pod), request):
            return await self._forward(request, await _read_body(request))

    async def _identify(self, request: web.Request, namespace: str) -> Caller:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not (0 < len(token) <= _MAX_TOKEN_LENGTH and token.isascii()):
            raise BadToken('Send the header "Authorization: Bearer" with the content of $RUNGWISE_TOKEN_FILE.')
        return await self._authenticator.identify(token, namespace)


def _check_size(request: web.Request) -> None:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)


async def _parse_body(request: web.Request, cpu: CpuShare, parse: Callable[[object], T]) -> T:
    cpu.refuse_if_far_behind()
    cpu.charge(_SECONDS_PER_REQUEST)
    body = await _read_body(request)
    async with cpu.turn():
        with cpu.metered():
            return parse(parse_json(body))


def _parse_poll(document: object) -> Poll:
    try:
        return Poll.model_validate(document)
    except ValidationError as error:
        raise ReportError(str(first_problem(error, "body"))) from None


async def _read_body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            return await request.read()
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise ReportError("the body did not arrive whole") from None


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    began = time.monotonic()
    try:
        response = await handler(request)
    except ReportError as error:
        response = _refuse(400, f"Bad report: {error}")
    except BadToken as error:
        response = _refuse(401, str(error))
    except WrongPod as error:
        response = _refuse(403, str(error))
    except Superseded:
        response = _refuse(410, "This attempt has been superseded, or its Trial deleted. Stop training.")
    except Throttled as error:
        response = _refuse(429, str(error), error.retry_after)
    except ApiError as error:
        response = _refuse(503, f"Not stored; send it again: {error}", 1)
    except web.HTTPRequestEntityTooLarge:
        response = _refuse(413, f"The body may have {MAX_BODY_BYTES} bytes. Send fewer reports at once.")
    except web.HTTPException as error:
        response = _refuse(error.status, f"{error.reason}. POST reports to $RUNGWISE_REPORT_URL.")
    counted_by_leader = FORWARDED_HEADER in response.headers
    if request.match_info.route.name == "report" and not counted_by_leader:
        telemetry.REPORT.observe(time.monotonic() - began)
        telemetry.REPORT_REQUESTS.labels(response.status).inc()
    return response


def _refuse(status: int, message: str, retry_after: float | None = None) -> web.Response:
    headers = {} if retry_after is None else {"Retry-After": str(math.ceil(retry_after))}
    return web.json_response({"message": message}, status=status, headers=headers)
