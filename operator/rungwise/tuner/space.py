"""Search spaces as Python dicts. The Tuning stores a label for each value, and the value travels with the function."""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from typing import Any

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.sdk import bundled, manifests

Keys = tuple[str, ...]
When = str | Mapping[str, Any] | None
_MOST_CHOICES = 1000
_LONGEST_STORED, _LONGEST_LABEL = 1000, 80
_TAIL = 0.001
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\W\d][\w.]*""")


@dataclass(frozen=True)
class Range:
    kind: str
    low: float
    high: float
    step: float | None = None
    log: bool = False
    when: When = None
    near: float | None = None


@dataclass(frozen=True)
class Choice:
    options: list[Any]
    when: When = None


def uniform(
    low: float, high: float, step: float | None = None, *, when: When = None, near: float | None = None
) -> Range:
    """Real numbers from `low` to `high`. With `when`, such as {"kernel": "rbf"}, it is left out of the other points."""
    return Range("float", low, high, step, when=when, near=near)


def log_uniform(low: float, high: float, *, when: When = None, near: float | None = None) -> Range:
    """Real numbers on a log scale, as for a learning rate."""
    return Range("float", low, high, log=True, when=when, near=near)


def integer(
    low: int, high: int, step: int | None = None, log: bool = False, *, when: When = None, near: float | None = None
) -> Range:
    """Whole numbers from `low` to `high`, both included."""
    return Range("int", low, high, step, log, when, near)


def choice(options: Iterable[Any], *, when: When = None) -> Choice:
    """One of these values, which may be of any kind."""
    if isinstance(options, str | Mapping | set | frozenset):
        raise SpecError("choice", f"takes a list of values, got {options!r:.60}.")
    return Choice(list(options), when)


class Choices(dict[str, list[tuple[Any, Any]]]):
    """By parameter, this has what is stored for each value, and the value."""

    @property
    def texts(self) -> list[str]:
        return [value for pairs in self.values() for _, value in pairs if isinstance(value, str)]

    @property
    def unnamed(self) -> list[Any]:
        """These could change while their labels stay the same."""
        return [value for pairs in self.values() for _, value in pairs if _as_json(value) is _NO_JSON]

    def stored(self, name: str, value: Any, path: str) -> Any:
        pairs, plain = self.get(name), _as_json(value)
        same = (label for label, own in pairs or () if own is value)
        for label in chain(same, (label for label, own in pairs or () if repr(own) == repr(value))):
            return label
        if plain is _NO_JSON:
            raise SpecError(path, f"{value!r:.60} is not one of the values of {name}.")
        return plain


class SearchSpace:
    def __init__(self, space: Mapping[str, Any], more: Iterable[Manifest] = ()) -> None:
        """`more` are parameters as a manifest has them."""
        leaves = dict(_leaves(space, ()))
        self.choices, self.keys = Choices(), list(leaves)
        self.parameters = [
            {"name": ".".join(keys)} | self._values(".".join(keys), each) for keys, each in leaves.items()
        ]
        for name in (each.get("name", "") for each in more):
            above = max(
                (keys[:-1] for keys in leaves if name.startswith(".".join([*keys[:-1], ""]))), key=len, default=()
            )
            self.keys.append((*above, name.removeprefix(".".join([*above, ""]))))
        for parameter, (keys, given) in zip(self.parameters, leaves.items(), strict=True):
            if isinstance(given, Range | Choice) and given.when is not None:
                parameter["when"] = self._condition(keys, given.when)

    def stored_point(self, point: Any, path: str, prefix: str = "") -> Any:
        if not isinstance(point, Mapping):
            return point
        names, stored = [".".join(keys) for keys in self.keys], dict[str, Any]()
        for name, value in ((f"{prefix}{key}", value) for key, value in point.items()):
            if isinstance(value, Mapping) and any(each.startswith(f"{name}.") for each in names):
                stored |= self.stored_point(value, path, f"{name}.")
            else:
                stored[name] = self.choices.stored(name, value, path)
        return stored

    def _values(self, name: str, given: Any) -> Manifest:
        path = f"space[{name!r}]"
        if isinstance(given, range) and len(given) > 1:
            ascending = given if given.step > 0 else given[::-1]
            return {"int": {"min": ascending[0], "max": ascending[-1], "step": ascending.step}}
        if isinstance(given, Range):
            bounds = {"min": given.low, "max": given.high, "step": given.step, "log": given.log, "near": given.near}
            if any(_as_json(each) is _NO_JSON for each in bounds.values()):
                raise SpecError(path, f"needs finite numbers, got {given.low!r} and {given.high!r}.")
            return {given.kind: {key: _as_json(value) for key, value in bounds.items() if value is not None}}
        if isinstance(given, tuple | set):
            remedy = "Write rungwise.uniform(low, high), or a list of choices, which may hold just this value."
            raise SpecError(path, f"a {type(given).__name__} could mean a range, choices or one value. {remedy}")
        is_array = not isinstance(given, type) and hasattr(given, "tolist") and len(getattr(given, "shape", "")) > 0
        is_choice = isinstance(given, Choice | list | range) or is_array
        options = given.options if isinstance(given, Choice) else list(given) if is_choice else [given]
        if not 1 <= len(options) <= _MOST_CHOICES:
            remedy = " For data, use a variable outside the space." * bool(options)
            raise SpecError(path, f"needs from 1 to {_MOST_CHOICES} choices, got {len(options)}.{remedy}")
        if any(map(_holds_a_range, options)):
            raise SpecError(path, "a range cannot lie within a choice. Make it a parameter of its own, with when=.")
        self.choices[name] = _labelled(options)
        labels = [label for label, _ in self.choices[name]]
        return ({"choice": labels} if is_choice else {"value": labels[0]}) | manifests.type_of(labels)

    def _condition(self, keys: Keys, when: When) -> str:
        """A name is looked up beside the parameter first, and then further out."""
        names, path = [".".join(each) for each in self.keys], f"space[{'.'.join(keys)!r}]"

        def whole_name(name: str) -> str:
            nearest = (".".join([*keys[:depth], name]) for depth in reversed(range(len(keys))))
            return next((each for each in nearest if each in names), name)

        if isinstance(when, str):
            return _WORD.sub(lambda found: whole_name(found[0]), when)
        if not isinstance(when, Mapping) or not when:
            raise SpecError(path, f"""when must be like {{"kernel": "rbf"}} or "depth > 2", got {when!r:.60}.""")
        parts = []
        for name, wanted in ((whole_name(key), value) for key, value in when.items()):
            if name not in names:
                raise SpecError(path, f"when names no parameter {name!r}.{did_you_mean(name, names)}")
            labels = [
                self.choices.stored(name, each, path) for each in (wanted if isinstance(wanted, list) else [wanted])
            ]
            known = [label for label, _ in self.choices.get(name, ())]
            if unknown := [each for each in labels if known and each not in known]:
                raise SpecError(path, f"when waits for {unknown[0]!r}, which is not one of the values of {name}.")
            parts.append(f"{name} in {labels!r}")
        return " and ".join(parts)


def conditional(given: Any, when: When) -> Range | Choice:
    """Returns a range or a list of values as a parameter that has this condition."""
    given = _from_scipy(given)
    return dataclasses.replace(given, when=when) if isinstance(given, Range | Choice) else choice(given, when=when)


def _leaves(space: Mapping[str, Any], above: Keys) -> Iterator[tuple[Keys, Any]]:
    for key, given in space.items():
        if isinstance(given, dict) and given and all(isinstance(each, str) for each in given):
            yield from _leaves(given, (*above, key))
        elif isinstance(key, str):
            yield (*above, key), _from_scipy(given)
        else:
            raise SpecError("space", f"a parameter's name must be text, got {key!r}.")


def _from_scipy(given: Any) -> Any:
    """A distribution becomes the range that holds nearly all of it, on a log scale if its middle is nearer to that."""
    if not type(given).__module__.startswith("scipy.stats") or not (hasattr(given, "ppf") or hasattr(given, "icdf")):
        return given
    quantile = given.ppf if hasattr(given, "ppf") else given.icdf
    ends = zip(given.support(), (_TAIL, 1 - _TAIL), strict=True)
    low, high = (float(end if math.isfinite(end) else quantile(share)) for end, share in ends)
    is_whole, middle = hasattr(getattr(given, "dist", None), "pmf"), float(quantile(0.5))
    if not is_whole and low == 0 and not math.isfinite(given.support()[1]):
        low = float(quantile(_TAIL))
    log = low > 0 and not is_whole and abs(middle - math.sqrt(low * high)) < abs(middle - (low + high) / 2)
    return Range("int", int(low), int(high)) if is_whole else Range("float", low, high, log=log)


def _holds_a_range(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(_from_scipy(value), Range | Choice) or any(map(_holds_a_range, inner))


_NO_JSON = object()


def _as_json(value: Any) -> Any:
    """Returns _NO_JSON for what JSON cannot show, or only at length."""

    def plain(each: Any) -> Any:
        if type(each).__module__ == "numpy" and each.size <= _LONGEST_STORED:
            each = each.tolist()
        if type(each) in (list, tuple):
            return list(map(plain, each))
        if type(each) is dict and all(type(key) is str for key in each):
            return {key: plain(item) for key, item in each.items()}
        if each is None or type(each) in (str, bool, float) or (type(each) is int and abs(each) < 2**53):
            return each
        raise ValueError

    try:
        return found if len(json.dumps(found := plain(value), allow_nan=False)) <= _LONGEST_STORED else _NO_JSON
    except (ValueError, AttributeError):
        return _NO_JSON


def _labelled(options: list[Any]) -> list[tuple[Any, Any]]:
    is_same, pairs = bundled.client("_function").is_same, list[tuple[Any, Any]]()
    for value in options:
        label, number = _label(value) if (plain := _as_json(value)) is _NO_JSON else plain, 1
        if plain is not _NO_JSON and any(repr(value) == repr(own) for _, own in pairs):
            continue
        while any(is_same(label, other) for other, _ in pairs):
            label = _label(value) + (f" #{number}" if number > 1 else "")
            number += 1
        pairs.append((label, value))
    return pairs


def _label(value: Any) -> str:
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        return name
    shown = f"{{{', '.join(sorted(map(repr, value)))}}}" if isinstance(value, set | frozenset) else repr(value)
    text = " ".join(re.sub(r"(?: object)? at 0x[0-9a-fA-F]+|__main__\.", "", shown).split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."
