"""What the search does next, and the one place where such a move is carried out."""

from collections.abc import Iterable
from dataclasses import dataclass

from rungwise.api import TRIAL_LABEL, TUNING_LABEL
from rungwise.api.base import Metadata, show
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import Parent, Trial, TrialSpec, TrialStatus
from rungwise.lifecycle import ambiguity, budget, learning, names, transitions
from rungwise.lifecycle.confirm import Repeat
from rungwise.lifecycle.endings import forced_ending, stored_ending, target_ending
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.schedulers import base
from rungwise.schedulers.base import Capacity, Clone, GoBack, Prune, Resume, Start
from rungwise.search import Params


@dataclass(frozen=True)
class Reopen:
    """Take up a trial that the Tuning's end or its budget cancelled, or that owes its closing result."""

    index: int


@dataclass(frozen=True)
class GiveUp:
    """Cancel a trial that the budget cannot finish."""

    index: int


Move = base.Move | Reopen | GiveUp | Repeat
NewTrial = Start | Clone | Repeat
"""These moves need parameters."""


def next_move(state: TuningState, now: float, slots_held: int = 0) -> Move | None:
    """Returns one move: store it, then ask again. `slots_held` counts ended attempts that still block a slot."""
    if state.spec.suspend or state.problem or stored_ending(state) or forced_ending(state, now):
        return None
    if ambiguity.question(state):
        return None
    return wanted_move(state, now, slot_free=len(state.slots.active) + slots_held < state.spec.parallelism)


def wanted_move(state: TuningState, now: float, slot_free: bool) -> Move | None:
    if (index := budget.unaffordable(state, now)) is not None:
        return GiveUp(index)
    room, is_searching = capacity(state, now, slot_free), target_ending(state) is None
    # All of these come first, so that the scheduler sees the search as it was.
    for index in _in_turn(state, [*state.slots.interrupted, *sorted(state.table.owing_closing)]):
        is_repeat = state.trials[index].is_repeat
        left = budget.budget_left(state, now, for_repeats=True) if is_repeat else room.budget_left
        if (is_repeat or is_searching) and left.covers(left.cost_to_finish(index)):
            return Reopen(index)
    if slot_free and state.slots.queued:
        move: base.Move | None = Resume(next(iter(_in_turn(state, state.slots.queued))))
    else:
        move = state.scheduler.next_move(state.table, room) if is_searching else None
    if isinstance(move, Resume) and not budget.can_resume(state, now, move.index):
        return None if state.slots.active else GiveUp(move.index)
    return move or (_next_repeat(state, now) if slot_free else None)


def _next_repeat(state: TuningState, now: float) -> Repeat | None:
    def can_afford(trial: str) -> bool:
        return budget.budget_left(state, now, for_repeats=True).covers(budget.cost_to_repeat(state, now, trial))

    return state.confirm.next_move(can_afford) if learning.is_up_to_date(state) else None


def capacity(state: TuningState, now: float, slot_free: bool) -> Capacity:
    return Capacity(slot_free, state.trials_started, state.trials_left, budget.budget_left(state, now))


def _in_turn(state: TuningState, waiting: Iterable[int]) -> Iterable[int]:
    return budget.best_first(state, waiting) if state.spec.budget else waiting


def carry_out(state: TuningState, move: Move, now: float, params: Params | None = None) -> Trial:
    """Returns the Trial to store: a new one with these parameters, or one that exists with its next status."""
    if isinstance(move, NewTrial):
        assert params is not None
        trial = new_trial(state, params, _parent(state, move) if isinstance(move, Clone) else None)
        if isinstance(move, Repeat):
            trial.spec.repeat_of, trial.spec.baseline = move.of, move.is_baseline or None
        return trial
    trial = state.trials[move.index]
    match move:
        case Resume():
            return trial.with_status(transitions.admit(trial.status))
        case Prune():
            return trial.with_status(_prune_paused(state, trial.status, now, move.why))
        case GoBack():
            return trial.with_status(transitions.go_back(trial.status, move.why, move.to_finish))
        case Reopen():
            return trial.with_status(_reopen(state, trial, now))
        case GiveUp():
            return trial.with_status(_give_up(state, trial, now))


def new_trial(state: TuningState, params: Params, parent: Parent | None = None) -> Trial:
    tuning = state.tuning
    name = names.child_name(tuning, state.next_index)
    metadata = Metadata(
        name=name,
        namespace=tuning.metadata.namespace,
        labels={TUNING_LABEL: names.label_value(tuning.name), TRIAL_LABEL: name},
        owner_references=[names.owned_by(tuning)],
    )
    return Trial(metadata=metadata, spec=TrialSpec(index=state.next_index, params=params, parent=parent))


def _parent(state: TuningState, clone: Clone) -> Parent:
    source = state.trials[clone.parent]
    saved = next(result.saved for result in source.status.rungs if result.step == clone.rung)
    assert saved is not None and saved.checkpoint is not None
    return Parent(trial=source.name, step=saved.step, checkpoint=saved.checkpoint)


def _prune_paused(state: TuningState, status: TrialStatus, now: float, why: str) -> TrialStatus:
    result = status.rungs[-1]
    message = f"Pruned at step {show(result.step)} with {state.spec.objective.metric} {show(result.value)}: {why}."
    return transitions.end_attempt(state, status, now, TrialPhase.PRUNED, Reason.BELOW_CUTOFF, message)


def _give_up(state: TuningState, trial: Trial, now: float) -> TrialStatus:
    limit = state.spec.budget
    assert limit is not None
    needed = budget.in_words(limit, budget.cost_to_finish(state, now, trial.index))
    message = (
        f"To finish, it needs about {needed}, which is more than the budget has left beside better trials. "
        "It goes on if the budget is raised."
    )
    return transitions.interrupt(state, trial.status, now, TrialPhase.CANCELLED, Reason.BUDGET_SPENT, message)


def _reopen(state: TuningState, trial: Trial, now: float) -> TrialStatus:
    """It waits for a slot, or at its rung again if it was paused there."""
    status = transitions.take_up(trial.status, Reason.QUEUED, "The Tuning carries on. Waiting for a free slot.")
    return apply_reports(state, trial.with_status(status), [], now).status
