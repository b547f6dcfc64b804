"""spec.budget: what is spent, what the trials under way will still take, and which of them it cannot finish.

Amounts are in the budget's unit. Every trial that runs has the rest of its training set aside, so a run normally ends
just below its budget, even if the operator is away at the end.
"""

import math
from functools import partial
from itertools import chain

from rungwise.api.base import format_duration, show
from rungwise.api.spec import Budget
from rungwise.api.trial import TrialStatus
from rungwise.api.tuning import BudgetStatus
from rungwise.lifecycle import costs
from rungwise.lifecycle.state import TuningState
from rungwise.schedulers.base import UNLIMITED, BudgetLeft

OVERSHOOT = 0.05
"""The share of the budget that trials may go over it, when they are slower than expected."""
SEARCH_TRAININGS = 10
"""However much the repeats need, the search gets this many whole trainings, or half of the budget if that is less."""


def spent(state: TuningState, now: float) -> float:
    return state.spent_by_deleted + state.spent_by_trials + _spent_by_open_attempts(state, now)


def _spent_by_open_attempts(state: TuningState, now: float) -> float:
    in_time = state.spec.budget and state.spec.budget.gpu_time
    return sum(costs.held_so_far(state.trials[index].status, now) for index in state.active) if in_time else 0


def summarize(state: TuningState, now: float) -> BudgetStatus | None:
    if (budget := state.spec.budget) is None:
        return None
    return BudgetStatus(
        unit=budget.unit,
        total=budget.total,
        spent=round(spent(state, now), 3),
        by_running_attempts=round(_spent_by_open_attempts(state, now), 3) or None,
        by_deleted_trials=round(state.spent_by_deleted, 3) or None,
    )


def in_words(budget: Budget, amount: float) -> str:
    return f"{_figure(budget, amount)} {'steps' if budget.steps else 'of GPU time'}"


def describe(budget: Budget, amount: float) -> str:
    """Such as `3h10m of 4h of GPU time`."""
    return f"{_figure(budget, amount)} of {in_words(budget, budget.total)}"


def _figure(budget: Budget, amount: float) -> str:
    return show(round(amount, 2)) if budget.steps else format_duration(round(amount))


def before_limit(state: TuningState, now: float) -> float:
    """What may still be spent before every trial is ended, overshoot included."""
    budget = state.spec.budget
    return budget.total * (1 + OVERSHOOT) - spent(state, now) if budget else math.inf


def budget_left(state: TuningState, now: float, for_repeats: bool = False) -> BudgetLeft:
    """The search's are without what the repeats will need."""
    if (budget := state.spec.budget) is None:
        return UNLIMITED
    cost, left = partial(cost_to_finish, state, now), budget.total - spent(state, now)
    if not for_repeats:
        # Once repeats run, what they leave over must not buy a new finalist that nothing is left to confirm.
        left = 0 if state.search_ended_with == state.work_hash else left - _kept_for_repeats(state, now)
    promised = {*state.active, *state.queued, *state.scheduler.must_finish(state.standings)}
    return BudgetLeft(left, left - sum(map(cost, promised)), _cost_from(state, TrialStatus(), now), cost)


def _kept_for_repeats(state: TuningState, now: float) -> float:
    budget, confirm = state.spec.budget, state.spec.confirm
    if budget is None or confirm is None or not state.leaderboard:
        return 0
    training = _cost_from(state, TrialStatus(), now)
    due = state.confirmation.due() + confirm.repeats * max(0, confirm.top - len(state.leaderboard))
    return min(due * training, budget.total - min(budget.total / 2, SEARCH_TRAININGS * training))


def can_resume(state: TuningState, now: float, index: int) -> bool:
    """Beside the trials that run. Until one has finished, it may count on the overshoot."""
    if (budget := state.spec.budget) is None:
        return True
    kept = 0 if state.trials[index].is_repeat else _kept_for_repeats(state, now)
    left = budget.total - spent(state, now) - kept if state.standings.succeeded else before_limit(state, now)
    return left > 0 and sum(cost_to_finish(state, now, each) for each in chain(state.active, [index])) <= left


def cost_to_finish(state: TuningState, now: float, index: int) -> float:
    trial = state.trials[index]
    return _cost_from(state, trial.status, now, trial.spec.parent.step if trial.spec.parent else 0)


def merit(state: TuningState, index: int) -> tuple[float, float, int]:
    """Lower for the trials to finish first: those at the highest rung, and there the best."""
    status, loss = state.trials[index].status, state.spec.objective.loss
    if status.rungs:
        return -status.rungs[-1].step, loss(status.rungs[-1].value), index
    return 0, math.inf if status.value is None else loss(status.value), index


def unaffordable(state: TuningState, now: float) -> int | None:
    """A trial under way that must go, or the better ones could not finish."""
    if state.spec.budget is None:
        return None
    training = (index for index in state.active if index in state.standings.live)
    ranked = sorted((each for each in training if not state.trials[each].status.final), key=partial(merit, state))
    left, needs = before_limit(state, now), [cost_to_finish(state, now, index) for index in ranked]
    if ranked and min(needs) > left and not state.standings.succeeded:  # The only hope of a result trains on.
        return ranked[-1] if len(ranked) > 1 else None
    for place, (index, need) in enumerate(zip(ranked, needs, strict=True)):
        if (left := left - need * (_share_before_verdict(state, index) if place else 1)) < 0:
            return index
    return None


def _share_before_verdict(state: TuningState, index: int) -> float:
    """Of a trial's remaining steps. Its next rung may stop it for a better reason than the budget."""
    trial, end = state.trials[index], state.spec.max_steps or 0
    step = trial.status.step or 0
    rung = next((each for each in state.rungs_of(trial) if each > step), None)
    return 1 if rung is None else (rung - step) / (end - step)


def _cost_from(state: TuningState, status: TrialStatus, now: float, born_at: float = 0) -> float:
    """Of training from where the status stands, or from where a new attempt would begin, to the end."""
    attempt, known, point = status.open_attempt, state.costs, status.restore_point
    if attempt and status.final:
        return 0
    step = (status.step or 0) if attempt else point.step if point else born_at
    length = state.savings.full_length or known.steps_per_training
    steps = max(0, (length or 2 * step or 1) - step)
    if state.spec.budget and state.spec.budget.steps:
        return steps
    per_step = costs.pace(status) or known.per_step
    if per_step is None or not length:
        held = costs.held_so_far(status, now)
        if known.per_training is not None:
            return max(0, known.per_training - held)
        return held if attempt else 2 * costs.held_seconds(status)  # With nothing to go by, it is or was halfway.
    pauses = sum(rung > step for rung in state.scheduler.brackets[0]) if state.scheduler.makes_clones else 0
    if attempt and attempt.first_step is not None and attempt.first_step_at is not None:
        # From the first report, since the latest may be long ago.
        rest = (length - attempt.first_step) * per_step - costs.devices(attempt) * (now - attempt.first_step_at)
    else:
        rest = steps * per_step + known.per_start - min(known.per_start, costs.held_so_far(status, now))
    return max(0, rest) + pauses * known.per_start
