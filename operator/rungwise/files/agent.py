"""Works on a volume's files for the command: one JSON request a line on stdin, answers on stdout, content in between.

It runs in a pod with the trials' image, or in a local process: standard library only, from Python 3.9.

    objects/KEY                 a file's content, named by its SHA-256, with an x if it is executable
    trees/HASH/...              a folder that trials mount, made of hard links to objects
    owners/TUNING/HASH          says that a Tuning uses a tree
    owners/TUNING/partial/KEY   as much of an object as has arrived
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

CHUNK = 1 << 20
_IDLE_SECONDS = 900


def _alive() -> None:
    signal.alarm(_IDLE_SECONDS)


def say(answer: object) -> None:
    sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


def chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0:
        if not (chunk := file.read(min(CHUNK, size))):
            raise EOFError("a file has ended early")
        _alive()
        size -= len(chunk)
        yield chunk


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def has_tree(root: str, owner: str, tree: str) -> None:
    Path(root, "owners", owner, "partial").mkdir(parents=True, exist_ok=True)
    Path(root, "owners", owner, tree).touch()
    say(any(Path(root, "trees", tree).glob("*")))  # The kubelet makes an empty folder for a mount that finds none.


def lacking(root: str, owner: str, sizes: dict[str, int]) -> None:
    """Answers with the offset to send each missing object from."""
    Path(root, "objects").mkdir(exist_ok=True)
    missing = (key for key, size in sizes.items() if _size(Path(root, "objects", key)) != size)
    offsets = {key: min(sizes[key], _size(Path(root, "owners", owner, "partial", key)) or 0) for key in missing}
    say({"offsets": offsets, "free": shutil.disk_usage(root).free})


def put(root: str, owner: str, key: str, offset: int, size: int, name: str) -> None:
    partial, found = Path(root, "owners", owner, "partial", key), hashlib.sha256()
    partial.touch()
    with partial.open("r+b") as file:
        for chunk in chunks(file, offset):
            found.update(chunk)
        for chunk in chunks(sys.stdin.buffer, size - offset):
            found.update(chunk)
            file.write(chunk)
        file.truncate()
        if size >= CHUNK:  # A small file that a crash has cut short shows by its size.
            os.fsync(file.fileno())
    if found.hexdigest() != key.rstrip("x"):
        partial.unlink()
        raise ValueError(f"{name} has changed while it was sent. Run the command again")
    partial.chmod(0o755 if key.endswith("x") else 0o644)
    partial.replace(Path(root, "objects", key))


def link(root: str, tree: str, keys: dict[str, str]) -> None:
    (trees := Path(root, "trees")).mkdir(exist_ok=True)
    (made := Path(tempfile.mkdtemp(dir=trees))).chmod(0o775)
    for name, key in keys.items():
        _alive()
        (made / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(Path(root, "objects", key), made / name)
        except OSError:  # SMB shares and buckets have no hard links.
            shutil.copy(Path(root, "objects", key), made / name)
    if any((trees / tree).glob("*")):  # Another command has been quicker.
        shutil.rmtree(made)
    else:
        made.rename(trees / tree)
    say(True)


def remove(root: str, owner: str, folder: str, in_use: list[str]) -> None:
    """Removes a Tuning's folder, and the trees that no other Tuning has or uses. Names the trials that are left."""
    signal.alarm(0)
    own = {path.name for path in Path(root, "owners", owner).glob("*")} - {"partial"}
    for path in (Path(folder), Path(root, "owners", owner)):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
    inodes: set[int] = set()
    for tree in own - {path.name for path in Path(root).glob("owners/*/*")} - set(in_use):
        inodes.update(path.stat().st_ino for path in Path(root, "trees", tree).rglob("*"))
        shutil.rmtree(Path(root, "trees", tree), ignore_errors=True)
    for path in Path(root).glob("objects/*"):
        if (found := path.stat()).st_ino in inodes and found.st_nlink == 1:
            path.unlink()
    say([path.name for path in Path(root).parent.glob("*-*-*-*-*/[!.]*")])


def describe(modules: list[str]) -> None:
    from importlib.util import find_spec

    say({"python": sys.version_info[:2], "missing": [name for name in modules if not find_spec(name)]})


def find(paths: list[str]) -> None:
    """Answers, for each path, with the size of each file at or below it. Only its own links to folders are followed."""

    def below(path: Path) -> dict[str, int]:
        if path.is_dir():
            files = (Path(parent, name) for parent, _, names in os.walk(path, onerror=_raise) for name in names)
        else:  # TensorFlow names a checkpoint by the start of its files' names.
            siblings = path.parent.glob("*")
            files = (each for each in siblings if each == path or (not path.exists() and each.stem == path.name))
        return {str(each): size for each in files if (size := _size(each)) is not None}

    def with_links(path: Path) -> dict[str, int]:
        links = (each for each in path.glob("*") if each.is_symlink() and each.is_dir())
        return {name: size for each in (path, *links) for name, size in below(each).items()}

    say([with_links(Path(path)) for path in paths])


def _raise(error: OSError) -> None:
    raise error


def get(files: list[tuple[str, int, str]]) -> None:
    """Each comes with the length and the hash of what the caller has of it already."""
    for path, offset, known in files:
        with open(path, "rb") as file:
            size, found = (state := os.fstat(file.fileno())).st_size, hashlib.sha256()
            for chunk in chunks(file, min(offset, size)):
                found.update(chunk)
            if found.hexdigest() != known:
                offset, found = file.seek(0), hashlib.sha256()
            say({"offset": offset, "size": size})
            for chunk in chunks(file, size - offset):
                found.update(chunk)
                sys.stdout.buffer.write(chunk)
            if os.fstat(file.fileno()).st_mtime_ns != state.st_mtime_ns:
                raise ValueError(f"{path} has changed while it was read. Run the command again")
            say(found.hexdigest())


def main() -> None:
    os.umask(0o002)
    actions: dict[str, Any] = {
        each.__name__: each for each in (has_tree, lacking, put, link, remove, describe, find, get)
    }
    try:
        _alive()
        while line := sys.stdin.buffer.readline():
            action, arguments = json.loads(line)
            actions[action](**arguments)
    except (OSError, ValueError, EOFError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
