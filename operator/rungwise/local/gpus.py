"""This machine's GPUs, and how the local runs on it share them out."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from rungwise.api import hashes

_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")  # ROCm reads both, and prefers the first.
_DEVICE = re.compile(r"^(?:GPU (\d+):|\s+MIG ).*\(UUID: (\S+)\)", re.MULTILINE)


def find_gpus() -> tuple[str, ...]:
    if (listed := _listed()) is None:
        return tuple(_installed())
    devices = (device.strip() for device in listed.split(","))
    return tuple(takewhile(lambda device: re.match(r"\d|GPU-|MIG-", device), devices))  # CUDA stops at -1 too.


def variables(gpus: Sequence[str]) -> dict[str, str]:
    """Returns what shows a trial just these."""
    lists = {name: ",".join(gpus) for name in _LISTS if name in os.environ or name == "CUDA_VISIBLE_DEVICES"}
    return lists | ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpus and _listed() is None else {})  # As nvidia-smi counts.


class Lease(NamedTuple):
    gpus: list[str]
    locks: ExitStack
    """Closing it gives the GPUs back. The kernel does that if the run dies."""


class Gpus:
    """Hands out one run's GPUs. Runs that list the same ones take turns."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._taken = names, set[int]()
        self._turn = ExitStack()
        self._is_next = False

    def take(self, count: int) -> Lease | None:
        """Returns None if too few are free. Call it again soon, or else `stop_waiting`."""
        own = [place for place in range(len(self._names)) if place not in self._taken]
        if not count or len(own) < count:
            return None if count else Lease([], ExitStack())
        # Whoever waits for another run goes next. Otherwise that run would take its GPUs again at once.
        self._is_next = self._is_next or _lock(f"next-{hashes.digest(sorted(self._keys))}", self._turn)
        with ExitStack() as locks:
            places: list[int] = []
            for place in own if self._is_next else ():
                places += [place] * (len(places) < count and _lock(self._keys[place], locks))
            if len(places) < count:
                return None
            self.stop_waiting()
            self._taken.update(places)
            locks.callback(self._taken.difference_update, places)
            return Lease([self._names[place] for place in places], locks.pop_all())

    def stop_waiting(self) -> None:
        self._turn.close()
        self._is_next = False

    @property
    def unused(self) -> int:
        """This many are not held by this run."""
        return len(self._names) - len(self._taken)

    @cached_property
    def _keys(self) -> list[str]:
        """A batch system calls each job's first GPU 0, so the UUID counts. A GPU may be listed twice, to share it."""
        uuids = _installed()
        return [f"{uuids.get(name, name)[:60]}-{self._names[:at].count(name)}" for at, name in enumerate(self._names)]


def _lock(key: str, locks: ExitStack) -> bool:
    """A name in Linux's abstract socket namespace is a lock for all users, which needs no file."""
    if sys.platform == "linux":
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0rungwise-gpu-{key}")
        except OSError:
            lock.close()
            return False
        locks.enter_context(lock)
    return True


def _listed() -> str | None:
    return next((os.environ[name] for name in _LISTS if name in os.environ), None)


def _installed() -> dict[str, str]:
    """Returns the UUIDs by index, since some launchers need numbers. A split GPU is there as its MIG slices."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    devices = _DEVICE.findall(listing)
    if all(index for index, _ in devices):
        return dict(devices)
    # CUDA's numbers differ from nvidia-smi's once there are slices.
    following = [*(index for index, _ in devices[1:]), "last"]
    return {uuid: uuid for (index, uuid), after in zip(devices, following, strict=True) if not index or after}
