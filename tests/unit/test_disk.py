import asyncio
import errno
import time
from types import SimpleNamespace

from rungwise.local.disk import Disk


def test_a_complaint_that_is_read_after_room_was_made_asks_for_no_more_room(tmp_path, monkeypatch):
    usage, began = SimpleNamespace(free=0), time.monotonic()
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    disk = Disk(tmp_path)

    def write():
        raise OSError(errno.ENOSPC, "")

    assert asyncio.run(disk.when_there_is_room(write, give_up=lambda: True)) is None
    assert disk.is_full
    usage.free = 8 << 20
    assert disk.note_output(b"OSError: [Errno 28] No space left on device", began)
    assert not disk.is_full
