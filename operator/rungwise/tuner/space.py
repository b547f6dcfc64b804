"""Search spaces as Python dicts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError

Keys = tuple[str, ...]
_MOST_CHOICES = 1000


@dataclass(frozen=True)
class Range:
    kind: str
    low: float
    high: float
    step: float | None = None
    log: bool = False


def uniform(low: float, high: float, step: float | None = None) -> Range:
    """Real numbers from `low` to `high`."""
    return Range("float", low, high, step)


def log_uniform(low: float, high: float) -> Range:
    """Real numbers on a log scale, as for a learning rate."""
    return Range("float", low, high, log=True)


def integer(low: int, high: int, step: int | None = None, log: bool = False) -> Range:
    """Whole numbers from `low` to `high`, both included."""
    return Range("int", low, high, step, log)


def parameters(space: Mapping[str, Any], above: Keys = ()) -> Iterator[tuple[Keys, Manifest]]:
    """Each parameter of the spec, with the keys that lead to it in the space."""
    for key, given in space.items():
        keys = (*above, str(key))
        name = ".".join(keys)
        if isinstance(given, Mapping) and given:
            yield from parameters(given, keys)
        else:
            yield keys, {"name": name} | _values(f"space[{name!r}]", given)


def _values(path: str, given: Any) -> Manifest:
    if isinstance(given, Range):
        bounds = {"min": given.low, "max": given.high, "step": given.step, "log": given.log}
        return {given.kind: {key: _plain(path, value) for key, value in bounds.items() if value is not None}}
    if isinstance(given, tuple):
        raise SpecError(path, "a tuple could mean a range or choices. Write rungwise.uniform(low, high), or a list.")
    if isinstance(given, range) and given[:1]:
        ascending = given if given.step > 0 else given[::-1]
        if len(given) > 1:
            return {"int": {"min": ascending[0], "max": ascending[-1], "step": ascending.step}}
    value = _plain(path, list(given) if isinstance(given, range) else given)
    options = value if isinstance(value, list) else [value]
    if not 1 <= len(options) <= _MOST_CHOICES:
        raise SpecError(path, f"needs from 1 to {_MOST_CHOICES} choices, got {len(options)}.")
    # Kubernetes stores 1.0 as 1, so the type is said.
    kinds = {type(each) for each in options} & {int, float}
    typed = {"type": "mixed" if int in kinds else "float"} if float in kinds else {}
    return {"choice" if isinstance(value, list) else "value": value} | typed


def _plain(path: str, value: Any) -> Any:
    """As JSON can hold it."""
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's arrays and numbers.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(path, each) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(path, each) for key, each in value.items()}
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise SpecError(
        path,
        f"holds {value!r:.60}, which cannot be stored as JSON. For a range use rungwise.uniform, log_uniform or "
        "integer, outside any list. For objects, list their names and look them up in the function.",
    )
