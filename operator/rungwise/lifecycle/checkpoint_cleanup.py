"""checkpoints.keep and keepPerTrial: which folders and checkpoints may go."""

from itertools import chain, islice

from rungwise.api.trial import CurvePoint, Trial, TrialStatus
from rungwise.lifecycle.ambiguity import question
from rungwise.lifecycle.endings import target_is_reached
from rungwise.lifecycle.names import trial_index
from rungwise.lifecycle.state import TuningState


def surplus(state: TuningState, candidates: set[int]) -> list[int]:
    """Returns those of the candidates, finished trials that still have a folder, whose folder nobody needs."""
    keep = state.spec.checkpoints and state.spec.checkpoints.keep
    if not keep or not candidates or state.problem or question(state):  # The ranking may be in doubt.
        return []
    finished = (index for index in state.table.leaderboard if state.trials[index].status.finished)
    kept = {*islice(finished, keep), state.table.leaderboard.leader, *state.table.front.members}
    for candidate in state.confirm.candidates():  # Any of them may yet win.
        completed = (each.index for each in candidate.repeats if each.state == "completed")
        kept.update([trial_index(candidate.figures.trial), *islice(completed, 1)])
    # A failed trial may be retried, and a clone starts from its parent until it has saved a checkpoint of its own.
    kept.update(state.totals.latest_failures(keep))
    may_go_on = [] if target_is_reached(state) else [*state.slots.interrupted, *state.table.owing_closing]
    kept.update(may_go_on)
    retriable = (index for index in state.totals.failure_times if state.trials[index].status.files is None)
    may_run = (state.trials[index] for index in chain(state.slots.live, may_go_on, retriable))
    needed = {each.spec.parent.trial for each in may_run if each.spec.parent and not each.status.checkpoint}
    # What a search before a restart has kept stays: its winner may be better than any that come after.
    searched = (index for index in candidates - kept if index >= state.first_index)
    return sorted(index for index in searched if state.trials[index].name not in needed)


def needed_checkpoints(state: TuningState, trial: Trial, status: TrialStatus) -> tuple[str, ...]:
    """Returns what the trial's result, its next attempt and its clones start from, once it has this status."""
    points = [status.last, status.best, status.closing, status.pairing.result if status.pairing else None]
    if restore := status.restore_point:
        points += [restore.last, restore.best, restore.paired]
    # The rungs as they were too, since a clone of one may be on its way to the API server.
    points += [each.saved for each in (*trial.status.rungs, *status.rungs)]
    paths = {status.checkpoint, *(point.checkpoint for point in points if point)}
    for other in state.trials.values() if state.scheduler.makes_clones else ():
        if (parent := other.spec.parent) and parent.trial == trial.name and not other.status.checkpoint:
            paths.add(parent.checkpoint)
    return tuple(sorted(filter(None, paths)))


def has_folder(trial: Trial) -> bool:
    return trial.status.finished and trial.status.attempts > 0 and trial.status.files is None


def give_up_folder(trial: Trial) -> TrialStatus:
    """This is stored before the files go, so that nothing is ever told to restore them. Checkpoints elsewhere stay."""
    status = trial.status.model_copy(update={"files": "Removing", "former_bests": None})
    if "://" not in (status.checkpoint or ""):
        status.checkpoint = status.restore_point = None
        status.rungs = [result.model_copy(update={"saved": None}) for result in status.rungs]
    status.last, status.best, status.closing = map(_unsaved, (status.last, status.best, status.closing))
    if status.pairing:
        status.pairing = status.pairing.model_copy(update={"result": _unsaved(status.pairing.result)})
    return status


def _unsaved(point: CurvePoint | None) -> CurvePoint | None:
    return point.model_copy(update={"checkpoint": None}) if point and "://" not in (point.checkpoint or "") else point
