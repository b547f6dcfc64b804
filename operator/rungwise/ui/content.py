"""What the page shows, as JSON. The live page and the offline report read the same."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from pydantic import JsonValue

from rungwise.api.base import show
from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Parameter
from rungwise.api.trial import Trial
from rungwise.api.tuning import Best, Tuning
from rungwise.lifecycle.names import trial_index
from rungwise.sdk import NoResult, Results
from rungwise.ui.curves import metric_families
from rungwise.views import comparison, standings, summary, text

Json = dict[str, Any]


def listed(tuning: Tuning, now: float, is_running: bool) -> Json:
    status, done = tuning.status, summary.stored_trials_done(tuning.status)
    is_unattended = not (is_running or status.finished)
    blocker = summary.stored_blocker(tuning, now) or (status.message if status.phase == "Failed" else None)
    return {
        "name": tuning.name,
        "phase": summary.unattended_phase(tuning) if is_unattended else status.phase.value,
        "done": done,
        "total": done if status.finished else tuning.spec.max_trials,
        "failed": status.trials.failed,
        "budget": status.budget and status.budget.spent / status.budget.total,
        "metric": tuning.spec.objective.metric,
        "best": status.best and status.best.value,
        "created": tuning.metadata.creation_timestamp or 0,
        "age": text.duration(now - (tuning.metadata.creation_timestamp or now)),
        "blocker": "No process runs it." if is_unattended else blocker,
        "warnings": len(status.warnings),
    }


def overview(results: Results, now: float) -> Json:
    spec, status, state = results.tuning.spec, results.tuning.status, results.state
    objective, best, searched = spec.objective, best_or_none(results), text.searched(spec)
    return {
        "name": results.tuning.name,
        "uid": results.tuning.metadata.uid,
        "phase": results.phase,
        "isAttended": results.unattended_since is None,
        "isImported": results.tuning.is_imported,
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
        "metrics": metric_families(results),
        "hasEveryReport": results.has_every_report,
        "secondary": list(objective.secondary),
        "limits": comparison.limits(spec),
        "conditions": [{"metric": each.metric, "bound": each.bound} for each in objective.conditions],
        "budgetUnit": spec.budget and spec.budget.unit,
        "parameters": [_parameter(each) | {"isSearched": each.name in searched} for each in spec.parameters],
        "rungs": [
            {"step": step, "cutoff": state.scheduler.cutoff(rung), "of": len(rung.losses), "passed": len(rung.passed)}
            for (_, step), rung in state.table.rungs.items()
        ],
        "order": [trial.index for trial in results.ranked()],
        "front": list(state.table.front.members),
        "infeasible": list(state.table.leaderboard.infeasible),
        "firstIndex": state.first_index,
        "means": {trial_index(each.trial): each.mean for each in results.confirmation if each.mean is not None},
    }


def row(results: Results, trial: Trial) -> Json:
    status, parent = trial.status, trial.spec.parent
    found = {
        "index": trial.index,
        "phase": results.phase_of(trial),
        "reason": status.reason,
        "state": text.state(results, trial),
        "why": status.message and text.as_on_a_terminal(status.message),
        "value": status.value,
        "step": status.step,
        "valueStep": at if (at := standings.step_of_value(results, trial)) != status.step else None,
        "isClosing": results.result(trial).is_closing or None,
        "seconds": None if status.open_attempt else round(status.run_seconds, 1),
        "params": {name: _exact(value) for name, value in trial.spec.params.items()},
        "metrics": results.result(trial).metrics,
        "repeat": standings.note(results, trial) if trial.is_repeat else None,
        "parent": parent and [trial_index(parent.trial), parent.step],
    }
    return {key: value for key, value in found.items() if value is not None}


def detail(results: Results, trial: Trial) -> Json:
    status, lines = trial.status, summary.explanation(results, trial, with_log=False)
    return {
        "name": trial.name,
        "sections": [list(group) for is_text, group in groupby(lines, bool) if is_text][1:],
        "remarks": list(map(text.as_on_a_terminal, lines[1 : lines.index("")])),
        "facts": comparison.facts(results, trial),
        "rungs": [{"step": each.step, "cutoff": each.cutoff, "of": each.of} for each in status.rungs],
        "attempts": status.attempts,
        "pods": results.tuning.spec.nodes,
        "isLive": status.open_attempt is not None and results.unattended_since is None,
        "canStop": not status.finished,
        "canRetry": status.phase in (TrialPhase.FAILED, TrialPhase.CANCELLED) and not results.tuning.is_imported,
    }


def compared(by_key: Mapping[str, Results], now: float) -> Json:
    all_results = list(by_key.values())
    return {
        "table": comparison.of_tunings(all_results, now),
        "caveats": comparison.caveats(all_results),
        "metrics": metric_families(*all_results),
        "leaders": [
            {"key": key, "name": each.tuning.name, "index": trial.index, "version": trial.metadata.resource_version}
            for key, each in by_key.items()
            for trial in each.ranked()[:1]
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


def _parameter(parameter: Parameter) -> Json:
    bounds = parameter.float or parameter.int
    shape = {"min": bounds.min, "max": bounds.max, "log": bounds.log} if bounds else {}
    choices = {"choices": list(map(_exact, parameter.choice))} if parameter.choice else {}
    return {"name": parameter.name, "range": comparison.describe_range(parameter, 300)} | shape | choices


def _exact(value: JsonValue) -> JsonValue:
    """JavaScript would round a large whole number, so that becomes text."""
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
