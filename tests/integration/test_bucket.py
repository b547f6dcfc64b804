"""Settings of the archive as people really give them, against a server on loopback."""

import asyncio
import http.server
import socketserver
import threading

import pytest

from rungwise.archive.bucket import Bucket, BucketError, Denied
from tests.s3 import URL, credentials


class InIreland(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_right = "Credential=test/" in (signed := self.headers["Authorization"]) and "/eu-west-1/" in signed
        self.send_response((403 if "hidden" in self.path else 404) if is_right else 301)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def address(monkeypatch):
    with socketserver.TCPServer(("127.0.0.1", 0), InIreland) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name, value in credentials(f"http://127.0.0.1:{server.server_address[1]}").items():
            monkeypatch.setenv(name, f"{value}\n")  # As from a Secret that was made from files.
        monkeypatch.setenv("AWS_REGION", "")
        monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_the_stored_region_is_used_and_a_missing_one_is_named(address, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    assert Bucket(URL, "eu-west-1").get("absent") is None
    with pytest.raises(Denied):
        Bucket(URL, "eu-west-1").get("hidden")
    with pytest.raises(BucketError, match="Set AWS_REGION"):
        Bucket(URL).get("absent")


@pytest.mark.parametrize(("name", "words"), [("AWS_ENDPOINT", "starts with http://"), ("AWS_ACCESS_KEY_ID", "")])
def test_a_bad_setting_is_an_error_of_each_use_and_no_crash(address, monkeypatch, name, words):
    monkeypatch.setenv(name, address if words else "two\nlines")
    bucket = Bucket(URL, "eu-west-1")
    for use in (lambda: bucket.get("key"), lambda: asyncio.run(bucket.put_async("key", b""))):
        with pytest.raises(BucketError, match=f"Cannot use the archive.*{words}"):
            use()


def test_azure_without_an_account_is_named_at_its_first_use(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME", raising=False)
    bucket = Bucket("az://results")
    with pytest.raises(BucketError, match=r"(?i)account"):
        bucket.open()
