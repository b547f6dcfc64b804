"""Tunings, or trials, side by side: a column for each."""

from collections.abc import Sequence

from pydantic import JsonValue

from rungwise.api.base import format_duration, show
from rungwise.api.spec import Parameter, TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle.revisions import describe
from rungwise.pods.placeholders import as_text
from rungwise.sdk import NoResult, Results
from rungwise.views import summary, text
from rungwise.views.standings import Table, step_of_value


def of_tunings(all_results: Sequence[Results], now: float) -> Table:
    return _side_by_side([each.tuning.name for each in all_results], [_tuning(each, now) for each in all_results])


def of_trials(trials: Sequence[tuple[Results, Trial]]) -> Table:
    return _side_by_side([trial.name for _, trial in trials], [facts(*each) for each in trials])


def caveats(all_results: Sequence[Results]) -> list[str]:
    """Why the best values may not be comparable."""
    specs, found = [each.tuning.spec for each in all_results], []
    if len({(spec.objective.metric, spec.objective.mode) for spec in specs}) > 1:
        found.append("Their objectives differ, so their best values cannot be compared.")
    elif len({spec.max_steps for spec in specs}) > 1:
        found.append("Their trials train for different numbers of steps.")
    first, *others = all_results
    for other in others:
        old, new = (each.state.revisions.parts for each in (first, other))
        if (
            old
            and new
            and not (first.tuning.is_imported or other.tuning.is_imported)
            and (differences := describe(old, new))
        ):
            found.append(f"From {first.tuning.name} to {other.tuning.name}, {differences}.")
    return found + [f"Warning for {each.tuning.name}: {warning}" for each in all_results for warning in each.warnings]


def describe_range(parameter: Parameter, longest: int = 60) -> str:
    if bounds := parameter.float or parameter.int:
        step = f", in steps of {show(bounds.step)}" if bounds.step and (parameter.float or bounds.step > 1) else ""
        return f"{show(bounds.min)} to {show(bounds.max)}" + ", log" * bounds.log + step
    return text.brief(parameter.choice or parameter.expression or parameter.value, longest)


def limits(spec: TuningSpec) -> dict[str, str]:
    """Returns what `extend` can change."""
    found = {"Trials": text.number(spec.max_trials) or "no limit", "Trials at a time": str(spec.parallelism)}
    if budget := spec.budget:
        found["Budget"] = text.count(budget.total, "step") if budget.steps else format_duration(budget.total)
    return found | {"Time limit": format_duration(spec.timeout) if spec.timeout else "none"}


def _side_by_side(names: list[str], columns: list[dict[str, str]]) -> Table:
    keys = sorted(dict.fromkeys(key for column in columns for key in column), key=_group)
    rows = [[key, *(column.get(key, "") for column in columns)] for key in keys]
    return ["NAME", *names], [row for row in rows if any(row[1:])]


def _group(key: str) -> int:
    return next(
        (place for place, prefix in enumerate(("params.", "metrics.", "range."), 1) if key.startswith(prefix)), 0
    )


def _tuning(results: Results, now: float) -> dict[str, str]:
    spec, status = results.tuning.spec, results.tuning.status
    try:
        best = results.best
    except NoResult:
        best = None
    state = results.state
    method = {"revision": state.revisions.current or "", "search": state.sampler, "scheduler": state.scheduler.label}
    return {
        "state": results.phase,
        "objective": f"{spec.objective.mode} {spec.objective.metric}",
        "best": show(best.value) + " (provisional)" * best.provisional if best else "",
        "best trial": best.trial if best else "",
        "trials": summary.counts(results),
        **({"search": "imported"} if results.tuning.is_imported else method),
        "maxSteps": text.number(spec.max_steps),
        "steps trained": show(summary.steps_used(results)),
        "GPU time": text.duration(status.gpu_seconds) if status.gpu_seconds else "",
        "running time": text.duration(summary.elapsed(results, now)),
        **{f"params.{name}": _value(value) for name, value in (best.params if best else {}).items()},
        **{f"range.{each.name}": describe_range(each) for each in spec.parameters},
    }


def facts(results: Results, trial: Trial) -> dict[str, str]:
    status = trial.status
    return {
        "state": text.state(results, trial),
        "result": text.number(status.value),
        "step": text.number(status.step),
        "step of the result": text.number(at) if (at := step_of_value(results, trial)) != status.step else "",
        "revision": (summary.revision(results, trial) or "").removeprefix("Revision "),
        "attempts": str(status.attempts),
        "ran for": text.duration(status.run_seconds),
        **{f"params.{name}": _value(value) for name, value in results.params(trial).items()},
        **{f"metrics.{name}": text.metric(value) for name, value in status.metrics.items()},
    }


def _value(value: JsonValue) -> str:
    return show(value) if isinstance(value, float) else text.brief(as_text(value), 80)
