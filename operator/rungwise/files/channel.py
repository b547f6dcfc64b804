"""The command's end of a conversation with `agent`."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from rungwise.api.errors import RungwiseError

CHUNK = 1 << 20
AGENT = Path(__file__).with_name("agent.py")


class TransferError(RungwiseError):
    """Files could not be moved. What has arrived is kept for the next try."""


class Channel:
    def __init__(self, reader: IO[bytes], writer: IO[bytes], last_words: Callable[[], str]) -> None:
        self._reader, self._writer, self._last_words = reader, writer, last_words

    def tell(self, action: str, **arguments: object) -> None:
        self.write(json.dumps([action, arguments]).encode() + b"\n")

    def ask(self, action: str, **arguments: object) -> Any:
        self.tell(action, **arguments)
        return self.answer()

    def answer(self) -> Any:
        with self._broken_off():
            self._writer.flush()
            return json.loads(self._reader.readline())

    def write(self, content: bytes) -> None:
        with self._broken_off():
            self._writer.write(content)

    def read(self, size: int) -> Iterator[bytes]:
        while size > 0:
            with self._broken_off():
                if not (chunk := self._reader.read(min(size, CHUNK))):
                    raise ValueError
            size -= len(chunk)
            yield chunk

    @contextlib.contextmanager
    def _broken_off(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            cause = self._last_words().strip()[-500:] or "the connection was lost. Run the command again to go on"
            raise TransferError(f"The transfer of files broke off: {cause.rstrip('.')}.") from None


@contextlib.contextmanager
def on_this_machine() -> Iterator[Channel]:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-I", AGENT], stdin=pipe, stdout=pipe, stderr=pipe) as process:
        errors = process.stderr
        assert process.stdin and process.stdout and errors
        try:
            yield Channel(process.stdout, process.stdin, lambda: errors.read().decode(errors="replace"))
        finally:
            process.kill()


class Progress:
    """Says how far a long job has come, less often as it gets older."""

    def __init__(self, doing: str, total: int, notify: Callable[[str], None]) -> None:
        self._doing, self._total, self._notify = doing, total, notify
        self._began = self._said_at = time.monotonic()
        self.done = 0

    def add(self, size: int) -> None:
        self.done += size
        if (now := time.monotonic()) - self._said_at > min(30, max(1, (now - self._began) / 10)):
            self._said_at, rate = now, amount(self.done / (now - self._began))
            self._notify(f"{self._doing}: {amount(self.done)} of {amount(self._total)}, at {rate}/s.")


def amount(size: float) -> str:
    unit, scale = next((each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if size >= each[1]), ("bytes", 1))
    return f"{size / scale:.{1 if scale > 1 and size < 10 * scale else 0}f} {unit}"
