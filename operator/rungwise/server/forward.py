"""Passes a follower's requests on to the leader."""

from collections.abc import Callable

import aiohttp
from aiohttp import web
from yarl import URL

from rungwise.backend import ApiError
from rungwise.server.endpoint import FORWARDED_HEADER
from rungwise.server.tls import Certificates

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=2)


class Forwarder:
    def __init__(
        self, leader_address: Callable[[], str | None], port: int, service_url: str, certificates: Certificates | None
    ) -> None:
        self._leader_address, self._port, self._certificates = leader_address, port, certificates
        self._service = URL(service_url)
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, connector=aiohttp.TCPConnector(limit=0))

    async def __call__(self, request: web.Request, body: bytes) -> web.Response:
        address = self._leader_address()
        if address is None or FORWARDED_HEADER in request.headers:
            raise ApiError(503, "no replica of the operator leads at the moment")
        url = self._service.with_host(address).with_port(self._port).with_path(request.path).with_query(request.query)
        headers = {FORWARDED_HEADER: "1", "Authorization": request.headers.get("Authorization", "")}
        try:
            async with self._session.post(
                url,
                data=body,
                headers=headers,
                ssl=self._certificates.client_context if self._certificates else True,
                # The certificate names the Service, not the leader's address.
                server_hostname=self._service.host if self._certificates else None,
            ) as reply:
                kept = {name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers}
                return web.Response(
                    status=reply.status, body=await reply.read(), headers=kept | {FORWARDED_HEADER: "1"}
                )
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise ApiError(503, f"the leading replica did not answer ({type(error).__name__})") from None

    async def close(self) -> None:
        await self._session.close()
