"""Puts trials that stopped at different rungs into one order of merit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from rungwise.results.record import TrialResult
from rungwise.search.records import Record


def places(records: Sequence[Record]) -> list[float]:
    """Lower is better, ties share a place, and an infeasible trial's is infinite.

    Losses are compared only within a rung, so their scale does not matter. The lowest rung hands out places, and at
    each later one the trials that got there swap their places to suit their losses. So the highest rung has the last
    word, yet a poor trial does not lead just because it came early and met no competition.
    """
    rungs: dict[float, list[tuple[float, int]]] = defaultdict(list)
    for index, record in enumerate(records):
        for step, loss in _curve(record.result):
            rungs[step].append((loss, index))
    found: dict[int, float] = {}
    for step in sorted(rungs):
        entrants = sorted(rungs[step])
        # A trial that has no place yet, because its bracket starts later, gets the one that its rank here suggests.
        held = sorted(found.get(index, (rank + 0.5) / len(entrants)) for rank, (_, index) in enumerate(entrants))
        for _, group in groupby(enumerate(entrants), key=lambda item: item[1][0]):
            tied = {rank: index for rank, (_, index) in group}
            place = fmean(held[rank] for rank in tied) + min(tied) * 1e-12  # Equal places keep this rung's order.
            found.update(dict.fromkeys(tied.values(), place))
    return [found.get(index, math.inf) for index in range(len(records))]


def _curve(result: TrialResult) -> tuple[tuple[float, float], ...]:
    if result.state == "infeasible":
        return ()
    if result.final_loss is None:
        return result.rung_losses
    return *result.rung_losses, (math.inf, result.final_loss)
