"""Turns a function into a folder that a trial can run: a script, the pickle, and cloudpickle itself."""

import contextlib
import hashlib
import inspect
import io
import json
import os
import runpy
import site
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from rungwise.sdk import FunctionError, bundled

SCRIPT = "rungwise_function.py"
MAX_BYTES = 1_000_000_000
MAX_PACKED_BYTES_ON_A_CLUSTER = 900_000
_MAX_BYTES_ON_A_CLUSTER = 40_000_000
_PLACES = {"__file__", "__path__", "__firstlineno__", "__cached__", "__spec__", "__loader__"}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_SCRIPT = """try:  # So that a reused pod loads them only once.
{imports}
except ImportError:
    pass
from rungwise_trial._function import run

if __name__ == "__main__":
    run(__file__)
"""


class _TooLarge(Exception):
    pass


class _Buffer(io.BytesIO):
    limit = MAX_BYTES

    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > self.limit:
            raise _TooLarge
        return super().write(content)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that the pickle needs."""

    def __init__(self, file: _Buffer) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
        elif isinstance(thing, type | FunctionType):
            self.modules.add(thing.__module__ or "")
        return super().reducer_override(thing)


def pack(function: Callable[..., object], settings: dict[str, object], for_cluster: bool) -> dict[str, bytes]:
    """The files by their paths. Raises FunctionError."""
    with _own_modules_by_value() if for_cluster else contextlib.nullcontext():
        try:
            pickled, modules = _dump(function, _MAX_BYTES_ON_A_CLUSTER if for_cluster else MAX_BYTES)
            if for_cluster and len(zlib.compress(pickled)) > MAX_PACKED_BYTES_ON_A_CLUSTER:
                raise _TooLarge
        except _TooLarge:
            raise FunctionError(_too_large(function, for_cluster)) from None
        except Exception as error:
            raise FunctionError(_cannot_pickle(function, error)) from None
    own = {each.__name__ for each in _own_modules()} | {"__main__"}
    if state := not for_cluster and _state_of_modules(function, modules):
        pickled += cloudpickle.dumps(state)
    imports = [f"    import {name}" for name in list(sys.modules) if name in modules and name not in own]
    script = _SCRIPT.format(imports="\n".join(filter(_is_importable, imports)) or "    pass")
    about = settings | {"python": sys.version_info[:2]}
    library = Path(cloudpickle.__file__).parent.glob("*.py") if for_cluster else ()
    files = {SCRIPT: script.encode(), "function.pickle": pickled, "function.json": json.dumps(about).encode()}
    return files | {f"cloudpickle/{file.name}": file.read_bytes() for file in library}


class _Fingerprinter(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between two runs of the same program: places in files, the order of sets, addresses."""

    def persistent_id(self, thing: Any) -> object:
        if type(thing) is str:  # As new bytes, since a pickle also shows which equal strings are one object.
            return (
                b"" if thing in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID else thing.encode(errors="replace")
            )
        if type(thing) is CodeType:
            names = thing.co_names, thing.co_varnames, thing.co_freevars, thing.co_argcount
            reads_variables = {"environ", "getenv"}.intersection(thing.co_names)
            variables = [os.environ.get(each) for each in thing.co_consts if reads_variables and type(each) is str]
            return fingerprint([thing.co_code, list(thing.co_consts), repr(names), variables]).encode()
        if type(thing) in (set, frozenset):
            return "".join(
                sorted(repr(each) if type(each) in (str, int) else fingerprint(each) for each in thing)
            ).encode()
        if type(thing) is dict and thing.keys() & _PLACES:
            return [[key, value] for key, value in thing.items() if key not in _PLACES]
        if type(thing).__module__ == "torch.storage":
            return bytes(
                sys.modules["torch"].empty(0, dtype=sys.modules["torch"].uint8).set_(thing.untyped().cpu()).numpy()
            )
        return None


def fingerprint(thing: object, for_cluster: bool = False) -> str:
    """Returns a hash of a function's code and of all that it takes along."""
    found = hashlib.sha256()
    with _own_modules_by_value() if for_cluster else contextlib.nullcontext():
        _Fingerprinter(SimpleNamespace(write=found.update)).dump(thing)
    return found.hexdigest()[:10]


def revision_of(function: Callable[..., object], for_cluster: bool) -> str:
    state = None if for_cluster else _state_of_modules(function, _dump(function, MAX_BYTES)[1])
    return fingerprint([function, state], for_cluster)


def _state_of_modules(function: object, needed: set[str]) -> dict[str, Any]:
    """Returns the settings in those of the user's modules that the function can reach."""
    own = {each.__name__: each for each in _own_modules()}
    reached = [
        name for name in own if name in needed or name in getattr(getattr(function, "__code__", 0), "co_names", ())
    ]
    for name in reached:
        values = vars(own[name]).values()
        named = {each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", "") for each in values}
        reached += (other for other in own if other in named and other not in reached)
    module_state = runpy.run_path(str(bundled.CLIENT / "_module_state.py"))  # The client need not be installed.
    found: dict[str, Any] = module_state["collect"]([own[name] for name in sorted(reached)], own)
    return found


def digest(files: dict[str, bytes]) -> str:
    found = hashlib.sha256()
    for content in files.values():
        found.update(content)
    return found.hexdigest()[:12]


def write(files: dict[str, bytes], folder: Path) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def own_search_path() -> list[str]:
    """Where this process finds modules that a new interpreter would not."""
    return [str(Path(each).absolute()) for each in sys.path if not each.startswith(_INSTALLED) and Path(each).is_dir()]


def _is_importable(line: str) -> bool:
    name = line.split()[-1]
    return all(map(str.isidentifier, name.split("."))) and not name.startswith("cloudpickle")


def _dump(thing: object, limit: int) -> tuple[bytes, set[str]]:
    buffer = _Buffer()
    buffer.limit = limit
    pickler = _Pickler(buffer)
    pickler.dump(thing)
    return buffer.getvalue(), pickler.modules


def _own_modules() -> Iterator[ModuleType]:
    """The user's source files, as opposed to installed packages."""
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if type(module) is ModuleType and module.__name__ == name else ""
        is_ours = name.partition(".")[0] in ("rungwise", "rungwise_trial", "__main__")
        if file.endswith(".py") and not (is_ours or file.startswith(_INSTALLED) or "-packages" in file):
            yield module


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """The image does not have them."""
    with contextlib.ExitStack() as stack:
        for module in _own_modules():
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _variables(function: object, seen: set[int]) -> Iterator[tuple[str, object]]:
    """What it takes from outside itself, also through the user's other functions."""
    seen.add(id(function))
    used = dict(getattr(function, "keywords", {}))  # Of a functools.partial.
    if isinstance(function, FunctionType):
        found = inspect.getclosurevars(function)
        used = {**found.globals, **found.nonlocals}
    for name, value in used.items():
        if not (isinstance(value, FunctionType) and value.__module__ == getattr(function, "__module__", None)):
            yield name, value
        elif id(value) not in seen:
            yield from _variables(value, seen)


def _cannot_pickle(function: object, error: Exception) -> str:
    what = "something"
    for name, value in _variables(function, set()):
        try:
            _dump(value, _MAX_BYTES_ON_A_CLUSTER)
        except _TooLarge:
            continue
        except Exception:
            what = f"`{name}`, a {type(value).__name__}"
            break
    return f"The function uses {what}, which cannot be pickled ({error}). Create it inside the function."


def _too_large(function: object, for_cluster: bool) -> str:
    def size(value: object) -> float:
        try:
            return len(_dump(value, _MAX_BYTES_ON_A_CLUSTER)[0])
        except Exception:
            return getattr(value, "nbytes", MAX_BYTES)

    largest = max(_variables(function, set()), key=lambda each: size(each[1]), default=None)
    limit = "900 kB, compressed, to a cluster" if for_cluster else "1 GB"
    advice = "Load it inside the function, from a file, a volume or a bucket."
    culprit = f" The largest part is `{largest[0]}`." if largest else ""
    return f"A function can take along at most {limit}.{culprit} {advice}"
