"""Kubeconfigs that kubectl takes, against a server that only says who asked."""

import http.server
import json
import socket
import socketserver
import threading
import time

import pytest

from rungwise.api.base import format_time
from rungwise.sdk.connection import Connection
from rungwise.sdk.errors import Refused


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        credentials = self.headers.get("Authorization")
        self.send_response(401 if credentials == "Bearer stale" else 200)
        self.end_headers()
        acting = [f"{name}: {value}" for name, value in self.headers.items() if name.startswith("Impersonate")]
        self.wfile.write(json.dumps({"credentials": credentials, "host": self.headers["Host"], "as": acting}).encode())


class Socks(Echo):
    """Grants a SOCKS 5 request for a host name, and then answers in that host's place."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.rfile.read(self.rfile.read(5)[4] + 2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()


@pytest.fixture
def serve():
    servers = []

    def start(handler):
        servers.append(socketserver.TCPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"127.0.0.1:{servers[-1].server_address[1]}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def connect(tmp_path):
    def to(cluster, user=None):
        settings = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user or {"token": "good"}}],
        }
        (tmp_path / "config").write_text(json.dumps(settings))
        return Connection(None, str(tmp_path / "config"))

    return to


def login(shell):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", shell]}}


def giving(token):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
    return login(f"echo '{json.dumps(answer)}'")


def test_an_expired_login_is_named(serve, connect):
    cluster = {"server": f"http://{serve(Echo)}"}
    assert connect(cluster, giving("good")).get("/")["credentials"] == "Bearer good"
    for user in login("echo the SSO session has expired >&2; exit 1"), giving("stale"):
        with pytest.raises(Refused, match="log in again, and check that `sh` works"):
            connect(cluster, user).get("/")


def test_a_context_that_impersonates_never_acts_as_the_real_user(serve, connect):
    user = {"token": "good", "as": "reader", "as-groups": ["a", "b"], "as-user-extra": {"x.io/why": ["audit"]}}
    connection = connect({"server": f"http://{serve(Echo)}"}, user)
    sent = [each.removeprefix("Impersonate-") for each in connection.get("/")["as"]]
    assert sent == ["User: reader", "Group: a", "Group: b", "Extra-x.io%2Fwhy: audit"]
    with pytest.raises(Refused, match="impersonates"), connection.execute("/pod", "main", ["true"]):
        pass


def test_a_rotated_token_is_read_again_and_a_plugin_runs_only_when_needed(serve, connect, tmp_path):
    cluster, file = {"server": f"http://{serve(Echo)}"}, tmp_path / "token"
    file.write_text("stale")
    connection = connect(cluster, {"tokenFile": str(file)})
    file.write_text("fresh")
    assert connection.get("/")["credentials"] == "Bearer fresh"

    status = {"token": "brief", "expirationTimestamp": format_time(time.time() + 60)[:19] + "Z"}
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    connection = connect(cluster, login(f"echo ran >> {tmp_path}/runs; echo '{json.dumps(answer)}'"))
    assert [connection.get("/")["credentials"] for _ in range(3)] == ["Bearer brief"] * 3
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_loopback_cluster_is_reached_without_the_environments_proxy(serve, connect, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert connect({"server": f"http://{serve(Echo)}"}).get("/")["credentials"] == "Bearer good"


def test_a_socks_proxy_is_used_or_its_package_is_named(serve, connect, monkeypatch):
    cluster = {"server": "http://localhost:6443", "proxy-url": f"socks5://{serve(Socks)}"}
    assert connect(cluster).get("/")["host"] == "localhost:6443"
    monkeypatch.setattr("rungwise.sdk.connection.find_spec", lambda name: None)
    with pytest.raises(Refused, match=r"rungwise\[socks\]"):
        connect(cluster)
