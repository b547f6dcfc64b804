"""A set of this machine's files, known by their content, and its way onto a volume."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from rungwise.api import hashes
from rungwise.files.channel import CHUNK, Channel, Progress, TransferError, amount

FOLDER = "rungwise-inputs"
"""This is the folder of a claim that holds all uploads."""
Notify = Callable[[str], None]
_SETTLED_NANOSECONDS = 2e9  # File times are coarse, so a younger file could change again unnoticed.


class File(NamedTuple):
    path: Path
    size: int
    key: str


class Tree:
    def __init__(self, label: str, origin: Path, paths: Mapping[str, Path], notify: Notify) -> None:
        """`paths` has each file by its name in the tree. The hashes of an `origin` are remembered for the next run."""
        self.label, self.files = label, dict[str, File]()
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        cache = home / "rungwise/hashes" / hashes.digest(str(origin), 20)
        known, learned, now = dict[str, str](), dict[str, str](), time.time_ns()
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(cache.read_bytes())
        states = {name: path.stat() for name, path in paths.items()}
        progress = Progress(f"Reading {label}", sum(each.st_size for each in states.values()), notify)
        for name, state in states.items():
            version = f"{name} {state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
            digest = known.get(version) or _sha256(paths[name], progress)
            self.files[name] = File(paths[name], state.st_size, digest + "x" * bool(state.st_mode & 0o100))
            if now - state.st_ctime_ns > _SETTLED_NANOSECONDS:
                learned[version] = digest
        if learned != known and progress.done > CHUNK:
            with contextlib.suppress(OSError):
                cache.parent.mkdir(parents=True, exist_ok=True)
                cache.write_text(json.dumps(learned))
        self.hash = hashes.digest({name: file.key for name, file in self.files.items()}, 32)

    @property
    def sub_path(self) -> str:
        return f"{FOLDER}/trees/{self.hash}"

    def upload(self, channel: Channel, root: str, owner: str, notify: Notify) -> None:
        if channel.ask("has_tree", root=root, owner=owner, tree=self.hash):
            return notify(f"Sent 0 bytes of {self.label}: the volume has it already.")
        by_key = {file.key: file for file in self.files.values()}
        lacking = channel.ask("lacking", root=root, owner=owner, sizes={key: each.size for key, each in by_key.items()})
        due = sum(by_key[key].size - offset for key, offset in lacking["offsets"].items())
        if due > lacking["free"]:
            problem = f"The volume has {amount(lacking['free'])} free, and {self.label} needs {amount(due)}."
            raise TransferError(f"{problem} Enlarge its claim, or name another with --claim.")
        progress = Progress(f"Sending {self.label}", due, notify)
        for key, offset in lacking["offsets"].items():
            path, size, _ = by_key[key]
            with path.open("rb") as file:
                channel.tell(
                    "put", root=root, owner=owner, key=key, offset=file.seek(offset), size=size, name=str(path)
                )
                while left := size - file.tell():
                    if not (chunk := file.read(min(CHUNK, left))):
                        raise TransferError(f"{path} has changed while it was sent. Run the command again.")
                    channel.write(chunk)
                    progress.add(len(chunk))
        channel.ask("link", root=root, tree=self.hash, keys={name: file.key for name, file in self.files.items()})
        total = sum(file.size for file in self.files.values())
        return notify(f"Sent {amount(due)} of {self.label}, which has {amount(total)}.")


def _sha256(path: Path, progress: Progress) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            found.update(chunk)
            progress.add(len(chunk))
    return found.hexdigest()
