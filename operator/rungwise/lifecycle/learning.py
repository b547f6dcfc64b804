"""What the sampler and the forecast learn from. The operator and the replay benchmark both feed them through this."""

from collections.abc import Callable
from functools import partial

from rungwise.api import hashes
from rungwise.api.values import identity
from rungwise.lifecycle.state import TuningState
from rungwise.schedulers.forecast import ForecastScheduler
from rungwise.search import Params, Space
from rungwise.search.forecast import Forecast, ForecastSettings, RungSteps
from rungwise.search.given_points import matches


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
