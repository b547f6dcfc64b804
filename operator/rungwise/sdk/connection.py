"""Blocking requests to the API server, with plain dicts, configured as kubectl is."""

import contextlib
import io
import ipaddress
import json
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
import websocket
import yaml
from kubernetes import client, config
from kubernetes.stream import ws_client

from rungwise.api.base import Manifest
from rungwise.files.channel import CHUNK, Channel
from rungwise.sdk.errors import Refused

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECT_SECONDS = 10
_READ_SECONDS = 60
_SILENCE_SECONDS = 900


class Connection:
    def __init__(self, context: str | None, kubeconfig: str | None) -> None:
        self._context, self._kubeconfig = context, kubeconfig
        self._log_in()

    def _log_in(self) -> None:
        context, kubeconfig, settings = self._context, self._kubeconfig, client.Configuration()
        files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        has_file = any(file and Path(file).expanduser().is_file() for file in files.split(os.pathsep))
        has_own_proxy, account = False, Manifest()
        try:
            if has_file:
                config.load_kube_config(files, context, settings)
                merged = config.kube_config.KubeConfigMerger(files).config
                chosen = merged["contexts"].get_with_name(context or merged["current-context"]).value
                self.namespace: str = chosen["context"].get("namespace") or "default"
                user = (
                    merged["users"].get_with_name(chosen["context"].get("user"), safe=True)
                    if "users" in merged
                    else None
                )
                account = (user.value.get("user") or {}) if user else {}
                self._context = chosen["name"]  # Logging in again must not follow a change of context.
                settings.refresh_api_key_hook = None  # Near its expiry, it would run a plugin for each request.
                has_own_proxy = "proxy-url" in merged["clusters"].get_with_name(chosen["context"]["cluster"])["cluster"]
            elif "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context):
                config.load_incluster_config(settings)
                self.namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                raise Refused(f"There is no kubeconfig at {files}. To work without a cluster, add --local.")
        except (config.ConfigException, yaml.YAMLError, TypeError, OSError) as error:
            raise Refused(f"Cannot use the kubeconfig {files}: {error}") from None
        self._login, self._impersonation = _login_advice(account), _impersonation(account)
        if self._login and not (settings.api_key or settings.cert_file):  # The library would go on as nobody.
            raise Refused(f"The kubeconfig's login command gave no credentials. {self._login}")
        if has_own_proxy:
            settings.no_proxy = None  # As in kubectl, the environment has no say over proxy-url.
        elif _is_loopback(settings.host):
            settings.proxy = None
        if settings.proxy and settings.proxy.lower().startswith("socks"):
            if not find_spec("socks"):
                raise Refused("The cluster is behind a SOCKS proxy: run `pip install 'rungwise[socks]'`.")
            settings.proxy = settings.proxy.replace("socks5:", "socks5h:")  # kubectl lets the proxy look names up.
        settings.retries = urllib3.Retry(1)
        self._client = client.ApiClient(settings)

    def call(self, method: str, path: str, body: Manifest | None = None, media: str = "json", **query: Any) -> Manifest:
        answer: Manifest = json.loads(b"".join(self.stream(method, path, body, media, **query)))
        return answer

    def get(self, path: str) -> Manifest | None:
        try:
            return self.call("GET", path)
        except Refused as error:
            if error.code == 404:
                return None
            raise

    def list_all(self, path: str, **query: Any) -> tuple[list[Manifest], str]:
        """The items, and the resourceVersion to watch them from."""
        items: list[Manifest] = []
        while True:
            page = self.call("GET", path, limit=500, **query)
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = token

    def stream(
        self, method: str, path: str, body: Manifest | None = None, media: str = "json", **query: Any
    ) -> Iterator[bytes]:
        try:
            if (response := self._send(method, path, body, media, query)).status == 401:
                response.drain_conn()
                self._log_in()  # A token file or a plugin may have a newer token.
                response = self._send(method, path, body, media, query)
            if response.status == 401:
                raise Refused(f"The cluster does not accept your credentials. {self._login or 'Log in again.'}", 401)
            if response.status >= 300:
                raise Refused(_message(response.read()), response.status)
            yield from response.stream()
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise Refused(f"No answer from the cluster at {self._client.configuration.host}: {cause}") from None

    def _send(self, method: str, path: str, body: Manifest | None, media: str, query: Manifest) -> Any:
        """The library's own call cannot send a header twice, as impersonating several groups needs."""
        headers = {"Accept": "application/json, */*", "Content-Type": f"application/{media}"}
        pairs = [(key, value) for key, value in query.items() if value is not None]
        _, url, headers, _, _ = self._client.param_serialize(
            method, path, query_params=pairs, header_params=headers, auth_settings=["BearerToken"]
        )
        return self._client.rest_client.pool_manager.request(
            method,
            url,
            body=None if body is None else json.dumps(body),
            headers=urllib3.HTTPHeaderDict([*headers.items(), *self._impersonation]),
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=None if query.get("follow") else _READ_SECONDS),
            preload_content=False,
        )

    @contextlib.contextmanager
    def execute(self, pod_path: str, container: str, command: list[str]) -> Iterator[Channel]:
        """Runs a command in a pod, as `kubectl exec` does."""
        if self._impersonation:  # The library's WebSocket would drop those headers, and act as the real user.
            raise Refused("Files cannot be moved with a kubeconfig that impersonates (`as`). Use another context.", 400)
        query = [("container", container), *(("command", word) for word in command)]
        query += [(name, "true") for name in ("stdin", "stdout", "stderr")]
        _, url, headers, _, _ = self._client.param_serialize(
            "GET", f"{pod_path}/exec", header_params={}, auth_settings=["BearerToken"]
        )
        url, headers = f"ws{url.removeprefix('http')}?{urlencode(query)}", {k.lower(): v for k, v in headers.items()}
        try:
            socket = ws_client.create_websocket(self._client.configuration, url, headers)
        except (websocket.WebSocketException, OSError) as error:
            cause = _message(body) if (body := getattr(error, "resp_body", None)) else error
            raise Refused(
                f"Cannot reach the pod that moves the files: {cause}", getattr(error, "status_code", 0)
            ) from None
        try:
            streams = _Streams(socket)
            yield Channel(io.BufferedReader(streams, CHUNK), io.BufferedWriter(streams, CHUNK), streams.last_words)
        finally:
            streams.close()

    def close(self) -> None:
        self._client.rest_client.pool_manager.clear()


class _Streams(io.RawIOBase):
    """Each message of an exec's WebSocket begins with the number of its stream."""

    def __init__(self, socket: websocket.WebSocket) -> None:
        self._socket, self._output, self._errors = socket, memoryview(b""), b""
        socket.settimeout(_SILENCE_SECONDS)

    def readable(self) -> bool:
        return True

    writable = readable

    def write(self, content: Any) -> int:
        """The library would mask in Python, which takes longer than sending. A mask of zeros changes no byte."""
        frame = bytearray(websocket.ABNF(1, 0, 0, 0, websocket.ABNF.OPCODE_BINARY, 0, b"\0" + content).format())
        frame[1] |= 0x80
        frame[-len(content) - 1 : -len(content) - 1] = bytes(4)
        if self._socket.sock is None:
            raise ConnectionError
        self._socket.sock.sendall(frame)
        return len(content)

    def readinto(self, buffer: Any) -> int:
        while not self._output and self._receive():
            pass
        size = min(len(buffer), len(self._output))
        buffer[:size], self._output = self._output[:size], self._output[size:]
        return size

    def last_words(self) -> str:
        self._socket.settimeout(1)
        while self._receive():
            pass
        return self._errors.decode(errors="replace")

    def close(self) -> None:
        self._socket.shutdown()  # type: ignore[no-untyped-call]
        super().close()

    def _receive(self) -> bool:
        try:
            kind, message = self._socket.recv_data()
        except (websocket.WebSocketException, OSError):
            return False
        if message[:1] == b"\1":
            self._output = memoryview(message)[1:]
        elif message[:1] == b"\2":
            self._errors += message[1:]
        return bool(kind != websocket.ABNF.OPCODE_CLOSE)


def _login_advice(user: Manifest) -> str | None:
    """Advice that names the user's credential plugin, if they have one."""
    command = (user.get("exec") or {}).get("command")
    return f"Your login may have expired: log in again, and check that `{command}` works." if command else None


def _impersonation(user: Manifest) -> list[tuple[str, str]]:
    """Returns the headers that kubectl sends for `as` and its kin. The library ignores those fields."""
    given = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups") or ()}
    given |= {f"Extra-{quote(key, safe='')}": values for key, values in (user.get("as-user-extra") or {}).items()}
    return [(f"Impersonate-{name}", str(value)) for name, values in given.items() for value in values if value]


def _is_loopback(url: str) -> bool:
    """kubectl never sends these through the environment's proxy."""
    host = urlsplit(url).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _message(body: bytes) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body.decode(errors="replace")[:500].strip()
