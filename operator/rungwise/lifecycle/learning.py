"""What the sampler and the forecast learn from. The operator and the replay benchmark both feed them through this."""

from collections.abc import Callable
from functools import partial
from heapq import nsmallest

from rungwise.api import hashes
from rungwise.api.spec import TuningSpec
from rungwise.api.values import identity
from rungwise.lifecycle.state import TuningState
from rungwise.results.record import Role, TrialResult
from rungwise.schedulers.forecast import ForecastScheduler
from rungwise.search import Params, Space
from rungwise.search.forecast import Forecast, ForecastSettings, RungSteps
from rungwise.search.given_points import matches, within_ranges
from rungwise.search.samplers import LEARNERS

_POINTS_TRIED_AGAIN = 3


def earlier_results(spec: TuningSpec, name: str, earlier: TuningState | None) -> tuple[list[TrialResult], str | None]:
    """Returns what a Tuning in warmStart has to teach, or why nothing."""
    if earlier is None:
        return [], f"there is no earlier Tuning {name!r} in this namespace"
    if (earlier.spec.objective.metric, earlier.spec.objective.mode) != (spec.objective.metric, spec.objective.mode):
        return [], f"{name!r} has another objective, so its results are not used"
    if spec.search.algorithm not in LEARNERS:
        return [], f"{spec.search.algorithm} search learns from no results, so {name!r} is not used"
    trials = (trial for _, trial in sorted(earlier.trials.items()) if earlier.role_of(trial) is Role.SEARCH)
    return [TrialResult.of(spec.objective, each, Role.EARLIER) for each in trials if each.status.finished], None


def results_before_restart(state: TuningState) -> list[TrialResult]:
    """Returns what an earlier revision found. It teaches the sampler, as a Tuning in warmStart does."""
    trials = (each for index, each in sorted(state.trials.items()) if index < state.budget_from and not each.is_repeat)
    alike = (
        each for each in trials if each.status.finished and each.status.search_hash in (None, state.hashes.meaning)
    )
    results = (TrialResult.of(state.spec.objective, each, Role.EARLIER) for each in alike)
    return [each for each in results if each.loss is not None]  # The change may be what mends the others.


def best_points(state: TuningState, earlier: list[TrialResult]) -> list[Params]:
    """Returns the points to try first after a restart: the best of the search before it."""
    began = max(
        (each.first_index for each in state.revisions.history if each.first_index < state.first_index), default=0
    )
    latest = (each for each in earlier if each.index >= began and not each.assessment.is_broken)
    fitting = (each for each in latest if within_ranges(state.spec.parameters, each.params))
    share = max(1, (state.spec.max_trials or 100) // 4)
    return [each.params for each in nsmallest(min(_POINTS_TRIED_AGAIN, share), fitting, key=lambda each: each.standing)]


def note_initial_points(state: TuningState, space: Space, params: Params) -> None:
    """Call it with a new trial's point. The Trial itself shows as much only until it is deleted."""
    for given in space.initial_points:
        if matches(given, params):
            state.note_initial_point(hashes.digest(identity(given)))


def points_of_deleted_trials(state: TuningState, space: Space) -> set[int]:
    """Returns the places of the initial points that have run, if the Trials may no longer show it."""
    run = state.initial_points_run if len(state.trials) < state.next_index else ()
    return {place for place, given in enumerate(space.initial_points) if hashes.digest(identity(given)) in run}


def rung_steps(state: TuningState) -> RungSteps | None:
    """Returns the steps to forecast for, if the scheduler decides by a forecast."""
    return state.scheduler.rung_steps if isinstance(state.scheduler, ForecastScheduler) else None


def is_up_to_date(state: TuningState) -> bool:
    """False while the forecast has yet to learn from something that could change the next move."""
    return not isinstance(state.scheduler, ForecastScheduler) or state.scheduler.is_up_to_date(state.table)


def forecast_due(state: TuningState, now: float) -> tuple[ForecastSettings, Callable[[Forecast], None]] | None:
    """If the scheduler needs a new Forecast, returns what to fit it with and what to hand it to."""
    spec, costs, scheduler = state.spec, state.ledger.costs, state.scheduler
    if is_up_to_date(state) or not isinstance(scheduler, ForecastScheduler):
        return None
    share_done = state.trials_started / spec.max_trials if spec.max_trials else 0
    if spec.budget:
        share_done = max(share_done, state.ledger.spent(now) / spec.budget.total)
    settings = scheduler.settings(share_done, costs.per_start / costs.per_step if costs.per_step else 0)
    return settings, partial(scheduler.learn, first_index=state.first_index, version=state.table.version)
