"""Requests to the API server, with plain dicts: the client's typed models refuse fields newer than they are."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import NamedTuple

import aiohttp
from kubernetes.aio import client, config

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest
from rungwise.backend import ApiError
from rungwise.controller import telemetry

REQUEST_TIMEOUT = 10
# Admission webhooks' timeouts add up, until the API server gives up after 34 s.
ADMISSION_TIMEOUT = 40
_TRIES_WHEN_THROTTLED = 4
_FIRST_PAGE = 16
_LARGEST_PAGE = 500
_PAGE_BYTES = 2 << 20
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_GROUPS = {
    "Tuning": f"apis/{API_VERSION}",
    "TuningTrial": f"apis/{API_VERSION}",
    "Pod": "api/v1",
    "Event": "api/v1",
    "Service": "api/v1",
    "Lease": "apis/coordination.k8s.io/v1",
    "TokenReview": "apis/authentication.k8s.io/v1",
    "SubjectAccessReview": "apis/authorization.k8s.io/v1",
    "CustomResourceDefinition": "apis/apiextensions.k8s.io/v1",
}

Query = Mapping[str, str | int | None]


class Address(NamedTuple):
    kind: str
    namespace: str | None = None
    name: str | None = None
    subresource: str | None = None

    @property
    def resource(self) -> str:
        return "/".join(filter(None, [f"{self.kind.lower()}s", self.subresource]))

    @property
    def path(self) -> str:
        scope = self.namespace and f"namespaces/{self.namespace}"
        return "/" + "/".join(
            filter(None, [_GROUPS[self.kind], scope, f"{self.kind.lower()}s", self.name, self.subresource])
        )


class Api:
    def __init__(self) -> None:
        configuration = client.Configuration()
        config.load_incluster_config(configuration)
        configuration.connection_pool_maxsize = 0  # Followed logs hold one each; callers bound the rest.
        # Looking for proxies and a .netrc, in a thread, for every request, would be a fifth of the operator's CPU.
        configuration.client_session_kwargs = {"trust_env": False}
        self._client = client.ApiClient(configuration)

    async def close(self) -> None:
        await self._client.close()

    async def call(
        self, method: str, address: Address, body: Manifest | None = None, query: Query | None = None, accept: str = ""
    ) -> Manifest:
        async with self.stream(method, address, body, query, accept) as response:
            result: Manifest = json.loads(await response.read())
            return result

    async def get(self, address: Address) -> Manifest | None:
        try:
            return await self.call("GET", address)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def present_version(self, address: Address) -> str:
        page = await self.call("GET", address, query={"limit": 1}, accept=_METADATA_ONLY)
        return str(page["metadata"]["resourceVersion"])

    async def cached_metadata(self, address: Address, query: Query) -> list[Manifest]:
        """From the API server's own cache, which may lag, but finds a label at once among any number of objects."""
        page = await self.call("GET", address, query={**query, "resourceVersion": "0"}, accept=_METADATA_ONLY)
        return list(page["items"] or ())

    async def pages(self, address: Address, query: Query, metadata_only: bool = False) -> AsyncIterator[list[Manifest]]:
        """Of about the same bytes each, however large the objects are. A page that times out is asked for smaller."""
        token, limit = None, _FIRST_PAGE
        while True:
            page_query = {**query, "limit": limit, "continue": token}
            try:
                async with self.stream(
                    "GET", address, None, page_query, _METADATA_ONLY if metadata_only else ""
                ) as reply:
                    body = await reply.read()
            except ApiError as error:
                if error.code in (0, 504) and limit > 1:
                    limit = max(1, limit // 8)
                    continue
                where = f"the namespace {address.namespace}" if address.namespace else "all namespaces"
                raise ApiError(error.code, f"cannot list the {address.resource} of {where}: {error.message}") from None
            page = json.loads(body)
            items = page["items"] or ()
            yield [item | {"kind": address.kind} for item in items]
            if not (token := page["metadata"].get("continue")):
                return
            limit = max(1, min(_LARGEST_PAGE, 4 * limit, _PAGE_BYTES * max(1, len(items)) // len(body)))

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        address: Address,
        body: Manifest | None = None,
        query: Query | None = None,
        accept: str = "",
        timeout: aiohttp.ClientTimeout | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still to be read. A 429 was not carried out, so even a write is sent again."""
        _, url, headers, _, _ = await self._client.param_serialize(
            method,
            address.path,
            query_params=[(key, value) for key, value in (query or {}).items() if value is not None],
            header_params={
                "Accept": accept or "application/json, */*",
                "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            },
            auth_settings=["BearerToken"],
        )
        meets_webhooks = method in ("POST", "DELETE") and address.kind in ("Pod", "TuningTrial")
        total = ADMISSION_TIMEOUT if meets_webhooks else REQUEST_TIMEOUT
        limit = timeout or aiohttp.ClientTimeout(total=total, sock_connect=REQUEST_TIMEOUT)
        for tries_left in reversed(range(_TRIES_WHEN_THROTTLED)):
            with _no_answer_as_api_error(method, address):
                response = (await self._client.call_api(method, url, headers, body, _request_timeout=limit)).response
                telemetry.API_REQUESTS.labels(method, address.resource, response.status).inc()
                async with response:
                    if response.status < 300:
                        yield response
                        return
                    if response.status != 429 or not tries_left:
                        raise ApiError(response.status, _message(await response.read()))
            asked = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(asked), 3) if asked.isdecimal() else 1)


@contextlib.contextmanager
def _no_answer_as_api_error(method: str, address: Address) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        telemetry.API_REQUESTS.labels(method, address.resource, "error").inc()
        raise ApiError(0, f"no answer from the API server: {type(error).__name__} {error}".strip()) from None


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace")[:500]
