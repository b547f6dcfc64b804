"""The GPU as trials and tests see it. With REHEARSE set, it is a pretence: locked files stand for its memory."""

import fcntl
import os
import subprocess
import tempfile
from pathlib import Path

IS_REAL = not os.environ.get("REHEARSE")
NAME = "cuda" if IS_REAL else "cpu"
_held = []


def _query(field):
    gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0]
    command = ["nvidia-smi", f"--id={gpu}", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def share_in_use():
    if IS_REAL:
        return _query("memory.used") / _query("memory.total")
    total = 0
    for path in Path().glob("held-*"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                total += float(path.name.split("-")[1])
    return total


def take(share):
    """Holds this share of the memory until the process ends."""
    import torch

    if IS_REAL:
        _held.append(torch.empty(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda"))
    elif share + share_in_use() > 1:
        raise torch.OutOfMemoryError("CUDA out of memory.")
    else:
        fcntl.flock(tempfile.mkstemp(prefix=f"held-{share}-", dir=".")[0], fcntl.LOCK_EX)
