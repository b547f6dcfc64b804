"""Student's t intervals for a mean, and Welch's test of whether two finalists differ. scipy loads at the first."""

import math
from collections.abc import Sequence
from statistics import mean, stdev

from rungwise.api.base import show
from rungwise.api.tuning import Finalist

CONFIDENCE = 0.95
_HUGE = 1e150  # Its square is still finite.


def critical_t(freedom: float, comparisons: int = 1) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / comparisons))


def interval(values: Sequence[float]) -> tuple[float, float]:
    deviation = stdev(min(max(value, -_HUGE), _HUGE) for value in values)
    middle, half = float(mean(values)), critical_t(len(values) - 1) * deviation / math.sqrt(len(values))
    return middle - half, middle + half


def differ(one: Finalist, other: Finalist, comparisons: int = 1) -> bool:
    """`comparisons`: of how many the one was picked as the best, for Bonferroni's correction."""
    if one.mean is None or other.mean is None or min(one.runs, other.runs) < 2:
        return False
    errors = [((each.high or 0) - (each.low or 0)) / 2 / critical_t(each.runs - 1) for each in (one, other)]
    if not (error := math.hypot(*errors)):
        return one.mean != other.mean
    freedom = 1 / sum((own / error) ** 4 / (each.runs - 1) for own, each in zip(errors, (one, other), strict=True))
    return abs(one.mean - other.mean) > critical_t(freedom, comparisons) * error


def ignores_the_seed(finalists: Sequence[Finalist]) -> bool:
    repeated = [each for each in finalists if each.runs > 1]
    return bool(repeated) and all(each.low == each.high for each in repeated)


def verdict(metric: str, finalists: Sequence[Finalist]) -> str | None:
    """Whether the winner, which comes first, can be told from the runner-up and from the baseline."""
    if not (able := [each for each in finalists if each.mean is not None and not each.infeasible]):
        return None
    winner, *others = able
    assert winner.mean is not None
    who = f"The baseline, {winner.trial}," if winner.baseline else winner.trial
    if winner.low is None or winner.high is None:
        return f"{who} leads with {metric} {show(winner.mean)} in one fresh run, which is too few to tell it from luck."
    if ignores_the_seed(finalists):
        return f"{who} leads, but the script ignores the seed, so the repeats cannot tell it from luck."
    figures = f"a mean {metric} of {show(winner.mean)} over {winner.runs} fresh runs"
    figures += f" ({CONFIDENCE:.0%} interval {winner.low:.4g} to {winner.high:.4g})"
    runner_up = next((each for each in others if not each.baseline), None)
    baseline = next((each for each in others if each.baseline), None)
    # The best against the second needs no correction for having been picked (Gutmann and Maymin 1987).
    picked_from = 1 if others and baseline is others[0] else len(others)
    findings = [
        *([_finding(winner, runner_up, f"the runner-up {runner_up.trial}", 1)] if runner_up else []),
        *([_finding(winner, baseline, "the baseline", picked_from)] if baseline else []),
    ]
    return f"{who} has {figures}." + (f" It {', and '.join(findings)}." if findings else "")


def _finding(winner: Finalist, other: Finalist, name: str, comparisons: int) -> str:
    figure = show(other.mean or 0)
    if (other.diverged or 0) > (winner.diverged or 0):
        return f"is steadier than {name} ({figure}, and {other.diverged} diverged)"
    return f"{'is better than' if differ(winner, other, comparisons) else 'cannot be told from'} {name} ({figure})"
