"""Carries the settings that a program has made in its own modules, such as `config.lr = 0.1`, into a local trial.

A local trial imports those modules afresh. Only plain values are carried, and the plain attributes of the user's own
classes and objects. They are put back in place, since other modules may have imported them by name.
"""

from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Container
from types import ModuleType, SimpleNamespace
from typing import Any

_MAX_DEPTH = 6
_PER_TRIAL = {"params", "seed", "name", "output_dir", "restore_from", "restore_step"}
Attributes = dict[str, tuple[bool, Any]]
"""By name, this has True and a plain value, or False and the attributes of an object."""


def collect(modules: list[ModuleType], own: Container[str]) -> dict[str, Attributes]:
    if any(map(_asks_for_its_trial, modules)):  # Its values, and those made from them, must be each trial's own.
        return {}
    return {module.__name__: _attributes(module, own, 0) for module in modules}


def _asks_for_its_trial(module: ModuleType) -> bool:
    """True if importing it calls the client, or reads one of its variables."""
    try:
        with open(module.__file__ or "", "rb") as source:
            code = compile(source.read(), "", "exec")
    except (OSError, SyntaxError):
        return False
    calls_the_client = "rungwise_trial" in code.co_names and _PER_TRIAL.intersection(code.co_names)
    return bool(calls_the_client) or any(str(each).startswith("RUNGWISE_") for each in code.co_consts)


def restore(state: dict[str, Attributes]) -> None:
    for name, attributes in state.items():
        _put(importlib.import_module(name), attributes)


def _attributes(holder: object, own: Container[str], depth: int) -> Attributes:
    found: Attributes = {}
    for name, value in vars(holder).items():
        kind = value if isinstance(value, type) else type(value)
        is_holder = kind.__module__ in own or type(value) in (argparse.Namespace, SimpleNamespace)
        if name.startswith("__"):
            continue
        if _is_plain(value, 0):
            found[name] = True, value
        elif is_holder and hasattr(value, "__dict__") and depth < _MAX_DEPTH // 2 and not hasattr(kind, "__members__"):
            found[name] = False, _attributes(value, own, depth + 1)
    return found


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _MAX_DEPTH and all(_is_plain(each, depth + 1) for each in items)
    is_array = type(value).__module__ == "numpy" and getattr(value, "dtype", "O") != "O"
    return value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, os.PathLike) or is_array


def _put(holder: object, attributes: Attributes) -> None:
    for name, (is_plain, value) in attributes.items():
        old: Any = getattr(holder, "__dict__", {}).get(name)
        if not is_plain and hasattr(old, "__dict__"):
            _put(old, value)
        elif not is_plain and value and isinstance(holder, ModuleType):  # As after `config.args = parser.parse_args()`.
            setattr(holder, name, made := SimpleNamespace())
            _put(made, value)
        elif is_plain and type(old) is type(value) and type(value) in (dict, set):
            old.clear()
            old.update(value)
        elif is_plain and type(old) is type(value) is list:
            old[:] = value
        elif is_plain:
            (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)
