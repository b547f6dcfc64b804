"""What to start next."""

from rungwise.api import TRIAL_LABEL, TUNING_LABEL
from rungwise.api.base import Metadata
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective
from rungwise.api.trial import Parent, Trial, TrialSpec, TrialStatus
from rungwise.lifecycle import names, transitions
from rungwise.lifecycle.endings import forced_ending, stored_ending
from rungwise.lifecycle.state import TuningState
from rungwise.results.fold import apply_reports
from rungwise.schedulers.base import Capacity, Clone, Move, Reopen, Resume
from rungwise.search import Observation, Params


def next_move(state: TuningState, now: float, slots_held: int = 0) -> Move | None:
    """One move at a time: store it, then ask again. `slots_held` counts pods of ended attempts that block a slot."""
    if state.spec.suspend or state.problem or stored_ending(state) or forced_ending(state, now):
        return None
    return wanted_move(state, slot_free=len(state.active) + slots_held < state.spec.parallelism)


def wanted_move(state: TuningState, slot_free: bool) -> Move | None:
    if state.interrupted:  # All of them first, so that the scheduler sees the search as it was.
        return Reopen(state.interrupted.index(0))
    if slot_free and state.queued:
        return Resume(state.queued.index(0))
    contenders, objective = state.contenders, state.spec.objective
    if contenders and objective.is_met_by(objective.loss(contenders.score(0))) and contenders.index(0) in state.active:
        return None  # The trial that met the target is about to end the Tuning.
    capacity = Capacity(slot_free, trials_started=state.next_index - state.first_index, trials_left=state.trials_left)
    return state.scheduler.next_move(state.standings, capacity)


def reopen(state: TuningState, trial: Trial, now: float) -> TrialStatus:
    """It waits for a slot, or at its rung again if it was paused there."""
    status = transitions.wait_for(trial.status, Reason.QUEUED, "The Tuning carries on. Waiting for a free slot.")
    status.finished_at = None
    return apply_reports(state, trial.with_status(status), [], now).status


def new_trial(state: TuningState, params: Params, clone: Clone | None = None) -> Trial:
    tuning, parent = state.tuning, None
    name = names.child_name(tuning, state.next_index)
    if clone:
        source = state.trials[clone.parent]
        saved = next(result.saved for result in source.status.rungs if result.step == clone.rung)
        assert saved is not None and saved.checkpoint is not None
        parent = Parent(trial=source.name, step=saved.step, checkpoint=saved.checkpoint)
    metadata = Metadata(
        name=name,
        namespace=tuning.metadata.namespace,
        labels={TUNING_LABEL: names.label_value(tuning.name), TRIAL_LABEL: name},
        owner_references=[names.owned_by(tuning)],
    )
    return Trial(metadata=metadata, spec=TrialSpec(index=state.next_index, params=params, parent=parent))


def observation(objective: Objective, trial: Trial) -> Observation:
    """What the sampler may learn from a trial."""
    status, params = trial.status, trial.spec.params
    rung_losses = tuple((result.step, objective.loss(result.value)) for result in status.rungs)
    if status.phase is TrialPhase.SUCCEEDED and status.value is not None:
        return Observation(params, "completed", rung_losses, objective.loss(status.value))
    if status.reason in (Reason.DIVERGED, Reason.OUT_OF_MEMORY, Reason.GPU_OUT_OF_MEMORY):
        return Observation(params, "infeasible", rung_losses, None)
    if status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG):
        return Observation(params, "pruned", rung_losses, None)
    return Observation(params, "abandoned" if status.finished else "running", rung_losses, None)
