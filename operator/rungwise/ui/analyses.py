"""The figures behind the page's and the notebook's charts. They take time, so each is made when it is asked for."""

import math
from collections.abc import Callable
from dataclasses import asdict

from rungwise.api.reasons import TrialPhase
from rungwise.lifecycle.names import trial_index
from rungwise.sdk import Results
from rungwise.ui.content import Json, best_or_none
from rungwise.views import importance, standings, summary, text, time_use
from rungwise.views.early_ranks import early_ranks
from rungwise.views.failures import failures

_MOST_BARS = 3000


def progress(results: Results, now: float) -> Json:
    """`ended` has each trial's index and running time. `records` is the best value so far, up to the end."""
    (running_time, unit), competing = time_use.time_axis(results, now), set(results.state.table.leaderboard)
    ended = sorted((each.status.finished_at, each.index) for each in results.trials if each.status.finished_at)
    records, best = [], math.inf
    for moment, index in ended:
        result = results.state.table.rows[index]
        if index in competing and result.phase is TrialPhase.SUCCEEDED and result.point and (result.loss or 0) < best:
            best = result.loss or 0
            records.append((running_time(moment), result.point.value))
    records += [(running_time(ended[-1][0]), value) for _, value in records[-1:]]
    return {"unit": unit, "ended": [(index, running_time(moment)) for moment, index in ended], "records": records}


def parameters(results: Results, _now: float) -> Json:
    return {"importance": list(map(asdict, importance.importance(results))), "fewestTrials": importance.FEWEST_TRIALS}


def result(results: Results, _now: float) -> Json:
    best = best_or_none(results)
    leader = best and results.state.trials.get(trial_index(best.trial))
    return {
        "earlyRanks": list(map(asdict, early_ranks(results))),
        "front": standings.front_table(results),
        "finalists": [each.to_dict() for each in results.confirmation],
        "confirmation": standings.confirmation_table(results),
        "verdict": results.verdict,
        "schedule": summary.schedule(results, leader) if leader and leader.spec.parent else None,
    }


def time(results: Results, now: float) -> Json:
    (running_time, unit), runs = time_use.time_axis(results, now), time_use.lanes(results, now)
    spent = time_use.by_outcome(results, now)
    total = sum(each.seconds for each in spent.values())
    return {
        "unit": unit,
        "usesGpus": time_use.uses_gpus(results),
        "spent": [
            {"on": on, "trials": each.trials, "share": each.seconds / total}
            | {"time": _duration(each.seconds), "startup": _startup(each)}
            for on, each in spent.items()
            if total
        ],
        "remarks": list(filter(None, [summary.savings(results), summary.training_share(results)])),
        "failures": list(map(asdict, failures(results))),
        "attempts": sum(trial.status.attempts for trial in results.trials),
        "bars": [
            {"index": trial.index, "lane": lane + 1, "node": run.node}
            | {"start": running_time(run.started_at), "end": running_time(run.ended_at)}
            | {"outcome": f"{_duration(run.ended_at - run.started_at)}: {run.reason}"}
            for lane, run, trial in runs[-_MOST_BARS:]
        ],
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else text.duration(seconds)


def _startup(spent: time_use.Spent) -> str:
    if not spent.untimed:
        return _duration(spent.startup)
    return f"at least {_duration(spent.startup)}" if spent.startup else "unknown"


ANALYSES: dict[str, Callable[[Results, float], Json]] = {
    each.__name__: each for each in (progress, parameters, result, time)
}
