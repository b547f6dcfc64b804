"""The fields of a spec that `extend`, `widen` and `add` change. Nothing is stored here, so each can be previewed."""

import copy
import time
from collections.abc import Sequence

from pydantic import JsonValue

from rungwise.api.base import Manifest, format_duration, parse_duration, whole
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.api.tuning import Tuning
from rungwise.api.values import identity
from rungwise.lifecycle.endings import active_seconds
from rungwise.results.record import Role
from rungwise.sdk import manifests
from rungwise.sdk.errors import Refused
from rungwise.sdk.results import Results
from rungwise.search import Params
from rungwise.search.given_points import matches, read_point


def extend(
    results: Results, trials: int, parallelism: int | None, timeout: str | None, gpu_time: str | None, steps: float
) -> Manifest:
    given = {"parallelism": parallelism, "timeout": timeout}
    changes = {key: value for key, value in given.items() if value is not None} | _more_trials(results.tuning, trials)
    if gpu_time or steps:
        changes["budget"] = _raised_budget(results.tuning, gpu_time, steps)
    limit = _checked(results, changes).tuning.spec.timeout
    if timeout and limit and limit <= (elapsed := active_seconds(results.state, results.clock(time.time()))):
        raise SpecError(
            "spec.timeout",
            f"counts from the start, and {results.tuning.name} has run for {format_duration(round(elapsed))} already. "
            "Give a longer one, or suspend it.",
        )
    return changes


def widen(
    results: Results, parameter: str, low: float | None, high: float | None, choices: Sequence[JsonValue], trials: int
) -> Manifest:
    tuning, parameters = results.tuning, copy.deepcopy(results.manifest["spec"]["parameters"])
    by_name = {each["name"]: each for each in parameters}
    if (edited := by_name.get(parameter)) is None:
        raise SpecError("spec.parameters", f"has no {parameter!r}.{did_you_mean(parameter, by_name)}")
    ends = {end: whole(value) for end, value in (("min", low), ("max", high)) if value is not None}
    if "choice" in edited and choices and not ends:
        texts = [each for each in choices if isinstance(each, str)]
        if texts and all(type(each) in (int, float) for each in edited["choice"]):
            raise SpecError(parameter, f"has only numbers as choices, and {texts[0]!r} is text.")
        edited["choice"] = list({identity(each): each for each in [*edited["choice"], *choices]}.values())
    elif (bounds := edited.get("float") or edited.get("int")) and ends and not choices:
        bounds |= ends
    else:
        raise SpecError("spec.parameters", f"give new ends for a range or more choices, as fits {parameter}.")
    changes = {"parameters": parameters} | _more_trials(tuning, trials if tuning.spec.max_trials else 0)
    checked = _checked(results, changes)
    manifests.check_size(checked.manifest["spec"], tuning)
    manifests.check_edit(tuning, checked.tuning.spec)
    return changes


def add(results: Results, point: Params) -> Manifest:
    """The new point is the last of initialPoints."""
    spec, space = results.tuning.spec, _checked(results, {}).space
    given = read_point(point, spec.parameters, "the point")
    tried = [trial for trial in results.trials if results.state.role_of(trial) is Role.SEARCH]
    if earlier := next((trial for trial in tried if matches(given, trial.spec.params)), None):
        # That trial would count as its run, so name a whole point that is new.
        if (new := space.untried(given, {space.key(trial.spec.params) for trial in tried})) is None:
            raise Refused(f"That point has run already, as {earlier.name}.", 422)
        given = {key: value for key, value in new.items() if key in space.searched} | given
    if given in spec.initial_points:
        raise Refused(f"That point is in the initialPoints of {results.tuning.name} already.", 422)
    changes: Manifest = {"initialPoints": [*results.manifest["spec"].get("initialPoints", []), given]}
    if spec.max_trials:
        changes["maxTrials"] = max(spec.max_trials, results.state.trials_started) + 1
    manifests.check_new_points(_checked(results, changes), results.tuning)
    return changes


def _checked(results: Results, changes: Manifest) -> manifests.Checked:
    return manifests.check(results.manifest | {"spec": results.manifest["spec"] | changes}, started=True)


def _more_trials(tuning: Tuning, trials: int) -> Manifest:
    if not trials:
        return {}
    if tuning.spec.max_trials is None:
        why = "ends with its budget; raise that" if tuning.spec.budget else "runs its whole grid already"
        raise SpecError("spec.maxTrials", f"is not set, so {tuning.name} {why}.")
    return {"maxTrials": max(tuning.spec.max_trials, tuning.status.trials_started) + trials}


def _raised_budget(tuning: Tuning, gpu_time: str | None, steps: float) -> Manifest:
    budget = tuning.spec.budget
    if budget is None:
        raise SpecError("spec.budget", "is not set. Give the Tuning more trials, or add a budget to its spec.")
    if (steps and not budget.steps) or (gpu_time and budget.steps):
        raise SpecError("spec.budget", f"is in {'steps' if budget.steps else 'GPU time'}, so raise it in that unit.")
    so_far = max(budget.total, tuning.status.budget.spent if tuning.status.budget else 0)
    try:
        return (
            {"steps": whole(so_far + steps)}
            if steps
            else {"gpuTime": format_duration(so_far + parse_duration(gpu_time))}
        )
    except ValueError as error:
        raise SpecError("spec.budget.gpuTime", f"{error}.") from None
