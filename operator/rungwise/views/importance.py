"""How much of the variance in a search's results each parameter explains on its own, less what chance would.

Trials are ordered as the search orders them, so that pruned ones count, and are given the search's losses in that
order. The worst tenth count alike, so that one diverged loss does not drown the rest. Interactions are not seen.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rungwise.api.values import identity
from rungwise.results.record import Role, TrialResult
from rungwise.sdk import Results
from rungwise.search.cube import Array
from rungwise.search.gaussian import Indexes
from rungwise.views import text

FEWEST_TRIALS = 10
_HALVES = 100


@dataclass(frozen=True)
class Importance:
    parameter: str
    share: float
    low: float
    high: float
    """These bound a 95% interval, from random halves of the trials."""
    trials: int
    """This many had the parameter."""


def importance(results: Results) -> list[Importance]:
    """Returns the highest first, or nothing if too few trials have ended."""
    judged = list(filter(_is_judged, results.state.table.rows.values()))
    if len(judged) < FEWEST_TRIALS:
        return []
    scores, rng, found = _scores(judged), np.random.default_rng(0), []
    halves = [rng.permutation(len(judged))[: len(judged) // 2] for _ in range(_HALVES)]
    for name in text.searched(results.tuning.spec):
        groups = _groups(judged, name)
        share = min(1.0, max(0.0, _explained(groups, scores)))
        margin = 1.96 * float(np.std([_explained(groups[half], scores[half]) for half in halves]))
        low, high = max(0.0, share - margin), min(1.0, share + margin)
        found.append(Importance(name, share, low, high, int((groups >= 0).sum())))
    return sorted(found, key=lambda each: -each.share)


def _is_judged(result: TrialResult) -> bool:
    return result.role is Role.SEARCH and (
        result.state in ("completed", "infeasible") or bool(result.state == "pruned" and result.rungs)
    )


def _scores(judged: Sequence[TrialResult]) -> Array:
    standings = [each.standing for each in judged]
    known = np.array([loss for _, loss in standings if np.isfinite(loss)] or [0.0])
    known /= np.abs(known).max() or 1
    best, ceiling = known.min(), np.quantile(known, 0.9, method="lower")
    # Those that diverged come after the worst, even if all the others are tied.
    losses = np.sort(np.append(np.minimum(known, ceiling), [ceiling + (ceiling - best or 1) / 10] * len(judged)))
    order = sorted(standings)
    scores: Array = losses[[bisect_left(order, each) for each in standings]] - best
    return scores


def _groups(judged: Sequence[TrialResult], name: str) -> Indexes:
    """Numbers with many levels fall into bins of equal count. A trial without the parameter is in group -1."""
    values = {at: each.params[name] for at, each in enumerate(judged) if name in each.params}
    levels = {level: group for group, level in enumerate(dict.fromkeys(map(identity, values.values())))}
    numbers = sorted(value for value in values.values() if isinstance(value, int | float))
    groups, bins = np.full(len(judged), -1), min(12, round(len(values) ** 0.5))
    is_binned = len(numbers) == len(values) and len(levels) > bins
    for at, value in values.items():
        if is_binned and isinstance(value, int | float):
            groups[at] = bisect_left(numbers, value) * bins // len(numbers)
        else:
            groups[at] = levels[identity(value)]
    return groups


def _explained(groups: Indexes, scores: Array) -> float:
    """Returns epsilon squared, as a share of the variance among all trials and not only those in a group."""
    own, groups = scores[groups >= 0], groups[groups >= 0]
    counts, total = np.bincount(groups), scores.var() * len(scores)
    if not total or len(own) <= (filled := np.count_nonzero(counts)):
        return 0
    within = ((own - (np.bincount(groups, own) / np.maximum(counts, 1))[groups]) ** 2).sum()
    return float((own.var() * len(own) - within * (len(own) - 1) / (len(own) - filled)) / total)
