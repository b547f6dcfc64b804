"""Pickles a function with the state of the user's modules that it reaches.

The stream holds the function, the space's values, and then patches: (holder, name, value). A trial imports the user's
modules where it can, and otherwise starts with empty ones. The patches make either look as they do in the caller.
"""

import contextlib
import functools
import gc
import hashlib
import importlib
import io
import logging
import operator
import os
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from rungwise.tuner.reach import Reach, asks_for_its_trial, is_own, locate

Patch = tuple[object, str | int, object]
_SMALLEST_MAPPED = 1 << 16
_PLACES = {"__file__", "__path__", "__firstlineno__", "__cached__", "__spec__", "__loader__"}
_COMPILED_BY_PYDANTIC = {f"__pydantic_{each}__" for each in ("core_schema", "validator", "serializer")}
_LONGEST_NAME = 200
_OUR_CALLS = (importlib.import_module, pkgutil.resolve_name)
"""The pickle itself has these, so they say nothing of the function."""
_REGISTRY = threading.RLock()
"""All threads share cloudpickle's list of the modules that go by value."""
_CACHED = functools._lru_cache_wrapper
_NOWHERE = SimpleNamespace(write=lambda _: None)


class _Globals(dict[str, object]):
    """This stands for a module's variables, so that functions which travel by value share them again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (_Call(importlib.import_module, self["__name__"]),)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: object, on_buffer: Callable[[pickle.PickleBuffer], object]) -> None:
        super().__init__(file, protocol=5, buffer_callback=on_buffer)

    def reducer_override(self, thing: Any) -> Any:
        if is_own(thing):
            return importlib.import_module, (thing.__name__,)
        if isinstance(thing, FunctionType) and (module := _home(thing)):
            self.globals_ref.setdefault(id(thing.__globals__), _Globals(__name__=module.__name__))
        if isinstance(thing, _CACHED) and _goes_by_value(thing.__module__):  # It knows only how to go by name.
            return operator.call, (_Call(functools.lru_cache, *thing.cache_parameters().values()), thing.__wrapped__)
        return super().reducer_override(thing)


class Bundle(_Pickler):
    def __init__(self, function: object, choices: object, reach: Reach, for_cluster: bool) -> None:
        self._file, self.buffers = io.BytesIO(), list[memoryview]()
        super().__init__(self._file, self._take_buffer)
        self._reach, self._for_cluster = reach, for_cluster
        self._met: dict[int, Any] = {}
        self._done: set[tuple[int, str | int]] = set()
        self._asking: dict[str, bool] = {}
        self._sets: dict[int, tuple[object, _Call]] = {}
        self.patches: list[Patch] = []
        self._rebuilt = {
            each.__name__ for each in list(sys.modules.values()) if is_own(each) and self._is_rebuilt(each)
        }
        with self.by_value():
            self.dump(function)
            self.dump(choices)
            while due := [each for each in self._candidates() if (id(each[0]), each[1]) not in self._done]:
                for patch in due:
                    self._add(patch)
        self.content = self._file.getvalue()

    @property
    def rebuilt(self) -> dict[str, list[str]]:
        """These are the modules that a trial does not import, each with the variables that stay behind."""
        names = {name for each in self._reach.modules for name in _with_parents(each)} & self._rebuilt
        sent = {name: self._reach.wanted(name) if name in self._reach.modules else [] for name in names - {"__main__"}}
        return {
            name: sorted(
                key for key, value in vars(sys.modules[name]).items() if key not in keys and _is_variable(key, value)
            )
            for name, keys in sent.items()
        }

    @contextlib.contextmanager
    def by_value(self) -> Iterator[None]:
        with _REGISTRY, contextlib.ExitStack() as stack:
            for name in self._rebuilt - cloudpickle.list_registry_pickle_by_value() - {"__main__"}:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            yield

    def persistent_id(self, thing: Any) -> object:
        """It sees texts and sets too, which `reducer_override` does not. The client takes an id for the value."""
        if (kind := type(thing)) is str and len(thing) <= _LONGEST_NAME and ("." in thing or "/" in thing):
            self._reach.note_text(thing)
        elif kind is set and len(thing) > 1 and all(type(each) is str for each in thing):
            return self._sets.setdefault(id(thing), (thing, _Call(operator.call, _KEPT_ORDER, list(thing))))[1]
        return None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, logging.Logger):
            return logging.getLogger, (thing.name,), thing.level, None, None, logging.Logger.setLevel
        if isinstance(thing, PurePath):
            self._reach.note_text(str(thing))
        elif isinstance(thing, _CACHED) and is_own(sys.modules.get(thing.__module__)):
            self._met[id(thing)] = thing
        if isinstance(thing, ModuleType):
            self._reach.hold(thing) if is_own(thing) else self._reach.libraries.add(thing.__name__)
        elif isinstance(thing, type | FunctionType):
            self._meet(thing)
        elif callable(thing) and isinstance(inner := getattr(thing, "__dict__", {}).get("__wrapped__"), FunctionType):
            self._meet(inner)
        return super().reducer_override(thing)

    def _is_rebuilt(self, module: ModuleType) -> bool:
        if self._for_cluster or module.__name__ == "__main__" or getattr(module.__spec__, "_initializing", False):
            return True
        found = locate(module.__name__)
        is_found = found and found.origin == getattr(module.__spec__, "origin", None)
        return not is_found and not _is_editable(module.__name__)

    def _take_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _SMALLEST_MAPPED:
            self.buffers.append(raw)
        return raw.nbytes < _SMALLEST_MAPPED

    def _meet(self, thing: Any) -> None:
        """What goes by name is not pickled, so its parts are looked at here."""
        module = sys.modules.get(thing.__module__ or "")
        if id(thing) in self._met or thing in _OUR_CALLS:
            return
        if isinstance(thing, FunctionType) and (_home(thing) or module is None or is_own(module)):
            self._reach.note_function(thing)
        elif not is_own(module):
            self._reach.libraries.add(thing.__module__ or "")
            self._reach.names.add(thing.__name__)
            return
        self._met[id(thing)] = thing
        if is_own(module) and module:
            self._reach.modules[module.__name__] = module
        if isinstance(thing, type):
            parts = [*thing.__bases__, *(each for member in vars(thing).values() for each in _functions_in(member))]
        else:
            parts = [value for _, value in _cells(thing)]
        for part in parts:
            if isinstance(part, type | FunctionType):
                self._meet(part)

    def _candidates(self) -> Iterator[Patch]:
        reach = self._reach
        reach.follow_texts()
        names = reach.names | reach.words
        for name, module in list(reach.modules.items()):
            wanted = reach.wanted(name)
            if name not in self._rebuilt and reach.looks_up_names:
                wanted += [key for key, value in vars(module).items() if _is_plain(value) and key[:2] != "__"]
            yield from ((module, key, vars(module)[key]) for key in wanted)
        for thing in list(self._met.values()):
            yield from _hidden_state(thing, names)
            if isinstance(thing, _CACHED) or not _is_named(thing):
                continue
            if thing.__module__ in self._rebuilt:  # So that the trial can pickle it, and its instances.
                module, top = sys.modules[thing.__module__], thing.__qualname__.partition(".")[0]
                yield module, top, vars(module)[top]
            elif isinstance(thing, FunctionType):
                yield from ((thing, key, getattr(thing, key)) for key in ("__code__", "__defaults__", "__kwdefaults__"))
                yield from ((thing, at, value) for at, value in _cells(thing) if not callable(value))
                yield from ((thing, key, value) for key, value in vars(thing).items() if key in names)
            elif not issubclass(thing, Enum):
                for key, value in vars(thing).items():
                    is_data = not hasattr(value, "__get__") and (key in names or _is_plain(value))
                    if key[:2] != "__" and (is_data or (isinstance(value, FunctionType) and value.__name__ != key)):
                        yield thing, key, value

    def _add(self, patch: Patch) -> None:
        holder, name, value = patch
        if (id(holder), name) in self._done:
            return
        self._done.add((id(holder), name))
        home = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
        if (home not in self._rebuilt or name == "<cache>") and not self._can_replace(value):
            return
        self.patches.append(patch)
        # A module that is only the holder must not count as one whose attributes the code reads.
        self.dump((_Call(importlib.import_module, home) if isinstance(holder, ModuleType) else holder, name, value))

    def _can_replace(self, value: object) -> bool:
        """An imported module makes its own lock, connection or sentinel, and its own answers from the client."""
        values = value if isinstance(value, tuple) else value.values() if isinstance(value, dict) else [value]
        if any(type(each) is object for each in values):
            return False
        if not (callable(value) or isinstance(value, ModuleType | CodeType)) and self._asks_for_its_trial():
            return False
        return can_pickle(value)

    def _asks_for_its_trial(self) -> bool:
        for name, module in self._reach.modules.items():
            if name not in self._asking and name != "__main__":
                self._asking[name] = asks_for_its_trial(module)
        return any(self._asking.values())


class _Call:
    """This is unpickled as the call's result."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


# Named, since this process may have the client under another name.
_KEPT_ORDER = _Call(pkgutil.resolve_name, "rungwise_trial._state:KeptOrder")


class _Fingerprinter(_Pickler):
    """Leaves out what differs between two runs of the same program: places in files, the order of sets, addresses."""

    def persistent_id(self, thing: Any) -> object:
        if type(thing) is str:  # As new bytes, since a pickle also shows which equal strings are one object.
            is_id = thing in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
            return b"" if is_id else thing.encode(errors="replace")
        if type(thing) is CodeType:
            names = thing.co_names, thing.co_varnames, thing.co_freevars, thing.co_argcount
            return fingerprint([thing.co_code, list(thing.co_consts), repr(names)]).encode()
        if type(thing) in (set, frozenset):
            return "".join(
                sorted(repr(each) if type(each) in (str, int) else fingerprint(each) for each in thing)
            ).encode()
        if type(thing) is dict and "__pydantic_core_schema__" in thing:  # These follow from its fields.
            return [[key, value] for key, value in thing.items() if key not in _PLACES | _COMPILED_BY_PYDANTIC]
        if type(thing) is dict and thing.keys() & _PLACES:
            return [[key, value] for key, value in thing.items() if key not in _PLACES]
        if type(thing).__module__ == "torch.storage":
            torch = sys.modules["torch"]
            content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(
                getattr(thing, "_untyped_storage", thing).cpu()
            )
            return hashlib.sha256(content.numpy()).digest()
        return None


def fingerprint(thing: object) -> str:
    """Returns a hash of code and data."""
    found = hashlib.sha256()
    _Fingerprinter(SimpleNamespace(write=found.update), lambda buffer: found.update(buffer.raw())).dump(thing)
    return found.hexdigest()[:10]


def can_pickle(value: object) -> bool:
    try:
        _Pickler(_NOWHERE, lambda _: False).dump(value)
    except Exception:
        return False
    return True


def _home(function: FunctionType) -> ModuleType | None:
    """Returns the user's module whose variables the function has."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if is_own(module) and vars(module) is function.__globals__ else None


def _hidden_state(thing: Any, names: set[str]) -> Iterator[Patch]:
    """Returns what Python keeps for a function or class outside its variables. The client knows these names."""
    if isinstance(thing, _CACHED) and isinstance(thing.__wrapped__, FunctionType) and thing.cache_info().currsize:
        yield thing, "<cache>", _cached_calls(thing)
    elif isinstance(thing, FunctionType) and {"registry", "dispatch"} <= vars(thing).keys():
        yield thing, "<registry>", dict(vars(thing)["registry"])
    elif isinstance(thing, type) and "__subclasses__" in names:
        yield thing, "<subclasses>", type.__subclasses__(thing)


def _cached_calls(cached: Any) -> list[tuple[tuple[object, ...], dict[str, object], object]]:
    """Returns the arguments and the result of each call. Only the garbage collector can see them."""
    held, settings = gc.get_referents(cached), cached.cache_parameters()
    if settings["maxsize"] is None:
        entries = list(next(each for each in held if type(each) is dict and each is not vars(cached)).items())
    else:
        links = [place for place, each in enumerate(held) if getattr(each, "__name__", "") == "_lru_list_elem"]
        entries = [(held[place - 2], held[place - 1]) for place in links]
    calls = []
    for key, result in entries:  # A key is the arguments, a bare object, names and values in turn, and perhaps types.
        parts = key if type(key) is tuple else (key,)
        mark = next((place for place, each in enumerate(parts) if type(each) is object), None)
        count = len(parts) // (1 + settings["typed"]) if mark is None else mark
        named = parts[count + 1 :] if mark is not None else ()
        named = named[: (len(named) - count) // 3 * 2] if settings["typed"] else named
        calls.append((parts[:count], dict(zip(named[::2], named[1::2], strict=True)), result))
    return calls


def _goes_by_value(module: str) -> bool:
    return module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()


def _is_named(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__ or "")
    return (
        is_own(module)
        and functools.reduce(lambda at, key: getattr(at, key, None), thing.__qualname__.split("."), module) is thing
    )


def _is_editable(name: str) -> bool:
    """True for a package that `pip install -e` has made known through a finder of its own."""
    finders = (
        each for each in sys.meta_path if "editable" in f"{type(each).__module__} {getattr(each, '__module__', '')}"
    )
    return any(each.find_spec(name.partition(".")[0], None) for each in finders)


def _with_parents(name: str) -> list[str]:
    return [name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)]


def _is_variable(key: str, value: object) -> bool:
    return not key.startswith("__") and not isinstance(value, ModuleType)


def _functions_in(member: object) -> list[object]:
    return [member, *(getattr(member, key, None) for key in ("__func__", "fget", "fset", "func", "__wrapped__"))]


def _cells(function: FunctionType) -> Iterator[tuple[int, object]]:
    for place, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It is empty.
            yield place, cell.cell_contents


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < 6 and all(_is_plain(each, depth + 1) for each in items)
    return value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, os.PathLike)
