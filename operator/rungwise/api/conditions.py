"""objective.subjectTo: conditions on reported metrics, and how a trial stands toward them and the trade-offs."""

import math
import operator
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from rungwise.api.base import NUMBER_PATTERN, show
from rungwise.api.report import MAX_NAME_LENGTH

FAR = 1e9
"""The largest excess, which NaN has too."""
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_MIRRORED = str.maketrans("<>", "><")
_ARITHMETIC = re.compile(r"\s[-+*/]|[-+*/]\s|[*=]|\bor\b|^[-+.\d]+\s*\w{0,3}%?$")


@dataclass(frozen=True, slots=True)
class MetricCondition:
    metric: str
    comparison: str
    bound: float

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {show(self.bound)}"

    def as_test(self) -> tuple[str, str, float]:
        """Returns it for the client, with the comparison's name in the module `operator`."""
        return self.metric, _COMPARISONS[self.comparison].__name__, self.bound

    def excess(self, value: float | str) -> float:
        """How far past the bound the value is, as a share of the bound. Above 0 exactly if it breaks the condition."""
        if math.isnan(number := float(value)):
            return FAR
        gap = min(FAR, abs(number - self.bound) / (abs(self.bound) or 1))
        return -gap if _COMPARISONS[self.comparison](number, self.bound) else max(gap, 1e-12)


@dataclass(frozen=True, slots=True)
class Assessment:
    """A trial's metrics at one step, as the objective sees them."""

    excess: float | None = None
    """The worst, of the conditions whose metric has arrived."""
    is_known: bool = True
    """Whether the metric of every condition has."""
    trade_offs: tuple[float | None, ...] = ()
    """Lower is better. None for one that has not arrived, or is not finite."""

    @property
    def is_broken(self) -> bool:
        return self.excess is not None and self.excess > 0

    @property
    def is_feasible(self) -> bool:
        return self.is_known and not self.is_broken

    def costs_no_more(self, other: "Assessment") -> bool:
        """Whether it is known to be at least as good in every trade-off."""
        pairs = zip(self.trade_offs, other.trade_offs, strict=True)
        return all(own is not None and theirs is not None and own <= theirs for own, theirs in pairs)


@lru_cache(maxsize=1024)
def parse_conditions(text: str) -> tuple[MetricCondition, ...]:
    """Raises ValueError."""
    conditions = []
    for clause in re.split(r"\s+and\s+", text):
        parts = [part.strip() for part in re.split(f"({'|'.join(_COMPARISONS)})", clause)]
        sides, comparisons = parts[::2], parts[1::2]
        if not comparisons:
            raise ValueError(
                f"write a metric, one of < <= > >= == !=, and a number, as in latency_ms < 5; got {text!r}"
            )
        conditions += [_condition(*pair, sign) for pair, sign in zip(pairwise(sides), comparisons, strict=True)]
    return tuple(conditions)


def _condition(left: str, right: str, comparison: str) -> MetricCondition:
    if _is_number(left):
        left, right, comparison = right, left, comparison.translate(_MIRRORED)
    if not _is_number(right) or _ARITHMETIC.search(left) or not 0 < len(left) <= MAX_NAME_LENGTH:
        raise ValueError(
            f"cannot compare {left!r} with {right!r}: one side must be a metric's name, and the other a number without "
            "a unit. For a formula, report its value as a metric"
        )
    return MetricCondition(left, comparison, float(right))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, text)) and math.isfinite(float(text))
