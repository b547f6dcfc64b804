"""What to start next."""

from rungwise.api import TRIAL_LABEL, TUNING_LABEL
from rungwise.api.base import Metadata
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective
from rungwise.api.trial import Parent, Trial, TrialSpec, TrialStatus
from rungwise.engine import names, transitions
from rungwise.engine.ending import forced_ending, stored_ending
from rungwise.engine.reports import apply_reports
from rungwise.engine.study import Study
from rungwise.schedulers.base import Clone, Move, Reopen, Resume, Room
from rungwise.search import Observation, Params


def next_move(study: Study, now: float, slots_held: int = 0) -> Move | None:
    """One move at a time: store it, then ask again. `slots_held` counts pods of ended attempts that block a slot."""
    if study.spec.suspend or study.problem or stored_ending(study) or forced_ending(study, now):
        return None
    return wanted_move(study, slot_free=len(study.active) + slots_held < study.spec.parallelism)


def wanted_move(study: Study, slot_free: bool) -> Move | None:
    if study.interrupted:  # All of them first, so that the scheduler sees the search as it was.
        return Reopen(study.interrupted.index(0))
    if slot_free and study.queued:
        return Resume(study.queued.index(0))
    contenders, objective = study.contenders, study.spec.objective
    if contenders and objective.is_met_by(objective.loss(contenders.score(0))) and contenders.index(0) in study.active:
        return None  # The trial that met the target is about to end the Tuning.
    room = Room(slot_free, trials_started=study.next_index - study.first_index, trials_left=study.trials_left)
    return study.scheduler.next_move(study.board, room)


def reopen(study: Study, trial: Trial, now: float) -> TrialStatus:
    """It waits for a slot, or at its rung again if it was paused there."""
    status = transitions.wait_for(trial.status, Reason.QUEUED, "The Tuning carries on. Waiting for a free slot.")
    status.finished_at = None
    return apply_reports(study, trial.with_status(status), [], now).status


def new_trial(study: Study, params: Params, clone: Clone | None = None) -> Trial:
    tuning, parent = study.tuning, None
    name = names.child_name(tuning, study.next_index)
    if clone:
        source = study.trials[clone.parent]
        saved = next(result.saved for result in source.status.rungs if result.step == clone.rung)
        assert saved is not None and saved.checkpoint is not None
        parent = Parent(trial=source.name, step=saved.step, checkpoint=saved.checkpoint)
    metadata = Metadata(
        name=name,
        namespace=tuning.metadata.namespace,
        labels={TUNING_LABEL: names.label_value(tuning.name), TRIAL_LABEL: name},
        owner_references=[names.owned_by(tuning)],
    )
    return Trial(metadata=metadata, spec=TrialSpec(index=study.next_index, params=params, parent=parent))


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
