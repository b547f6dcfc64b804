"""Points that a user gives, whole or in part: `initialPoints`, a baseline, and the changes of a rerun."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from pydantic import JsonValue

from rungwise.api.base import NUMBER_PATTERN
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.api.spec import Parameter
from rungwise.api.values import Params, identity


def read_point(point: Params, parameters: Sequence[Parameter], path: str) -> Params:
    """The point with flat names. Its values may lie outside their ranges."""
    by_name, given = {parameter.name: parameter for parameter in parameters}, Params()
    for name, value in _flatten(point, by_name, prefix=""):
        if name not in by_name:
            raise SpecError(path, f"unknown parameter {name[:128]!r}.{did_you_mean(name, by_name)}")
        if name in given:
            raise SpecError(path, f"gives {name!r} twice.")
        is_range = by_name[name].float or by_name[name].int
        # PyYAML reads 1e-4 as a string.
        given[name] = float(value) if is_range and isinstance(value, str) and _is_number(value) else value
    return given


def matches(given: Params, params: Params) -> bool:
    return all(name in params and identity(params[name]) == identity(value) for name, value in given.items())


def within_ranges(parameters: Sequence[Parameter], params: Params) -> bool:
    """False for the point of a trial that an edit has since left outside."""
    for parameter in (each for each in parameters if each.name in params):
        value, bounds = params[parameter.name], parameter.float or parameter.int
        if bounds and not (isinstance(value, int | float) and bounds.min <= value <= bounds.max):
            return False
        if parameter.choice and value not in parameter.choice:
            return False
    return True


class Backlog:
    """The initial points that have yet to run, by their place in the list. Each trial stands for at most one."""

    def __init__(self, points: Mapping[int, Params]) -> None:
        self.points = dict(points)

    def note(self, params: Params) -> None:
        """Call it with each trial's point, in the order of the trials."""
        if (place := next((at for at, given in self.points.items() if matches(given, params)), None)) is not None:
            del self.points[place]


def _is_number(text: str) -> bool:
    return re.fullmatch(NUMBER_PATTERN, text) is not None


def _flatten(point: Params, names: Collection[str], prefix: str) -> Iterator[tuple[str, JsonValue]]:
    for key, value in point.items():
        name = prefix + key
        if isinstance(value, dict) and any(known.startswith(f"{name}.") for known in names):
            yield from _flatten(value, names, f"{name}.")
        else:
            yield name, value
