"""The values that one searched parameter may take. Samplers see each domain as the interval from 0 to 1."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from random import Random

from pydantic import JsonValue

from rungwise.api.base import NUMBER_PATTERN, show
from rungwise.api.errors import SpecError
from rungwise.api.spec import FloatRange, IntRange, Parameter
from rungwise.api.values import MAX_PARAMS_BYTES, brief, identity, json_size

MAX_INTEGER = 2**53
MAX_FLOAT = 1e300
SIGNIFICANT_DIGITS = 6
NUDGE_FACTORS = (0.8, 1.2)
NUDGE_SHARE = 0.1


class Domain(ABC):
    count: int | None
    """How many values there are; None for a continuous range."""
    ordered: bool
    """Whether values that are close on the unit interval are alike."""

    @abstractmethod
    def from_unit(self, unit: float) -> JsonValue: ...

    @abstractmethod
    def to_unit(self, value: JsonValue, beyond: bool = False) -> float | None:
        """None if the value lies outside the domain. With `beyond`, a number outside a range is at its nearer end."""

    def position(self, value: JsonValue) -> float | None:
        """Like `to_unit`, but a number outside a range lies outside 0 to 1."""
        return self.to_unit(value)

    @abstractmethod
    def member(self, value: JsonValue) -> JsonValue:
        """The domain's own form of a value. Raises ValueError, saying why, if it has none."""

    @abstractmethod
    def landmarks(self) -> Iterator[JsonValue]:
        """Every value in order, or for a continuous range its ends and its middle."""

    @abstractmethod
    def nudge(self, value: JsonValue, rng: Random) -> JsonValue:
        """A value near this member."""

    def draw(self, rng: Random) -> JsonValue:
        return self.from_unit(rng.random())


class Choice(Domain):
    def __init__(self, options: Sequence[JsonValue]) -> None:
        self.options = options
        self.count = len(options)
        self._indexes = {identity(option): index for index, option in enumerate(options)}
        numbers = [option for option in options if isinstance(option, int | float) and not isinstance(option, bool)]
        self.ordered = len(numbers) == len(options) > 2 and sorted(numbers) in (numbers, numbers[::-1])

    def from_unit(self, unit: float) -> JsonValue:
        return self.options[min(int(unit * len(self.options)), len(self.options) - 1)]

    def to_unit(self, value: JsonValue, beyond: bool = False) -> float | None:
        index = self._indexes.get(identity(value))
        return None if index is None else (index + 0.5) / len(self.options)

    def member(self, value: JsonValue) -> JsonValue:
        if (index := self._indexes.get(identity(value))) is None:
            raise ValueError(f"{brief(value)} is not one of {brief(list(self.options))}")
        return self.options[index]

    def landmarks(self) -> Iterator[JsonValue]:
        return iter(self.options)

    def nudge(self, value: JsonValue, rng: Random) -> JsonValue:
        if not self.ordered:
            return value
        return self.options[_neighbour(self._indexes[identity(value)], rng.choice((-1, 1)), len(self.options))]


class Range(Domain):
    """Numbers from low to high. The unit interval covers `edges`, which lie half a step beyond stepped bounds."""

    ordered = True

    def __init__(self, low: float, high: float, log: bool, edges: tuple[float, float]) -> None:
        self.low, self.high, self.log = low, high, log
        self._start, self._end = map(math.log, edges) if log else edges

    def to_unit(self, value: JsonValue, beyond: bool = False) -> float | None:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        if not self.low <= value <= self.high:
            return float(value > self.high) if beyond else None
        return self.position(value)

    def position(self, value: JsonValue) -> float | None:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        number = (math.log(value) if value > 0 else -math.inf) if self.log else value
        width = self._end - self._start
        return min(max((number - self._start) / width, -1), 2) if width else 0.5

    def takes(self, value: JsonValue) -> bool:
        """Whether a value is of its type, inside the bounds or not."""
        return type(value) is int or (type(value) is float and (value.is_integer() or type(self.low) is float))

    def _stretch(self, unit: float) -> float:
        position = self._start + unit * (self._end - self._start)
        return math.exp(position) if self.log else position

    def _number_within(self, value: JsonValue) -> float:
        # PyYAML reads 1e-4 as a string.
        if isinstance(value, str) and re.fullmatch(NUMBER_PATTERN, value):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"expected a number, got {brief(value)}")
        if not self.low <= value <= self.high:
            raise ValueError(f"{brief(value)} is outside the range from {self.low} to {self.high}")
        return value

    def _nudged(self, value: JsonValue, upwards: bool) -> float:
        number = self._number_within(value)
        if self.log:
            return number * NUDGE_FACTORS[upwards]
        # A factor would never move 0, and would throw 0.99 out of [0.9, 0.999].
        return number + (self.high - self.low) * (NUDGE_SHARE if upwards else -NUDGE_SHARE)


class Continuous(Range):
    count = None

    def __init__(self, low: float, high: float, log: bool) -> None:
        super().__init__(low, high, log, (low, high))
        narrowness = max(abs(low), abs(high)) / (high - low)
        self._digits = min(17, SIGNIFICANT_DIGITS + max(0, round(math.log10(narrowness))))

    def from_unit(self, unit: float) -> JsonValue:
        return self._tidy(self._stretch(unit))

    def member(self, value: JsonValue) -> JsonValue:
        return float(self._number_within(value))

    def landmarks(self) -> Iterator[JsonValue]:
        return iter((self.low, self.from_unit(0.5), self.high))

    def nudge(self, value: JsonValue, rng: Random) -> JsonValue:
        return self._tidy(self._nudged(value, upwards=rng.random() < 0.5))

    def _tidy(self, number: float) -> float:
        return min(max(float(f"{number:.{self._digits}g}"), self.low), self.high)


class Stepped(Range):
    """low, low + step and so on, computed in exact decimal arithmetic."""

    count: int

    def __init__(self, low: float, high: float, step: float, log: bool, kind: type[int] | type[float]) -> None:
        exact = [Fraction(repr(number)) for number in (low, high, step)]
        self._denominator = math.lcm(*(number.denominator for number in exact))
        self._first, end, self._stride = (int(number * self._denominator) for number in exact)
        self._step, self._kind = step, kind
        self.count = (end - self._first) // self._stride + 1
        last = self._at(self.count - 1)
        super().__init__(low, last, log, (max(low - step / 2, low / 2) if log else low - step / 2, last + step / 2))

    def from_unit(self, unit: float) -> JsonValue:
        return self._at(self._nearest(self._stretch(unit)))

    def member(self, value: JsonValue) -> JsonValue:
        number = self._number_within(value)
        if (nearest := self._at(self._nearest(number))) != number:
            raise ValueError(f"{brief(value)} is not on a step of this range; the nearest value is {nearest}")
        return nearest

    def landmarks(self) -> Iterator[JsonValue]:
        return map(self._at, range(self.count))

    def nudge(self, value: JsonValue, rng: Random) -> JsonValue:
        upwards = rng.random() < 0.5
        before, after = self._nearest(self._number_within(value)), self._nearest(self._nudged(value, upwards))
        return self._at(after if after != before else _neighbour(before, 1 if upwards else -1, self.count))

    def _at(self, index: int) -> float:
        numerator = self._first + index * self._stride
        return numerator if self._kind is int else numerator / self._denominator

    def _nearest(self, number: float) -> int:
        return min(max(round((number - self.low) / self._step), 0), self.count - 1)


def domain_of(parameter: Parameter, path: str) -> Domain | None:
    """None for a derived parameter. A constant is a choice of one."""
    if parameter.expression is not None:
        return None
    if parameter.float is not None:
        return _range(parameter.float, f"{path}.float")
    if parameter.int is not None:
        return _range(parameter.int, f"{path}.int")
    if parameter.choice is None:
        _check_value(parameter.value, f"{path}.value")
        return Choice([parameter.value])
    seen: dict[str, int] = {}
    for index, option in enumerate(parameter.choice):
        _check_value(option, f"{path}.choice[{index}]")
        if (first := seen.setdefault(identity(option), index)) != index:
            raise SpecError(f"{path}.choice[{index}]", f"{brief(option)} repeats choice[{first}].")
    return Choice(parameter.choice)


def _range(bounds: FloatRange | IntRange, path: str) -> Domain:
    low, high, step = bounds.min, bounds.max, bounds.step
    kind, limit = (int, MAX_INTEGER) if isinstance(bounds, IntRange) else (float, MAX_FLOAT)
    if max(abs(low), abs(high), abs(step or 0)) > limit:
        raise SpecError(path, f"min, max and step must lie within ±{limit}.")
    if low > high:
        raise SpecError(path, f"min ({low}) is above max ({high}).")
    if bounds.near is not None and not low <= bounds.near <= high:
        raise SpecError(f"{path}.near", f"{show(bounds.near)} is outside the range from {show(low)} to {show(high)}.")
    if bounds.log and low <= 0:
        raise SpecError(path, f"a log scale needs min > 0, got {show(low)}.")
    if bounds.log and low < 1 / MAX_FLOAT:
        raise SpecError(path, f"a log scale needs min >= {1 / MAX_FLOAT:g}, got {low}.")
    if step is not None and step <= 0:
        raise SpecError(f"{path}.step", f"must be above 0, got {show(step)}.")
    if low == high:
        return Stepped(low, high, 1, log=False, kind=kind)
    if step is None:
        return Continuous(low, high, bounds.log)
    if kind is float and step < max(abs(low), abs(high)) * 1e-14:
        raise SpecError(f"{path}.step", f"{step} is too fine for floats of this size. Leave it out.")
    stepped = Stepped(low, high, step, bounds.log, kind)
    if stepped.count == 1:
        raise SpecError(f"{path}.step", f"{show(step)} is wider than the range from {show(low)} to {show(high)}.")
    return stepped


def _check_value(value: JsonValue, path: str) -> None:
    try:
        size = json_size(value)
    except ValueError:
        raise SpecError(path, "JSON has no NaN or infinity. Quote it to pass it as text.") from None
    if size > MAX_PARAMS_BYTES:
        raise SpecError(path, f"takes {size} bytes as JSON; all of a trial's parameters may take {MAX_PARAMS_BYTES}.")


def _neighbour(index: int, direction: int, count: int) -> int:
    return min(max(index + direction, 0), count - 1)
