"""Runs the function that `rungwise.tune` packed beside a script, as if it were called where it came from."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import pickle
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from rungwise_trial import _libraries, _returns, _state

ARRAYS = "rungwise-arrays"
ALIGNMENT = 64
_CANNOT_LOAD = 86


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, value: object) -> object:
        return value


def run(script: str) -> None:
    settings, function, choices = load(script)
    _returns.report(function(point(json.loads(os.environ["RUNGWISE_PARAMS"]), settings["keys"], choices)), settings)


def load(script: str) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """A worker that the function spawns does this too, and so finds the same classes, functions and variables."""
    folder = os.path.dirname(os.path.abspath(script))
    with open(os.path.join(folder, "function.json"), "rb") as file:
        settings = json.load(file)
    theirs, ours = ("{}.{}".format(*version) for version in (settings["python"], sys.version_info))
    if theirs != ours:
        _give_up(f"The function comes from Python {theirs}, but the image has {ours}. Use an image with {theirs}.")
    for name in (each for each in settings.get("withheld", ()) if each not in os.environ):
        remedy = "Set it in `template`, or unset it before you call `tune`."
        _give_up(f"The function reads ${name}, which was not sent since its name looks secret. {remedy}")
    try:
        _take_callers_place(settings, folder)
        with open(os.path.join(folder, "function.pickle"), "rb") as file:
            stream = _Unpickler(file, buffers=_buffers(folder, settings.get("buffers", ())))
            function, choices = stream.load(), stream.load() if "patches" in settings else {}
            for _ in range(settings.get("patches", 0)):
                _patch(*stream.load())
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:600]
        _give_up(f"A trial cannot load the function ({cause}). It needs the same libraries, in the same versions.")
    _send_by_value(settings.get("modules", {}))
    _libraries.set_generators(settings.get("generators"))
    return settings, function, choices


def point(stored: dict[str, Any], all_keys: list[list[str]], choices: dict[str, Any]) -> dict[str, Any]:
    """Returns the caller's own values, nested as the space was. `choices` has each with what is stored for it."""
    paths = {".".join(keys): keys for keys in all_keys}
    params: dict[str, Any] = {}
    for keys in all_keys:  # A nested dict is there even if nothing in it is active.
        inner = params
        for each in keys[:-1]:
            inner = inner.setdefault(each, {})
        if ".".join(keys) in stored:
            inner[keys[-1]] = _own_value(stored[".".join(keys)], choices.get(".".join(keys), ()))
    return params | {name: value for name, value in stored.items() if name not in paths}


def is_same(stored: object, other: object) -> bool:
    """Kubernetes stores 1.0 as 1, but true is not 1."""
    return stored == other and isinstance(stored, bool) == isinstance(other, bool)


def _own_value(stored: object, pairs: Any) -> object:
    return next((value for label, value in pairs if is_same(label, stored)), stored)


def _take_callers_place(settings: dict[str, Any], folder: str) -> None:
    if sys.modules.get("__mp_main__", sys.modules["__main__"]) is not sys.modules["__main__"]:
        sys.modules["__main__"] = sys.modules["__mp_main__"]  # As multiprocessing will in a moment.
    else:
        sys.argv[:] = settings.get("argv", sys.argv)
    # A spawned worker then imports this script by name, while `__file__` is free to be the caller's.
    sys.modules["__main__"].__spec__ = ModuleSpec("rungwise_function", None)
    for name, value in settings.get("variables", {}).items():
        os.environ.setdefault(name, value)
    _libraries.set_settings(settings.get("libraries", {}))
    for name, left_behind in sorted(settings.get("modules", {}).items()):
        _create_module(name, left_behind, folder)


def _create_module(name: str, left_behind: list[str], folder: str) -> None:
    def missing(attribute: str) -> NoReturn:
        if attribute in left_behind:  # An AttributeError could turn into a default.
            remedy = f"Write `{name}.{attribute}` somewhere in the function, and it travels too."
            raise LookupError(f"{name}.{attribute} was not sent, since the function does not name it. {remedy}")
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__getattr__=missing, __path__=[os.path.join(folder, *name.split("."))])
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    parent, _, own = name.rpartition(".")
    if parent in sys.modules:
        setattr(sys.modules[parent], own, module)


def _send_by_value(created: dict[str, object]) -> None:
    """The workers of joblib start without this script, and could not import these modules."""
    for library in ("cloudpickle", "joblib.externals.cloudpickle"):
        for name in created if library in sys.modules else ():
            sys.modules[library].register_pickle_by_value(sys.modules[name])


def _buffers(folder: str, sizes: list[int]) -> Iterator[memoryview]:
    """All trials share these pages, and what one of them changes stays its own."""
    path = json.loads(os.environ.get("RUNGWISE_DATA") or "{}").get(ARRAYS) or os.path.join(folder, ARRAYS)
    with open(path, "rb") as file:
        memory, position = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)), 0
    for size in sizes:
        yield memory[position : position + size]
        position += size + -size % ALIGNMENT


def _patch(holder: Any, name: str | int, value: object) -> None:
    if name in _state.RESTORE:
        _state.RESTORE[name](holder, value)
    elif isinstance(name, int):
        holder.__closure__[name].cell_contents = value
    elif isinstance(holder, type):
        with contextlib.suppress(TypeError):  # Its metaclass is written in C.
            type.__setattr__(holder, name, value)
    else:
        setattr(holder, name, value)


def _give_up(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(_CANNOT_LOAD)
