"""How much of the trials' ranking each parameter explains on its own.

Ranks, not values, so that pruned trials count and one diverged loss does not drown the rest. The measure is
Kruskal-Wallis' epsilon squared, less what chance alone would give; it does not see interactions.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Any

from pydantic import JsonValue

from rungwise.api.values import identity
from rungwise.results.record import Role, TrialResult
from rungwise.sdk import Results
from rungwise.views import text

FEWEST_TRIALS = 10

_Standing = tuple[float, float]


def importance(results: Results) -> dict[str, float]:
    """From 0 to 1, the highest first. Empty if too few trials have ended."""
    judged, scores = list(filter(_is_judged, results.state.table.rows.values())), {}
    for name in text.searched(results.tuning.spec):
        if len(active := [each for each in judged if name in each.params]) >= FEWEST_TRIALS:
            groups = _groups([each.params[name] for each in active])
            scores[name] = _explained(groups, ranks([each.standing for each in active]))
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _is_judged(result: TrialResult) -> bool:
    return result.role is Role.SEARCH and (
        result.state in ("completed", "infeasible") or bool(result.state == "pruned" and result.rungs)
    )


def ranks(standings: Sequence[float] | Sequence[_Standing]) -> list[float]:
    """Ties share the mean of their places."""
    order: list[Any] = sorted(standings)
    return [(bisect_left(order, each) + bisect_right(order, each)) / 2 for each in standings]


def _groups(values: Sequence[JsonValue]) -> Sequence[Hashable]:
    """Numbers with many levels fall into bins of equal count."""
    levels, bins = [identity(value) for value in values], min(8, round(len(values) ** 0.4))
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < len(values) or len(set(levels)) <= bins:
        return levels
    order = sorted(numbers)
    return [bisect_left(order, number) * bins // len(order) for number in numbers]


def _explained(groups: Sequence[Hashable], places: Sequence[float]) -> float:
    members = defaultdict(list)
    for group, rank in zip(groups, places, strict=True):
        members[group].append(rank)
    total = _spread(places)
    if not total or len(members) == len(places):
        return 0
    within = sum(map(_spread, members.values()))
    return max(0, 1 - within / (len(places) - len(members)) / (total / (len(places) - 1)))


def _spread(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
