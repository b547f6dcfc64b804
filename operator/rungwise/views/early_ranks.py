"""How well the order of trials at a rung foretold their order at the end."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from statistics import StatisticsError, correlation

from rungwise.api.reasons import TrialPhase
from rungwise.sdk import Results
from rungwise.views import summary

FEWEST_TRIALS = 5
_SHARES_WITHOUT_RUNGS = (0.1, 0.25, 0.5)
_Pairs = dict[str, tuple[float, float]]
"""These are each trial's final and early loss."""


@dataclass(frozen=True)
class EarlyRanks:
    step: float
    trials: int
    correlation: float
    """Spearman's, among the trials that ran to the end."""
    winner_rank: int | None
    """The winner stood here among them at this step, if it is one of them."""


def early_ranks(results: Results) -> list[EarlyRanks]:
    """At each rung. A search without rungs is looked at after a tenth, a quarter and half of its steps."""
    loss, has_rungs = results.tuning.spec.objective.loss, any(results.state.scheduler.brackets)
    pairs, longest = defaultdict[float, _Pairs](dict), results.tuning.spec.max_steps or 0
    for trial in summary.search_trials(results):
        status = trial.status
        if status.phase is not TrialPhase.SUCCEEDED or status.value is None:
            continue
        early = {each.step: each.value for each in status.rungs}
        for share in () if has_rungs else _SHARES_WITHOUT_RUNGS:
            if before := [value for step, value in status.points() if step <= round(share * longest)]:
                early[round(share * longest)] = before[-1]
        for step, value in early.items():
            pairs[step][trial.name] = loss(status.value), loss(value)
    winner = results.state.best.trial if results.state.best else None
    found = (_at(step, pairs[step], winner) for step in sorted(pairs) if len(pairs[step]) >= FEWEST_TRIALS)
    return list(filter(None, found))


def _at(step: float, pairs: _Pairs, winner: str | None) -> EarlyRanks | None:
    finals, earlies = zip(*pairs.values(), strict=True)
    try:
        agreement = correlation(_ranks(finals), _ranks(earlies))
    except StatisticsError:  # All are tied.
        return None
    rank = 1 + sum(each < pairs[winner][1] for each in earlies) if winner in pairs else None
    return EarlyRanks(step, len(pairs), agreement, rank)


def _ranks(losses: tuple[float, ...]) -> list[float]:
    """Ties share the mean of their places."""
    order = sorted(losses)
    return [(bisect_left(order, each) + bisect_right(order, each)) / 2 for each in losses]
