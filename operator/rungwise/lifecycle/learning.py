"""What the sampler and the forecast learn from. The operator and the replay benchmark both feed them through this."""

from functools import partial

from rungwise.api import hashes
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.values import identity
from rungwise.lifecycle import budget
from rungwise.lifecycle.state import TuningState
from rungwise.results.record import assess_result
from rungwise.search import Observation, Params, Space
from rungwise.search.forecast import ForecastSettings
from rungwise.search.given_points import matches
from rungwise.search.samplers import LEARNERS

_MAX_POINTS_KEPT = 100


def observation(objective: Objective, trial: Trial) -> Observation:
    status = trial.status
    values = ((each.step, each.value if each.projected is None else each.projected) for each in status.rungs)
    rung_losses = tuple((step, objective.loss(value)) for step, value in values)
    known = assess_result(objective, status)
    seen_as = partial(
        Observation, trial.spec.params, rung_losses=rung_losses, pace=status.seconds_per_step, assessment=known
    )
    if status.phase is TrialPhase.SUCCEEDED and status.value is not None:
        return seen_as("completed", final_loss=objective.loss(status.value))
    if status.reason in (Reason.DIVERGED, Reason.OUT_OF_MEMORY, Reason.GPU_OUT_OF_MEMORY):
        return seen_as("infeasible")
    if status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG, Reason.INFEASIBLE):
        return seen_as("pruned")
    return seen_as("abandoned" if status.finished else "running")


def earlier_observations(
    spec: TuningSpec, name: str, earlier: TuningState | None
) -> tuple[list[Observation], str | None]:
    """What a Tuning in warmStart has to teach, or why nothing."""
    if earlier is None:
        return [], f"there is no earlier Tuning {name!r} in this namespace"
    if (earlier.spec.objective.metric, earlier.spec.objective.mode) != (spec.objective.metric, spec.objective.mode):
        return [], f"{name!r} has another objective, so its results are not used"
    if spec.search.algorithm not in LEARNERS:
        return [], f"{spec.search.algorithm} search learns from no results, so {name!r} is not used"
    trials = (earlier.trials[index] for index in sorted(earlier.trials) if not earlier.trials[index].is_repeat)
    return [
        observation(spec.objective, each) for each in trials if earlier.in_search(each) and each.status.finished
    ], None


def note_initial_points(state: TuningState, space: Space, params: Params) -> None:
    """For a new trial's point. The Trial itself shows as much only until it is deleted."""
    for given in space.initial_points:
        if matches(given, params) and (key := hashes.digest(identity(given))) not in state.initial_points_run:
            state.initial_points_run = [*state.initial_points_run[-_MAX_POINTS_KEPT:], key]


def points_of_deleted_trials(state: TuningState, space: Space) -> set[int]:
    """By their place, the initial points that have run, if the Trials may no longer show it."""
    run = state.initial_points_run if len(state.trials) < state.next_index else ()
    return {place for place, given in enumerate(space.initial_points) if hashes.digest(identity(given)) in run}


def forecast_due(state: TuningState, now: float) -> ForecastSettings | None:
    """What to fit a Forecast with, if the scheduler needs a new one."""
    if state.scheduler.is_up_to_date(state.standings):
        return None
    spec, costs = state.spec, state.costs
    share_done = state.trials_started / spec.max_trials if spec.max_trials else 0
    if spec.budget:
        share_done = max(share_done, budget.spent(state, now) / spec.budget.total)
    return state.scheduler.settings(
        state.standings, share_done, costs.per_start / costs.per_step if costs.per_step else 0
    )
