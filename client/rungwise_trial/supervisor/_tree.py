"""The processes below this one."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections import defaultdict

_PR_SET_CHILD_SUBREAPER = 36
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that no session or double fork gets away."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def descendants() -> list[int]:
    children = defaultdict(list)
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            children[int(stat.read().rpartition(b")")[2].split()[1])].append(int(entry))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def children() -> set[int]:
    """With those that have ended and are not reaped, so that none can slip through between two looks."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as listed:
            return set(map(int, listed.read().split()))
    except FileNotFoundError:  # The kernel was built without that list.
        return set(descendants())


def kill_all(but: int | None = None) -> None:
    for pid in (each for each in descendants() if each != but):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of children that have ended, as a shell gives them, and whether any child is left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if pid == 0:
            return codes, True
        codes[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def oom_kills() -> int:
    """How many processes the kernel has killed in this container for lack of memory."""
    for path in _OOM_COUNTERS:
        with contextlib.suppress(OSError), open(path) as counters:
            return sum(int(line.split()[1]) for line in counters if line.startswith("oom_kill "))
    return 0
