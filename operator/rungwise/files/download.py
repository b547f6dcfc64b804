"""Brings files from a volume into a folder: checked, and going on from whatever has arrived before."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath

from rungwise.files.channel import Channel, Progress, TransferError


def download(
    channel: Channel, files: Mapping[str, tuple[str, int]], folder: Path, notify: Callable[[str], None]
) -> dict[str, str]:
    """`files` has the path and the size on the volume, by the name in the folder. Returns each one's SHA-256."""
    targets = {name: inside(folder, name) for name in files}
    present = {name: partial if (partial := _partial(path)).exists() else path for name, path in targets.items()}
    begun = {name: (path.stat().st_size, _hash(path)) for name, path in present.items() if path.is_file()}
    begun = {name: begun.get(name, (0, hashlib.sha256())) for name in files}
    progress = Progress("Fetching", sum(size for _, size in files.values()), notify)
    channel.tell("get", files=[(files[name][0], size, found.hexdigest()) for name, (size, found) in begun.items()])
    digests = {}
    for name, target in targets.items():
        head, partial = channel.answer(), _partial(target)
        found = begun[name][1] if head["offset"] else hashlib.sha256()
        progress.add(head["offset"])
        target.parent.mkdir(parents=True, exist_ok=True)
        if head["offset"]:
            present[name].replace(partial)
        with partial.open("ab" if head["offset"] else "wb") as file:
            for chunk in channel.read(head["size"] - head["offset"]):
                found.update(chunk)
                file.write(chunk)
                progress.add(len(chunk))
        digests[name] = found.hexdigest()
        if channel.answer() != digests[name]:
            partial.unlink()
            raise TransferError(f"{name} was damaged on the way. Run the command again.")
        partial.replace(target)
    return digests


def inside(folder: Path, name: str) -> Path:
    """Whoever could write to the volume has chosen the name."""
    path = folder / name
    climbs = ".." in PureWindowsPath(name).parts or "\0" in name
    if climbs or not all(each.resolve().is_relative_to(folder.resolve()) for each in (path, _partial(path))):
        raise TransferError(f"The file {name!r:.200} would lie outside {folder}, so nothing is fetched.")
    return path


def _partial(path: Path) -> Path:
    return path.with_name(f".{hashlib.sha256(path.name.encode(errors='replace')).hexdigest()[:16]}.partial")


def _hash(path: Path) -> "hashlib._Hash":
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
