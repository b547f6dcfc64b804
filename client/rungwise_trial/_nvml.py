"""Samples the use and memory of the trial's GPUs through NVML, the driver's library, which does not start CUDA."""

from __future__ import annotations

import _thread
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIRST_SAMPLE, _INTERVAL = 0.5, 1.0
_MAX_GPUS = 16
_latest: list[dict[str, float]] | None = None


def begin() -> None:
    if count := min(_MAX_GPUS, int(os.environ.get("RUNGWISE_CUDA_DEVICES") or 0)):
        import ctypes  # noqa: F401  A fork while the thread imported it would leave the child with its lock.

        _thread.start_new_thread(_watch, (count, os.environ.get("CUDA_VISIBLE_DEVICES")))


def news() -> list[dict[str, float]] | None:
    """Returns the figures for the whole attempt so far, if there has been a sample since the last call."""
    global _latest
    found, _latest = _latest, None
    return found


def _watch(count: int, visible: str | None) -> None:
    global _latest
    import _signal  # type: ignore[import-not-found]

    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())  # They must interrupt the script's own thread.
    time.sleep(_FIRST_SAMPLE)  # A trial that is over by then pays nothing.
    import ctypes

    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return
    names = (visible.split(",") if visible else [str(at) for at in range(count)])[:count]
    handles = [] if nvml.nvmlInit_v2() else [_handle(nvml, name.strip()) for name in names]
    first = int(os.environ.get("PET_NODE_RANK") or 0) * count
    memory, rates = (ctypes.c_ulonglong * 3)(), (ctypes.c_uint * 2)()  # Total, free and used; compute and memory.
    busy, peaks, samples = [0] * count, [0] * count, 0
    while handles and first < _MAX_GPUS:
        found: list[dict[str, float]] = []
        samples += 1
        for at, handle in enumerate(handles[: _MAX_GPUS - first]):
            if not handle or nvml.nvmlDeviceGetMemoryInfo(handle, memory):
                continue
            peaks[at] = max(peaks[at], memory[2])
            found.append({"index": first + at, "samples": samples, "peakMemory": peaks[at], "memory": memory[0]})
            if not nvml.nvmlDeviceGetUtilizationRates(handle, rates):  # A MIG slice has none.
                busy[at] += min(100, rates[0])
                found[-1]["utilization"] = busy[at] / samples / 100
        _latest = found or None
        time.sleep(_INTERVAL)


def _handle(nvml: Any, name: str) -> Any:
    import ctypes

    handle = ctypes.c_void_p()
    if name.isdigit():
        nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(handle))
    else:
        nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(handle))
    return handle
