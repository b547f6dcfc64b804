"""Imports the shared modules, and refuses any that leaves the process unfit to fork."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from rungwise_trial import _preloading
from rungwise_trial.supervisor import _tree

# Opened when CUDA or ROCm starts, whichever library starts it, and not by a mere query through NVML.
_GPU_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")
_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)
_NEEDED_TO_THE_END = ("sys", "builtins", "__main__", "__mp_main__", "encodings")
_THREAD_EXIT_SECONDS = 1.0


class Refused(Exception):
    def __init__(self, module: str, cause: str) -> None:
        super().__init__(f"podReuse.preload: {module} is refused because {cause}. Import it in the script instead.")
        self.module, self.cause = module, cause


def preload(listed: list[str], guessed: list[str]) -> None:
    """A guessed name need not be a module at all."""
    importlib.import_module("rungwise_trial._reporter")
    earlier = set(sys.modules)
    shared: list[str] = []
    atexit.register(_spare_from_teardown, shared)  # before the modules' own exit handlers, so that it runs after them
    _preloading.is_under_way = True
    for module in [*listed, *guessed]:
        count = len(sys.modules)
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            if module in guessed and isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "?"):
                continue
            traceback.print_exc()
            raise Refused(module, f"importing it failed ({type(error).__name__}: {error})") from None
        if len(sys.modules) != count and (cause := _fork_hazard()):
            raise Refused(module, cause)
    _preloading.is_under_way = False
    shared += (name for name in sys.modules if not name.startswith(_NEEDED_TO_THE_END))
    if sys.modules.keys() - earlier:
        _skip_native_destructors()
    # Otherwise each trial's garbage collector would walk, and so copy, every page of the shared modules.
    gc.collect()
    gc.freeze()


def _spare_from_teardown(names: list[str]) -> None:
    """Taking the shared modules apart would be most of a trial's exit. The script's own objects end as usual."""
    modules = [sys.modules.pop(name, None) for name in names]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))


def _skip_native_destructors() -> None:
    """C's exit handlers run last first: a trial's own, then these two, and so never those of the shared libraries."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # glibc has it, musl does not
        libc.on_exit(libc._exit, None)
        libc.on_exit(libc.fcloseall, None)


def _fork_hazard() -> str | None:
    cuda = sys.modules.get("torch.cuda")
    if (cuda is not None and cuda.is_initialized()) or any(path in _GPU_DEVICES for path in _open_files()):
        return "it starts CUDA, which a forked process cannot use"
    if _tree.reap()[1]:
        return "it starts a process, which would not outlive the first trial"
    threads = [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]
    if threads := threads or _native_threads():
        return f"it leaves threads running ({', '.join(sorted(set(threads)))}), whose locks a fork would copy"
    return None


def _open_files() -> list[str]:
    paths = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            paths.append(os.readlink(link))
    return paths


def _native_threads() -> list[str]:
    """Those that outlast a trial fork. A pool that is prepared for one, like OpenBLAS's, stops its threads first."""
    if not _other_threads():
        return []
    pid = os.fork()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while (threads := _other_threads()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return threads


def _other_threads() -> list[str]:
    names = []
    for task in Path("/proc/self/task").iterdir():
        if task.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                names.append((task / "comm").read_text().strip())
    return [name for name in names if name not in _FORK_SAFE_THREADS]
