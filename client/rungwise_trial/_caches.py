"""Carries compiled kernels and downloaded models from pod to pod, through the Tuning's volume.

Libraries keep their usual folders, and never write to the volume. So nothing that the image holds is hidden, a killed
compiler leaves no broken file for others, and a model that is too large for the volume does not fill it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MOST_BYTES, MOST_OF_THE_ROOM = 64 << 30, 0.25
_LINKED_FROM = 32 << 20
"""A download or a precompiled header of this size is read from the volume, and not copied."""
_PARTIAL, _ABANDONED_SECONDS = ".rungwise-partial", 600
_UNFINISHED = (".lock", ".incomplete", ".partial", ".tmp", ".pch", _PARTIAL)
_WORTH_SECONDS = 5
_COMPILED = ("inductor", "triton", "jax")
_folders: dict[str, str] = {}
_imported_at = time.time()


def begin() -> None:
    """Fills this pod's caches from the volume, once for the pod."""
    if _folders or not (os.environ.get("RUNGWISE_CACHE_DIR") or "RUNGWISE_VOLUMES" in os.environ):
        return
    with contextlib.suppress(OSError):  # With a read-only root, the libraries have no cache either.
        _folders.update(_usual_folders())
        if shared := os.environ.get("RUNGWISE_CACHE_DIR"):
            _turn_on_jax_cache()
            _fetch_once(shared)


def share() -> None:
    """Copies what is new in this pod's caches to the volume, as far as it fits."""
    if not (shared := os.environ.get("RUNGWISE_CACHE_DIR")):
        return
    with contextlib.suppress(OSError):
        room = None
        for name, path, relative in _made_here():
            if os.path.lexists(target := os.path.join(shared, _place(name), relative)):
                continue
            room = _room(shared) if room is None else room
            if (size := os.lstat(path).st_size) <= room:
                room -= size
                _copy(path, target)


def advice() -> str | None:
    if not _folders or os.environ.get("RUNGWISE_CACHE_DIR"):
        return None
    with contextlib.suppress(OSError):
        files = [os.lstat(path) for _, path, _ in _made_here()]
        if files and (seconds := max(each.st_mtime for each in files) - _imported_at) >= _WORTH_SECONDS:
            size = sum(each.st_size for each in files) / 1e6
            return (
                f"Each new pod compiles or downloads again: {size:.0f} MB in this one, in up to {seconds:.0f}s. "
                "Add `checkpoints: {}` to the spec of a new Tuning, and its trials share that through a volume."
            )
    return None


def inductor_folder() -> str:
    """Returns the folder that torch.compile uses unless it is told another."""
    import getpass
    import tempfile

    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")


def _usual_folders() -> dict[str, str]:
    """Leaves out each cache that a variable has moved."""
    home, inductor = os.path.expanduser("~"), inductor_folder()
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    usual = {
        "inductor": (inductor, "TORCHINDUCTOR_CACHE_DIR"),
        "triton": (os.path.join(home, ".triton", "cache"), "TRITON_CACHE_DIR", "TRITON_HOME"),
        "jax": (os.path.join(os.path.dirname(inductor), "rungwise-jax"), "JAX_COMPILATION_CACHE_DIR"),
        "huggingface": (os.path.join(cache, "huggingface", "hub"), "HF_HUB_CACHE", "HF_HOME", "HUGGINGFACE_HUB_CACHE"),
        "torch": (os.path.join(cache, "torch", "hub", "checkpoints"), "TORCH_HOME"),
    }
    return {
        name: folder
        for name, (folder, *variables) in usual.items()
        if all(os.environ.get(each, folder) == folder for each in variables)  # PyTorch sets its own, to the default.
    }


def _turn_on_jax_cache() -> None:
    if folder := _folders.get("jax"):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        if (config := getattr(sys.modules.get("jax"), "config", None)) and not config.jax_compilation_cache_dir:
            config.update("jax_compilation_cache_dir", folder)


def _fetch_once(shared: str) -> None:
    import fcntl

    with open(inductor_folder() + ".rungwise", "a") as note:
        fcntl.flock(note, fcntl.LOCK_EX)  # The pod's other ranks wait here.
        if os.fstat(note.fileno()).st_mtime >= _pod_began() and os.fstat(note.fileno()).st_size:
            return
        for name, folder in _folders.items():
            for path, relative in _files(os.path.join(shared, _place(name))):
                with contextlib.suppress(OSError):
                    if not os.path.lexists(target := os.path.join(folder, relative)):
                        may_link = name not in _COMPILED or path.endswith(".gch")
                        _copy(path, target, as_link=may_link and os.lstat(path).st_size >= _LINKED_FROM)
        note.write("fetched")


def _made_here() -> Iterator[tuple[str, str, str]]:
    began = _pod_began()
    for name, folder in _folders.items():
        for path, relative in _files(folder):
            with contextlib.suppress(OSError):
                if os.lstat(path).st_mtime >= began and _is_whole(path):
                    yield name, path, relative


def _files(folder: str) -> Iterator[tuple[str, str]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("tmp"))
        for name in (each for each in names if not each.endswith(_UNFINISHED) and not each.startswith("tmp")):
            yield (path := os.path.join(parent, name)), os.path.relpath(path, folder)


def _is_whole(path: str) -> bool:
    """The libraries rename a finished file into place, but compilers write in place.

    A linker writes the section table last, and GCC the mark at the start of a precompiled header.
    """
    if os.path.islink(path):
        return not os.path.isabs(os.readlink(path))
    if not path.endswith((".so", ".o", ".gch")):
        return True
    import struct

    with open(path, "rb") as file:
        magic, table, entry, entries = struct.unpack("<4s36xQ10xHH2x", file.read(64).ljust(64))
    return bool(magic == b"gpch" or (magic == b"\x7fELF" and 0 < table + entry * entries <= os.path.getsize(path)))


def _copy(source: str, target: str, as_link: bool = False) -> None:
    """The file appears whole or not at all. If another trial is already copying it, that one finishes the job."""
    import shutil

    os.makedirs(os.path.dirname(target), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        if as_link or os.path.islink(source):
            os.symlink(source if as_link else os.readlink(source), target)
            return
        with contextlib.suppress(FileNotFoundError):
            if time.time() - os.path.getmtime(target + _PARTIAL) > _ABANDONED_SECONDS:
                os.remove(target + _PARTIAL)
        with open(source, "rb") as original, open(target + _PARTIAL, "xb") as copy:
            try:
                shutil.copyfileobj(original, copy, 1 << 20)
                copy.flush()
                if os.fstat(copy.fileno()).st_size != os.path.getsize(target + _PARTIAL):
                    return  # It was taken for abandoned, and that file is another trial's.
                os.rename(target + _PARTIAL, target)
            except OSError:
                os.remove(target + _PARTIAL)
                raise


def _room(shared: str) -> float:
    """Returns the bytes that may be added. Checkpoints need the rest of the volume."""
    os.makedirs(shared, exist_ok=True)
    used = sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(shared) for name in names)
    disk = os.statvfs(shared)
    return min(MOST_BYTES, MOST_OF_THE_ROOM * (disk.f_bavail * disk.f_frsize + used)) - used


def _place(name: str) -> str:
    """The libraries tell their own versions apart, but compiled code also depends on the system and the processor."""
    return f"{name}-{_system()}" if name in _COMPILED else name


@functools.cache
def _system() -> str:
    import zlib

    facts = [sys.version]
    for path, start in (("/etc/os-release", "PRETTY_NAME"), ("/proc/cpuinfo", ("flags", "Features"))):
        with contextlib.suppress(OSError), open(path) as lines:
            facts.append(next((line for line in lines if line.startswith(start)), ""))
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def _pod_began() -> float:
    """The kubelet mounts the token as it prepares the pod. What is older came with the image."""
    return os.lstat(os.environ["RUNGWISE_TOKEN_FILE"]).st_mtime
