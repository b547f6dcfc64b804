"""spec.budget: what the trials under way will still take, and which of them it cannot finish.

Amounts are in the budget's unit. Every trial that runs has the rest of its training set aside, so a run normally ends
just below its budget, even if the operator is away at the end.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain

from rungwise.api.base import format_duration, show
from rungwise.api.spec import Budget
from rungwise.api.trial import TrialStatus
from rungwise.lifecycle import costs, names
from rungwise.lifecycle.state import TuningState
from rungwise.schedulers.base import UNLIMITED, BudgetLeft

OVERSHOOT = 0.05
"""The share of the budget that trials may go over it, when they are slower than expected."""
SEARCH_TRAININGS = 10
"""However much the repeats need, the search gets this many whole trainings, or half of the budget if that is less."""


def in_words(budget: Budget, amount: float) -> str:
    return f"{_figure(budget, amount)} {'steps' if budget.steps else 'of GPU time'}"


def describe(budget: Budget, amount: float) -> str:
    """Returns words such as `3h10m of 4h of GPU time`."""
    return f"{_figure(budget, amount)} of {in_words(budget, budget.total)}"


def _figure(budget: Budget, amount: float) -> str:
    return show(round(amount, 2)) if budget.steps else format_duration(round(amount))


def before_limit(state: TuningState, now: float) -> float:
    """Returns what may still be spent before every trial is ended, overshoot included."""
    budget = state.spec.budget
    return budget.total * (1 + OVERSHOOT) - state.ledger.spent(now) if budget else math.inf


def budget_left(state: TuningState, now: float, for_repeats: bool = False) -> BudgetLeft:
    """What is left for the search is without what the repeats will need."""
    if (budget := state.spec.budget) is None:
        return UNLIMITED
    cost = partial(cost_to_finish, state, now)
    left = budget.total - state.ledger.spent(now) - (0 if for_repeats else _kept_for_repeats(state, budget, now))
    promised = {*state.slots.active, *state.slots.queued, *state.scheduler.must_finish(state.table)}
    return BudgetLeft(left, left - sum(map(cost, promised)), cost_to_repeat(state, now, None), cost)


def _kept_for_repeats(state: TuningState, budget: Budget, now: float) -> float:
    training = cost_to_repeat(state, now, None)
    reserve = state.confirm.reserve(partial(cost_to_repeat, state, now), training, state.hashes.work)
    return min(reserve, budget.total - min(budget.total / 2, SEARCH_TRAININGS * training))


def can_resume(state: TuningState, now: float, index: int) -> bool:
    """True if the trial can finish beside those that run. Until one has finished, it may count on the overshoot."""
    if state.spec.budget is None:
        return True
    left = (
        budget_left(state, now, state.trials[index].is_repeat).left
        if state.table.succeeded
        else before_limit(state, now)
    )
    return left > 0 and sum(cost_to_finish(state, now, each) for each in chain(state.slots.active, [index])) <= left


def cost_to_finish(state: TuningState, now: float, index: int) -> float:
    trial = state.trials[index]
    return _cost_from(state, trial.status, now, state.table.rows[index].first_step, trial.spec.repeat_of)


def cost_to_repeat(state: TuningState, now: float, trial: str | None) -> float:
    """Returns the cost of a whole training at this trial's pace, or with None at the mean pace."""
    return _cost_from(state, TrialStatus(), now, 0, trial)


def best_first(state: TuningState, indexes: Iterable[int]) -> list[int]:
    """A budget may not reach to all trials, so it goes to those at the highest rung, and there to the best."""
    return sorted(indexes, key=lambda index: (state.table.rows[index].standing, index))


def unaffordable(state: TuningState, now: float) -> int | None:
    """Returns a trial under way that must go, or the better ones could not finish."""
    if state.spec.budget is None:
        return None
    ranked = best_first(
        state, (each for each in state.slots.active & state.slots.live if not state.trials[each].status.final)
    )
    left, needs = before_limit(state, now), [cost_to_finish(state, now, index) for index in ranked]
    if ranked and min(needs) > left and not state.table.succeeded:  # The only hope of a result trains on.
        return ranked[-1] if len(ranked) > 1 else None
    for place, (index, need) in enumerate(zip(ranked, needs, strict=True)):
        if (left := left - need * (_share_before_verdict(state, index) if place else 1)) < 0:
            return index
    return None


def _share_before_verdict(state: TuningState, index: int) -> float:
    """Returns a share of the trial's remaining steps. Its next rung may stop it for a better reason than the budget."""
    trial, end = state.trials[index], state.spec.max_steps or 0
    step = trial.status.step or 0
    rung = next((each for each in state.rungs_of(trial) if each > step), None)
    return 1 if rung is None else (rung - step) / (end - step)


def _cost_from(state: TuningState, status: TrialStatus, now: float, first_step: float, like: str | None) -> float:
    """Returns the cost of training to the end. Until the trial has shown its pace, it has that of the trial `like`."""
    attempt, ledger, known, point = status.open_attempt, state.ledger, state.ledger.costs, status.restore_point
    if attempt and status.final:
        return 0
    step = (status.step or 0) if attempt else point.step if point else first_step
    length = ledger.savings.full_length or known.steps_per_training
    steps = max(0, (length or 2 * step or 1) - step)
    if state.spec.budget and state.spec.budget.steps:
        return steps
    original = state.trials.get(names.trial_index(like)) if like else None
    per_step = costs.pace(status) or (original and costs.pace(original.status)) or known.per_step
    held = ledger.held_so_far(status, now)
    if per_step is None or not length:
        if known.per_training is not None:
            return max(0, known.per_training - held)
        return held if attempt else 2 * status.held_seconds  # With nothing to go by, it is or was halfway.
    pauses = sum(rung > step for rung in state.scheduler.brackets[0]) if state.scheduler.makes_clones else 0
    if attempt and attempt.first_step is not None and attempt.first_step_at is not None:
        # From the first report, since the latest may be long ago.
        rest = (length - attempt.first_step) * per_step - attempt.devices * ledger.elapsed(attempt.first_step_at, now)
        rest *= max(
            1, (ledger.share(attempt, now) or 1) / (attempt.share or 1)
        )  # It has had fewer neighbours than planned.
    else:
        rest = steps * per_step + known.per_start - min(known.per_start, held)
    return max(0, rest) + pauses * known.per_start
