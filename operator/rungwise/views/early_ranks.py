"""How well the order of trials at a rung foretold their order at the end."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import StatisticsError, correlation

from rungwise.api.reasons import TrialPhase
from rungwise.sdk import Results
from rungwise.views import summary
from rungwise.views.importance import ranks

FEWEST_TRIALS = 5
_SHARES_WITHOUT_RUNGS = (0.1, 0.25, 0.5)


@dataclass(frozen=True)
class EarlyRanks:
    step: float
    trials: int
    correlation: float
    """Spearman's, among the trials that ran to the end."""
    leader_rank: int
    """Where the best of them stood among them at this step."""


def early_ranks(results: Results) -> list[EarlyRanks]:
    """At each rung. A search without rungs is looked at after a tenth, a quarter and half of its steps."""
    loss, has_rungs = results.tuning.spec.objective.loss, any(results.state.scheduler.brackets)
    pairs, longest = defaultdict(list), results.tuning.spec.max_steps or 0
    for trial in summary.search_trials(results):
        status = trial.status
        if status.phase is not TrialPhase.SUCCEEDED or status.value is None:
            continue
        early = {each.step: each.value for each in status.rungs}
        for share in () if has_rungs else _SHARES_WITHOUT_RUNGS:
            if before := [value for step, value in status.points() if step <= round(share * longest)]:
                early[round(share * longest)] = before[-1]
        for step, value in early.items():
            pairs[step].append((loss(status.value), loss(value)))
    found = (_at(step, pairs[step]) for step in sorted(pairs) if len(pairs[step]) >= FEWEST_TRIALS)
    return list(filter(None, found))


def _at(step: float, pairs: list[tuple[float, float]]) -> EarlyRanks | None:
    finals, earlies = zip(*pairs, strict=True)
    try:
        agreement = correlation(ranks(finals), ranks(earlies))
    except StatisticsError:  # All are tied.
        return None
    leader = min(pairs)[1]
    return EarlyRanks(step, len(pairs), agreement, 1 + sum(each < leader for each in earlies))
