"""This process's one reporter, and what becomes of it at a fork and at exit."""

from __future__ import annotations

import atexit
import os
import sys

from rungwise_trial import _caches, _interruption, _nvml, _preloading, _stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rungwise_trial._reporter import Reporter

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in /proc/self/stat

# By process id, so that a fork made from C, which runs no Python hooks, is noticed too.
_reporters: dict[int, Reporter] = {}
_main_pid: int | None = None
_exiting = False


def begin(*, forked_by_supervisor: bool = False) -> None:
    global _main_pid
    _set_default_variables()
    if not forked_by_supervisor:
        _caches.begin()
    if os.environ.get("RUNGWISE_REPORT_URL") and (forked_by_supervisor or not _started_as_child()):
        _main_pid = os.getpid()
        _stacks.arm(delay=0.25 * forked_by_supervisor)
        _nvml.begin()


def reporter() -> Reporter | None:
    """None outside a trial."""
    return _reporters.get(os.getpid()) or _create_reporter()


def _set_default_variables() -> None:
    """For a template with envFrom, in which the operator cannot see what is set already."""
    if given := os.environ.get("RUNGWISE_DEFAULTS"):
        import json

        for name, value in json.loads(given).items():
            os.environ.setdefault(name, value)


def _create_reporter() -> Reporter | None:
    _preloading.refuse("report()")
    if not os.environ.get("RUNGWISE_REPORT_URL"):
        return None

    from rungwise_trial._reporter import Reporter
    from rungwise_trial._settings import Settings

    pid = os.getpid()
    ancestors = [ancestor for owner, ancestor in list(_reporters.items()) if owner != pid]
    created = Reporter(Settings(), is_child=pid != _main_pid, parent=ancestors[-1] if ancestors else None)
    created.exiting = _exiting
    if created.is_child and "multiprocessing.util" in sys.modules:
        # multiprocessing ends its children without running atexit.
        sys.modules["multiprocessing.util"].Finalize(None, _finish, exitpriority=0)
    return _reporters.setdefault(pid, created)


def _started_as_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and (
        multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False)
    ):
        return True
    try:
        with open("/proc/self/stat", "rb") as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


def _finish() -> None:
    global _exiting
    _exiting = _interruption.is_too_late = True
    current = _reporters.get(os.getpid())
    if current is not None:
        current.finish()


atexit.register(_finish)
