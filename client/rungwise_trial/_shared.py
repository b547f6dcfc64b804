"""A data set that one trial of a reused pod loads, and the others map into memory."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any, TypeVar

    T = TypeVar("T")

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_ALIGNMENT = 64


def shared(load: Callable[..., T], *arguments: object) -> T:
    """`load(*arguments)`, worked out once in a reused pod. Elsewhere it is just that call.

    It is worked out again for other arguments, or other values of the variables that `load` uses. NumPy arrays and
    CPU tensors in it are mapped, not copied, and what a trial changes stays its own.
    """
    folder = os.environ.get("RUNGWISE_SHARED_DIR")
    if not folder:
        return load(*arguments)

    import fcntl
    import hashlib
    import pickle
    from pathlib import Path

    if not hasattr(load, "__code__") or hasattr(load, "__self__"):
        raise TypeError("shared() needs a plain function: give it all that its result depends on as arguments")
    try:
        key = pickle.dumps((_inputs(load, set()), arguments))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"shared() cannot tell whether {load.__name__} has the same inputs as before: {error}"
        ) from None
    file = Path(folder, hashlib.sha256(key).hexdigest())
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not file.exists():
            _write(file, load(*arguments))
    result: T = _map(file)
    return result


def _inputs(value: Any, seen: set[object]) -> object:
    """Of a function: its code, and the defaults and variables that it uses. A tuned parameter may be among them."""
    import inspect
    import marshal

    if inspect.ismodule(value) or inspect.isclass(value) or (inspect.isfunction(value) and value in seen):
        return value.__name__
    if not inspect.isfunction(value):
        return value
    seen.add(value)
    codes = [value.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    is_own = "-packages" not in codes[0].co_filename and not codes[0].co_filename.startswith(_STANDARD_LIBRARY)
    names = sorted({name for code in codes for name in code.co_names} & value.__globals__.keys()) if is_own else []
    used = [*(value.__globals__[name] for name in names), *(cell.cell_contents for cell in value.__closure__ or ())]
    # Later versions of marshal write references, which depend on what else is in memory.
    return marshal.dumps(codes[0], 2), value.__defaults__, value.__kwdefaults__, [_inputs(each, seen) for each in used]


def _write(file: Path, value: object) -> None:
    import io
    import pickle

    class Pickler(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            torch = sys.modules.get("torch")
            if torch is None or type(item) is not torch.Tensor or item.requires_grad or "numpy" not in sys.modules:
                return NotImplemented
            try:
                return _as_tensor, (item.contiguous().numpy(),)
            except (TypeError, RuntimeError):  # on a GPU, sparse, or of a type that NumPy lacks
                return NotImplemented

    buffers: list[pickle.PickleBuffer] = []
    Pickler(stream := io.BytesIO(), protocol=5, buffer_callback=buffers.append).dump(value)
    with file.with_suffix(".partial").open("wb") as partial:
        pickle.dump((stream.getvalue(), [buffer.raw().nbytes for buffer in buffers]), partial)
        for buffer in buffers:
            partial.write(bytes(-partial.tell() % _ALIGNMENT))
            partial.write(buffer.raw())
    file.with_suffix(".partial").rename(file)


def _map(file: Path) -> Any:
    import mmap
    import pickle

    with file.open("rb") as opened:
        (pickled, sizes), position = pickle.load(opened), opened.tell()
        memory = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY))
    buffers = []
    for size in sizes:
        position += -position % _ALIGNMENT
        buffers.append(memory[position : position + size])
        position += size
    return pickle.loads(pickled, buffers=buffers)


def _as_tensor(array: object) -> object:
    import importlib

    return importlib.import_module("torch").from_numpy(array)
