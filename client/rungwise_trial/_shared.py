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
_PER_TRIAL = {
    "argv",
    "environ",
    "getenv",
    "parse_args",
    "parse_known_args",
    "FLAGS",
    "globals",
    "eval",
    "exec",
    "modules",
}


class _Unseen(Exception):
    """The loader depends on something that cannot be compared from one trial to the next."""


def shared(load: Callable[..., T], *arguments: object) -> T:
    """`load(*arguments)`, worked out once in a reused pod. Elsewhere it is just that call.

    The result is shared only while `load` depends on nothing but its arguments, plain variables and libraries. NumPy
    arrays and CPU tensors in it are mapped, not copied, and what a trial changes stays its own.
    """
    folder = os.environ.get("RUNGWISE_SHARED_DIR")
    if not folder:
        return load(*arguments)

    import fcntl
    from pathlib import Path

    try:
        file = Path(folder, _key(load, arguments))
    except _Unseen as cause:
        _advise(f"it uses {cause}")
        return load(*arguments)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not file.exists():
            before, value = _random_state(), load(*arguments)
            if any(_random_state()[name] != state for name, state in before.items()):
                _advise("it draws from a global random generator")
                return value
            _write(file, value)
    result: T = _map(file)
    return result


def _advise(cause: str) -> None:
    from rungwise_trial import _process

    if reporter := _process.reporter():
        remedy = "Pass what it needs as arguments, and it is loaded only once."
        reporter.warn("NotShared", f"trial.shared calls its function in every trial, because {cause}. {remedy}")


def _is_own(module: object) -> bool:
    """True for the user's code, whose state a trial may have set from its parameters."""
    file = getattr(module, "__file__", None) or ""
    if not file:
        return getattr(module, "__name__", "") == "__main__" or bool(getattr(module, "__path__", None))
    if "rungwise_trial" in file:  # It hands out the parameters.
        return True
    return "-packages" not in file and not file.startswith(_STANDARD_LIBRARY)


def _key(load: object, arguments: object) -> str:
    import hashlib
    import inspect
    import io
    import marshal
    import pickle

    seen: set[object] = set()

    def inputs(function: Any) -> object:
        codes = [function.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        names = {name for code in codes for name in code.co_names}
        known = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
        for name in sorted(names - known.keys()):  # It is an attribute, or a module that the function imports.
            if name in _PER_TRIAL or _is_own(sys.modules.get(name)):
                raise _Unseen(name)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        # Later versions of marshal write references, which depend on what else is in memory.
        return marshal.dumps(codes[0], 2), function.__defaults__, function.__kwdefaults__, vars(function), known, cells

    class Pickler(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if item is os.environ or item is os.getenv:
                raise _Unseen("the environment")
            if inspect.ismodule(item) or inspect.isclass(item):
                if _is_own(item if inspect.ismodule(item) else sys.modules.get(item.__module__)):
                    raise _Unseen(f"your own {'module' if inspect.ismodule(item) else 'class'} {item.__name__}")
                return (str, (item.__name__,)) if inspect.ismodule(item) else NotImplemented
            if not inspect.isfunction(item) or not _is_own(sys.modules.get(item.__module__ or "__main__")):
                return NotImplemented
            is_new = item not in seen
            seen.add(item)
            return str, (inputs(item) if is_new else item.__name__,)

    try:
        Pickler(stream := io.BytesIO()).dump((load, arguments))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise _Unseen(f"something that cannot be pickled ({error})") from None
    return hashlib.sha256(stream.getvalue()).hexdigest()


def _random_state() -> dict[str, object]:
    readers: dict[str, Callable[[Any], object]] = {
        "random": lambda module: module.getstate(),
        "numpy.random": lambda module: (module.get_state()[1].tobytes(), module.get_state()[2]),
        "torch": lambda module: module.get_rng_state().tolist(),
    }
    return {name: read(sys.modules[name]) for name, read in readers.items() if name in sys.modules}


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
