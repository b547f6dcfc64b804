"""JSON over one kept-alive HTTP connection to the operator. http.client applies no proxy variables."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_REPLY_BYTES = 8 << 20


class Reply:
    """`status` is 0 when no usable answer came."""

    def __init__(self, status: int, body: dict[str, Any], retry_after: str | None = None) -> None:
        self.status = status
        self.body = body
        self.retry_after = seconds(retry_after)

    @property
    def message(self) -> str:
        text = str(self.body.get("message", "no message"))
        return f"HTTP {self.status}: {text}" if self.status else text


def seconds(value: Any) -> float | None:
    """A delay that the other side asked for, kept within reason."""
    try:
        return max(0.0, min(60.0, float(value)))
    except (TypeError, ValueError):
        return None


class Transport:
    def __init__(self, url: str, timeout: float) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError(f"the operator's address must be an http or https URL, got {url!r}")
        self._timeout = timeout
        self._token_file = os.environ.get("RUNGWISE_TOKEN_FILE")
        self._ca_file = os.environ.get("RUNGWISE_CA_FILE") or None
        self._connection: http.client.HTTPConnection | None = None
        self.aborted = False

    def post(self, body: bytes, query: str = "") -> Reply:
        query = "&".join(filter(None, [self._url.query, query]))
        target = (self._url.path or "/") + (f"?{query}" if query else "")
        reused = self._connection is not None
        reply = self._exchange(target, body)
        if reply.status == 0 and reused and not self.aborted:  # the operator may simply have closed an idle connection
            reply = self._exchange(target, body)
        return reply

    def abort(self) -> None:
        """From another thread: make `post` return at once, now and until `aborted` is cleared."""
        self.aborted = True
        connection = self._connection
        if connection is not None and (stream := connection.sock) is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)  # beneath TLS, whose state the other thread is using

    def _exchange(self, target: str, body: bytes) -> Reply:
        try:
            headers = {"Content-Type": "application/json"}
            if self._token_file:
                with open(self._token_file, encoding="ascii") as token:  # each time, since it rotates
                    headers["Authorization"] = f"Bearer {token.read().strip()}"
            self._connection = self._connection or self._connect()
            self._connection.request("POST", target, body, headers)
            if self.aborted:
                raise ConnectionAbortedError
            response = self._connection.getresponse()
            data = response.read(_MAX_REPLY_BYTES)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return self._failed(error)
        try:
            document = json.loads(data)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            if response.status == 200:  # cut short, or from something that is not the operator
                return self._failed(ValueError(f"the reply is not a JSON object: {data[:80]!r}"))
            document = {"message": data[:200].decode(errors="replace")}
        return Reply(response.status, document, response.getheader("Retry-After"))

    def close(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(OSError):
                self._connection.close()
            self._connection = None

    def _failed(self, error: Exception) -> Reply:
        self.close()
        return Reply(0, {"message": f"{type(error).__name__}: {error}"})

    def _connect(self) -> http.client.HTTPConnection:
        if self._url.scheme == "http":
            return http.client.HTTPConnection(self._url.netloc, timeout=self._timeout)
        import ssl

        context = ssl.create_default_context(cafile=self._ca_file)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse a CA from plain `openssl req -x509`
        return http.client.HTTPSConnection(self._url.netloc, timeout=self._timeout, context=context)
