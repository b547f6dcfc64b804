"""Asks Kubernetes whose a bearer token is: which pod it is bound to, or whether it may read metrics."""

import asyncio
import hashlib
import time

from rungwise.api import TOKEN_AUDIENCE
from rungwise.controller.controller import Caller
from rungwise.kube.api import Address, Api
from rungwise.kube.slots import Lane, Slots
from rungwise.server.endpoint import BadToken

_TRUSTED_SECONDS = 600
_SCRAPER_TRUSTED_SECONDS = 60
_CACHED = 30_000


class TokenReviewer:
    """A cached answer outlives its pod, which is safe: the controller accepts only the present attempt's pod."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[bytes, tuple[Caller, float]] = {}
        self._slots = Slots()

    async def identify(self, token: str, namespace: str) -> Caller:
        key = hashlib.sha256(token.encode()).digest()
        if (known := self._known.get(key)) and time.monotonic() < known[1]:
            return known[0]
        async with self._slots(namespace, Lane.TOKEN):
            caller = await self._review(token)
        self._known.pop(key, None)
        self._known[key] = caller, (now := time.monotonic()) + _TRUSTED_SECONDS
        while len(self._known) > _CACHED or self._known[next(iter(self._known))][1] < now:
            del self._known[next(iter(self._known))]
        return caller

    async def _review(self, token: str) -> Caller:
        review = {"spec": {"token": token, "audiences": [TOKEN_AUDIENCE]}}
        status = (await self._api.call("POST", Address("TokenReview"), review)).get("status") or {}
        if not status.get("authenticated") or TOKEN_AUDIENCE not in (status.get("audiences") or ()):
            raise BadToken(
                f"The token has expired, or is not for the audience {TOKEN_AUDIENCE}. Read $RUNGWISE_TOKEN_FILE anew."
            )
        user = status["user"]
        extra, account = user.get("extra") or {}, user["username"].split(":")
        name, uid = (extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
        if account[:2] != ["system", "serviceaccount"] or not name or not uid:
            raise BadToken("The token is not bound to a pod. Use the one in $RUNGWISE_TOKEN_FILE.")
        return Caller(namespace=account[2], pod=name[0], pod_uid=uid[0])


class ScraperReviewer:
    """A scraper needs the right to get the URL /metrics, as it does for Kubernetes' own components."""

    def __init__(self, api: Api) -> None:
        self._api, self._turns = api, asyncio.Semaphore(4)
        self._allowed_until: dict[bytes, float] = {}

    async def may_scrape(self, token: str) -> bool:
        key, now = hashlib.sha256(token.encode(errors="replace")).digest(), time.monotonic()
        self._allowed_until = {known: until for known, until in self._allowed_until.items() if until > now}
        if key not in self._allowed_until:
            async with self._turns:
                if not await self._review(token):
                    return False
            self._allowed_until[key] = now + _SCRAPER_TRUSTED_SECONDS
        return True

    async def _review(self, token: str) -> bool:
        status = (await self._api.call("POST", Address("TokenReview"), {"spec": {"token": token}})).get("status") or {}
        if not status.get("authenticated"):
            return False
        user = status["user"]
        spec = {"user": user["username"], **{key: user.get(key) for key in ("uid", "groups", "extra")}}
        spec["nonResourceAttributes"] = {"path": "/metrics", "verb": "get"}
        return bool((await self._api.call("POST", Address("SubjectAccessReview"), {"spec": spec}))["status"]["allowed"])
