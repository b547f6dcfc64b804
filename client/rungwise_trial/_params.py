"""The trial's parameters, merged into the script's defaults."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping

from rungwise_trial import _preloading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

callers: dict[str, tuple[bool, set[int]]] = {}
"""For `_unread`: each file that asked, whether it is the main script, and the lines."""


def params(defaults: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A copy of `defaults` with the trial's parameters merged in deeply. `model.layers` is `["model"]["layers"]`."""
    _preloading.refuse("params()")
    caller = sys._getframe(1)
    is_main = caller.f_globals.get("__name__") in ("__main__", "__mp_main__")
    callers.setdefault(caller.f_code.co_filename, (is_main, set()))[1].add(caller.f_lineno)
    merged: dict[str, Any] = {}
    for layer in (defaults or {}, _from_environment()):
        for name, value in layer.items():
            first, *rest = name.split(".") if isinstance(name, str) else [name]
            for part in reversed(rest):
                value = {part: value}
            _merge(merged, {first: value})
    return merged


def _from_environment() -> dict[str, Any]:
    text = os.environ.get("RUNGWISE_PARAMS") or "{}"
    try:
        parsed = json.loads(text)
    except ValueError as error:
        raise ValueError(f"RUNGWISE_PARAMS is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"RUNGWISE_PARAMS must be a JSON object, got {text[:80]}")
    return parsed


def _merge(target: dict[str, Any], source: Mapping[str, Any]) -> None:
    for key, value in source.items():
        if isinstance(value, Mapping):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge(target[key], value)
        else:
            target[key] = value
