"""Learning curves as the page and the notebook draw them."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

from rungwise.api.trial import Trial
from rungwise.reports import journal
from rungwise.reports.bounds import Curve
from rungwise.sdk import Results

POINTS_AMONG_MANY, POINTS_ALONE = 128, 4000
_SPLITS = {"train", "training", "val", "valid", "validation", "eval", "dev", "test"}


def metric_families(*all_results: Results) -> list[list[str]]:
    """Returns the metrics, with `loss/train` beside `loss/val`. The objective comes first."""
    objective = all_results[0].tuning.spec.objective.metric
    names = {each.tuning.spec.objective.metric for each in all_results}
    for results in all_results:
        for trial in results.trials:
            names.update(trial.status.history or (), trial.status.metrics if results.has_every_report else ())
    first = _family(objective)
    order = sorted(names, key=lambda name: (_family(name) != first, _family(name), name != objective, name))
    return [list(family) for _, family in groupby(order, _family)]


def _family(metric: str) -> list[str]:
    return [word for word in re.split(r"[\W_]+", metric.lower()) if word not in _SPLITS]


def curves(
    results: Results, trials: Iterable[Trial], metrics: Sequence[str], points: int = POINTS_AMONG_MANY
) -> dict[int, dict[str, dict[str, Any]]]:
    """Returns each trial's curves by their metric."""
    objective, found = results.tuning.spec.objective.metric, {}
    for trial in trials:
        own = journal.kept_curves(objective, trial.status)
        # The whole journal can be large, so it is read only if the Trial may lack something.
        if any(len(own.get(metric, ())) < (trial.status.reports or 0) for metric in metrics):
            own = results.curves(trial)
        found[trial.index] = {metric: _thinned(own[metric], points) for metric in metrics if metric in own}
        for curve in () if results.has_every_report else found[trial.index].values():
            curve["mayLackPoints"] = 2 < curve["points"] < curve["x"][-1]
    return found


def _thinned(curve: Curve, most: int) -> dict[str, Any]:
    """Keeps both ends, and the lowest and the highest point of each stretch, so that no spike is lost."""
    kept, extras = curve, {}
    if len(curve) > most:
        width, chosen = math.ceil(2 * len(curve) / (most - 2)), {0, len(curve) - 1}
        for start in range(0, len(curve), width):
            stretch = range(start, min(start + width, len(curve)))
            finite = [at for at in stretch if math.isfinite(curve[at][1])] or stretch
            chosen.update(pick(finite, key=lambda at: curve[at][1]) for pick in (min, max))
        kept = [curve[at] for at in sorted(chosen)]
        # Smoothing needs all the values: the extremes alone would make a curve with rare spikes look high.
        between = (curve[before + 1 : at + 1] for before, at in pairwise([-1, *sorted(chosen)]))
        values = ([value for _, value in each if math.isfinite(value)] for each in between)
        extras["stretches"] = [(sum(each) / len(each) if each else None, len(each)) for each in values]
    return extras | {
        "x": [step for step, _ in kept],
        "y": [value if math.isfinite(value) else None for _, value in kept],
        "points": len(curve),
        "notFinite": sum(not math.isfinite(value) for _, value in curve),
    }
