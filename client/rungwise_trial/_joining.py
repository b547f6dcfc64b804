"""Notices a trial of several pods in which each trains a model of its own."""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FunctionType

_KNOWS_OF_PEERS = re.compile(
    rb"PET_[A-Z]|MASTER_ADDR|(?<![A-Z_])(NODE_)?RANK|WORLD_SIZE|init_process_group|distributed\.init"
)


def warning() -> str | None:
    if not (nodes := os.environ.get("RUNGWISE_NODES")):
        return None
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        size = distributed.get_world_size()
        if size >= int(nodes) and str(size) != os.environ.get("LOCAL_WORLD_SIZE"):
            return None
    elif any(map(_KNOWS_OF_PEERS.search, _own_sources())):  # It may use another library, or have left its group.
        return None
    return (
        f"The trial has {nodes} pods, but this one has not joined the others, so each trains a model of its own. "
        "Start a script that uses torch.distributed with torchrun, or set nodes to 1."
    )


def _own_sources() -> Iterator[bytes]:
    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    foreign = (os.path.dirname(os.__file__), os.path.dirname(__file__))
    own = (each for each in files if isinstance(each, str) and each.endswith(".py") and not each.startswith(foreign))
    for file in ["/proc/self/cmdline", *(each for each in own if "-packages" not in each)]:
        with contextlib.suppress(OSError), open(file, "rb") as source:
            yield source.read()
    # A tuned function, or code given to exec, has no file.
    for frame, _ in traceback.walk_stack(None):
        functions = (each for each in list(frame.f_locals.values()) if isinstance(each, FunctionType))
        codes = (frame.f_code, *(each.__code__ for each in functions))
        yield from (marshal.dumps(code) for code in codes if not code.co_filename.startswith(foreign[1]))
