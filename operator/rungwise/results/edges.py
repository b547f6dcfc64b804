"""Notices when the best trials crowd the edge of a range, so that better values may lie beyond it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rungwise.api.base import show
from rungwise.api.spec import FloatRange, IntRange, Parameter
from rungwise.api.values import Params

FEWEST_RESULTS, MOST_RESULTS = 5, 40
# As shares of the range, counted from that edge.
_AT_THE_EDGE, _WINNER_WITHIN, _OTHERS_WITHIN = 0.1, 0.2, 0.3


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    log: bool
    below: float | None
    above: float
    """What to widen it to. There is nothing below a natural end, such as 0."""

    def position(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def leaders_to_look_at(results: int) -> int:
    return 0 if results < FEWEST_RESULTS else min(5, max(2, results // 4))


def crowded_edges(parameters: Sequence[Parameter], leaders: Sequence[Params], tried: Sequence[Params]) -> Iterator[str]:
    """`leaders`: the points of the best trials, the winner's first."""
    for parameter in parameters if leaders else ():
        name, scale = parameter.name, _scale(parameter)
        values = [value for params in leaders if isinstance(value := params.get(name), int | float)]
        if scale is None or len(values) < len(leaders) or not scale.low <= values[0] <= scale.high:
            continue
        for side, edge, wider in (("lower", 0, scale.below), ("upper", 1, scale.above)):
            gaps = [abs(scale.position(value) - edge) for value in values]
            near = sum(gap <= _OTHERS_WITHIN for gap in gaps)
            others = (value for params in tried if isinstance(value := params.get(name), int | float))
            if gaps[0] > _AT_THE_EDGE and sum(abs(scale.position(value) - edge) < gaps[0] for value in others) >= 2:
                continue  # The search has been nearer to the edge, and found it worse.
            if wider is not None and gaps[0] <= _WINNER_WITHIN and near >= max(2, 0.6 * len(leaders)):
                change = f"add {show(wider)}" if parameter.choice else f"set {('min', 'max')[edge]} to {show(wider)}"
                yield (
                    f"The best trials crowd the {side} edge of {name} ({show(scale.low)} to {show(scale.high)}): the "
                    f"winner has {show(values[0])}, and {near} of the best {len(leaders)} are near it. If the script "
                    f"allows it, {change}, and give the Tuning more trials. Its results stay."
                )


def _scale(parameter: Parameter) -> _Scale | None:
    if bounds := parameter.float or parameter.int:
        return _range_scale(bounds) if bounds.min < bounds.max and (bounds.min > 0 or not bounds.log) else None
    options = parameter.choice or ()
    numbers = sorted(each for each in options if isinstance(each, int | float) and not isinstance(each, bool))
    if len(numbers) < max(3, len(options)) or len(set(numbers)) < len(numbers):
        return None
    low, second, *_ = numbers
    *_, last_but_one, high = numbers
    if last_but_one <= 0 or math.isclose(second - low, high - last_but_one):
        below = low - (second - low)
        return _Scale(low, high, False, None if low >= 0 > below else below, high + (high - last_but_one))
    below = low * low / second if low > 0 else 0
    is_whole = all(number == int(number) for number in numbers)
    above = high * high / last_but_one
    if is_whole:
        return _Scale(low, high, low > 0, math.floor(below) or None, round(above))
    return _Scale(low, high, low > 0, _tidy(below) or None, _below_one(high, _tidy(above)))


def _range_scale(bounds: FloatRange | IntRange) -> _Scale:
    low, high, is_whole = bounds.min, bounds.max, isinstance(bounds, IntRange)
    factor = min(4 if is_whole else 10, high / low) if bounds.log else 0
    below, above = (low / factor, high * factor) if bounds.log else (2 * low - high, 2 * high - low)
    if low >= 0:
        below = max(below, min(low, 1) if is_whole else 0)
    if bounds.step:  # Or the values that have been tried would no longer be on a step.
        below = low - math.floor((low - below) / bounds.step + 1e-9) * bounds.step
    above = round(above) if is_whole else above if bounds.log else _below_one(high, above)
    return _Scale(low, high, bounds.log, below if below < low else None, above)


def _below_one(high: float, wider: float) -> float:
    """A range that stops short of 1 is probably of a rate or a momentum."""
    return min(wider, (1 + high) / 2) if 0 < high < 1 else wider


def _tidy(number: float) -> float:
    return float(f"{number:.2g}")
