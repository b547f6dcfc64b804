"""What the page shows, as JSON. The live page and the offline report read the same."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from pydantic import JsonValue

from rungwise.api.base import show
from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Parameter
from rungwise.api.trial import Trial
from rungwise.api.tuning import Best, Tuning
from rungwise.lifecycle.names import trial_index
from rungwise.reports import journal
from rungwise.reports.bounds import Curve
from rungwise.sdk import NoResult, Results
from rungwise.views import comparison, importance, standings, summary, text, time_use
from rungwise.views.early_ranks import early_ranks

Json = dict[str, Any]
_MOST_BARS = 3000
_MOST_METRICS = 200
POINTS_AMONG_MANY = 128
_POINTS_ALONE = 4000


def listed(tuning: Tuning, now: float) -> Json:
    status, done = tuning.status, summary.stored_trials_done(tuning.status)
    return {
        "name": tuning.name,
        "phase": status.phase.value,
        "reason": status.reason,
        "done": done,
        "total": done if status.finished else tuning.spec.max_trials,
        "failed": status.trials.failed,
        "budget": status.budget and status.budget.spent / status.budget.total,
        "metric": tuning.spec.objective.metric,
        "best": status.best and status.best.value,
        "created": tuning.metadata.creation_timestamp or 0,
        "age": text.duration(now - (tuning.metadata.creation_timestamp or now)),
        "blocker": summary.stored_blocker(tuning, now) or (status.message if status.phase == "Failed" else None),
        "warnings": len(status.warnings),
    }


def overview(results: Results, now: float) -> Json:
    spec, status, state = results.tuning.spec, results.tuning.status, results.state
    objective, best, searched = spec.objective, best_or_none(results), text.searched(spec)
    return {
        "name": results.tuning.name,
        "phase": status.phase.value,
        "message": status.message,
        "finished": results.finished,
        "suspended": bool(spec.suspend),
        "method": f"Search: {state.sampler}. Scheduler: {state.scheduler.label}.",
        "counts": summary.counts(results),
        "shareDone": summary.share_done(results, now),
        "figures": _figures(results, best, now),
        "best": best and {"index": trial_index(best.trial), "params": text.settings(best.params, best.params)},
        "blocker": summary.blocker(results, now),
        "warnings": results.warnings,
        "advice": results.advice,
        "metric": objective.metric,
        "mode": objective.mode,
        "metrics": _metric_names(results),
        "secondary": list(objective.secondary),
        "limits": [{"metric": each.metric, "bound": each.bound} for each in objective.conditions],
        "budgetUnit": spec.budget and spec.budget.unit,
        "parameters": [_parameter(each) for each in spec.parameters if each.name in searched],
        "rungs": [
            {"step": step, "cutoff": state.scheduler.cutoff(rung), "of": len(rung.losses), "passed": len(rung.passed)}
            for (_, step), rung in state.table.rungs.items()
        ],
        "order": [trial.index for trial in results.ranked()],
        "front": list(state.table.front.members),
        "infeasible": list(state.table.leaderboard.infeasible),
        "unproven": list(state.table.leaderboard.unproven),
        "firstIndex": state.first_index,
        "began": time_use.began(results),
        "pauses": time_use.pauses(results, now),
    }


def row(results: Results, trial: Trial) -> Json:
    status, parent = trial.status, trial.spec.parent
    found = {
        "index": trial.index,
        "phase": status.phase.value,
        "state": text.state(trial),
        "why": status.message,
        "value": status.value,
        "step": status.step,
        "seconds": None if status.open_attempt else round(status.run_seconds, 1),
        "ended": status.finished_at,
        "params": {name: _level(value) for name, value in trial.spec.params.items()},
        "metrics": results.result(trial).metrics,
        "repeat": standings.note(results, trial) if trial.is_repeat else None,
        "parent": parent and [trial_index(parent.trial), parent.step],
    }
    return {key: value for key, value in found.items() if value is not None}


def analysis(results: Results, now: float) -> Json:
    """What takes longer to work out, and only some tabs need."""
    best, bars = best_or_none(results), time_use.lanes(results, now)
    leader = best and results.state.trials.get(trial_index(best.trial))
    return {
        "importance": list(importance.importance(results).items()),
        "fewestTrials": importance.FEWEST_TRIALS,
        "earlyRanks": [dataclasses.asdict(each) for each in early_ranks(results)],
        "front": standings.front_table(results),
        "finalists": [each.to_dict() for each in results.confirmation],
        "confirmation": standings.confirmation_table(results),
        "verdict": results.verdict,
        "schedule": summary.schedule(results, leader) if leader and leader.spec.parent else None,
        "usesGpus": time_use.uses_gpus(results),
        "spent": [{"on": on} | dataclasses.asdict(each) for on, each in time_use.by_outcome(results, now).items()],
        "remarks": list(filter(None, [summary.savings(results), summary.training_share(results)])),
        "attempts": len(bars),
        "bars": [
            [trial.index, lane, run.started_at, run.ended_at, run.node, run.reason]
            for lane, run, trial in bars[-_MOST_BARS:]
        ],
    }


def detail(results: Results, trial: Trial, points: int = _POINTS_ALONE) -> Json:
    status, lines = trial.status, summary.explanation(results, trial, with_log=False)
    return {
        "name": trial.name,
        "sections": [list(group) for is_text, group in groupby(lines, bool) if is_text][1:],
        "remarks": lines[1 : lines.index("")],
        "facts": comparison.facts(results, trial),
        "curves": {name: _thinned(curve, points) for name, curve in results.curves(trial).items()},
        "rungs": [{"step": each.step, "cutoff": each.cutoff, "of": each.of} for each in status.rungs],
        "attempts": status.attempts,
        "pods": results.tuning.spec.nodes,
        "isLive": status.open_attempt is not None,
        "canStop": not status.finished,
        "canRetry": status.phase in (TrialPhase.FAILED, TrialPhase.CANCELLED) and not results.tuning.is_imported,
    }


def curves(results: Results, trials: Iterable[Trial], metric: str) -> dict[int, Json]:
    """The Trial's own curve where it has one, since the whole journal can be large."""
    objective, found = results.tuning.spec.objective.metric, {}
    for trial in trials:
        curve = journal.kept_curves(objective, trial.status).get(metric)
        if curve is None and metric != objective and metric in trial.status.metrics:
            curve = results.curves(trial).get(metric)
        found[trial.index] = _thinned(curve or [], POINTS_AMONG_MANY)
    return found


def compared(all_results: Sequence[Results], now: float) -> Json:
    leaders = [each.ranked()[:1] for each in all_results]
    return {
        "table": comparison.of_tunings(all_results, now),
        "caveats": comparison.caveats(all_results),
        "curves": [
            {"name": each.tuning.name, "metric": each.tuning.spec.objective.metric}
            | _thinned(leader[0].status.points() if leader else [], _POINTS_ALONE)
            for each, leader in zip(all_results, leaders, strict=True)
        ],
    }


def best_or_none(results: Results) -> Best | None:
    try:
        return results.best
    except NoResult:
        return None


def _figures(results: Results, best: Best | None, now: float) -> list[tuple[str, str]]:
    status, (done, total) = results.tuning.status, summary.progress(results)
    figures = [(f"{done} of {total}" if total and total != done else str(done), "trials ended")]
    if best:
        kind = ", provisional" if best.provisional else f", mean of {best.runs} fresh runs" if best.runs else ""
        figures.insert(0, (show(best.value), f"best {results.tuning.spec.objective.metric}{kind}"))
    figures.append((text.duration(summary.elapsed(results, now)), "running time"))
    if (left := summary.time_left(results, now)) is not None:
        figures.append((text.duration(left), "left, at this pace"))
    if status.gpu_seconds:
        figures.append((text.duration(status.gpu_seconds), "GPU time"))
    if status.budget:
        figures.append((f"{status.budget.spent / status.budget.total:.0%}", "of the budget used"))
    if results.state.scheduler.stopping_rule and (saved := summary.steps_saved(results)):
        figures.append((f"{saved / (saved + summary.steps_used(results)):.0%}", "of the steps saved by pruning"))
    return figures


def _metric_names(results: Results) -> list[str]:
    names: set[str] = set()
    for trial in results.trials:
        names.update(trial.status.history or ())
        if results.has_every_report:
            names.update(trial.status.metrics)
    objective = results.tuning.spec.objective.metric
    return [objective, *sorted(names - {objective})[:_MOST_METRICS]]


def _parameter(parameter: Parameter) -> Json:
    bounds = parameter.float or parameter.int
    shape = {"min": bounds.min, "max": bounds.max, "log": bounds.log} if bounds else {}
    choices = {"choices": list(map(_level, parameter.choice))} if parameter.choice else {}
    return {"name": parameter.name} | shape | choices


def _level(value: JsonValue) -> float | str:
    """A number that JavaScript holds exactly, or else text."""
    is_number = type(value) is float or (type(value) is int and abs(value) < 2**53)
    return value if is_number and isinstance(value, int | float) else text.brief(value, 120)


def _thinned(curve: Curve, most: int) -> Json:
    kept = curve if len(curve) <= most else [*curve[: -1 : math.ceil(len(curve) / most)], curve[-1]]
    return {"x": [step for step, _ in kept], "y": [value if math.isfinite(value) else None for _, value in kept]}
