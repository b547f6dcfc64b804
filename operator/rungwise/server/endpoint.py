"""The endpoint that trials talk to."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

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
from rungwise.runtimes.poll import Poll

BODY_TIMEOUT = 30
FORWARDED_HEADER = "Rungwise-Forwarded"
_MAX_TOKEN_LENGTH = 4096

Forward = Callable[[web.Request, bytes], Awaitable[web.Response]]


class BadToken(Exception):
    pass


class Authenticator(Protocol):
    async def identify(self, token: str) -> Caller:
        """Raises BadToken, or an ApiError if it cannot tell."""


def report_app(
    find_controller: Callable[[], Controller | None], authenticator: Authenticator, forward: Forward | None = None
) -> web.Application:
    """`find_controller` gives None on a replica that does not lead, whose requests go to `forward`."""
    endpoint = _Endpoint(find_controller, authenticator, forward)
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_errors_as_json])
    app.router.add_post("/v1/report/{tuning}/{trial}/{attempt:[0-9]{1,9}}", endpoint.report, name="report")
    app.router.add_post("/v1/work/{tuning}/{pod}", endpoint.work)
    return app


class _Endpoint:
    def __init__(
        self, find_controller: Callable[[], Controller | None], authenticator: Authenticator, forward: Forward | None
    ) -> None:
        self._find_controller, self._authenticator, self._forward = find_controller, authenticator, forward

    async def report(self, request: web.Request) -> web.Response:
        body = await _read_body(request)
        if (controller := self._controller()) is None:
            return await self._pass_on(request, body)
        address = request.match_info["tuning"], request.match_info["trial"], int(request.match_info["attempt"])
        controller.find_attempt(*address)
        caller = await self._identify(request)
        verdict, pace = await controller.report(
            caller, *address, parse_reports(parse_json(body)), more=request.query.get("more") == "true"
        )
        reply = {"action": verdict.action, "reason": verdict.reason, "nextReportAfter": round(pace, 2)}
        return web.json_response(reply | ({"warning": verdict.warning} if verdict.warning else {}))

    async def work(self, request: web.Request) -> web.Response:
        body = await _read_body(request)
        if (controller := self._controller()) is None:
            return await self._pass_on(request, body)
        tuning, pod = request.match_info["tuning"], request.match_info["pod"]
        controller.find_tuning(tuning)
        caller = await self._identify(request)
        try:
            poll = Poll.model_validate(parse_json(body))
        except ValidationError as error:
            raise ReportError(str(first_problem(error, "body"))) from None
        return web.json_response(await controller.poll(caller, tuning, pod, poll))

    def _controller(self) -> Controller | None:
        controller = self._find_controller()
        if controller and not controller.started:
            raise ApiError(503, "the operator is still reading its Tunings")
        return controller

    async def _pass_on(self, request: web.Request, body: bytes) -> web.Response:
        if self._forward is None:
            raise ApiError(503, "the operator is not running")
        return await self._forward(request, body)

    async def _identify(self, request: web.Request) -> Caller:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not (0 < len(token) <= _MAX_TOKEN_LENGTH and token.isascii()):
            raise BadToken('Send the header "Authorization: Bearer" with the content of $RUNGWISE_TOKEN_FILE.')
        return await self._authenticator.identify(token)


async def _read_body(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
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
