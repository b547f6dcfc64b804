"""checkpoints.keep: which folders may go."""

from itertools import chain, islice

from rungwise.api.trial import CurvePoint, Trial, TrialStatus
from rungwise.lifecycle.state import TuningState


def surplus(state: TuningState, candidates: set[int]) -> list[int]:
    """Those of the candidates, finished trials that still have a folder, whose folder nobody needs."""
    keep = state.spec.checkpoints and state.spec.checkpoints.keep
    if not keep or not candidates:
        return []
    finished = (index for index in state.leaderboard if state.trials[index].status.finished)
    kept = {*islice(finished, keep), state.leaderboard.leader, *state.front.members}
    for candidate in state.confirmation.candidates():  # Any of them may yet win.
        kept.update(each.index for each in (candidate.first, *candidate.completed[:1]))
    # A failed trial may be retried, and a clone starts from its parent until it has saved a checkpoint of its own.
    kept.update(state.latest_failures(keep))
    may_go_on = [] if state.target_reached else list(state.interrupted)
    kept.update(may_go_on)
    retriable = (index for index in state.failure_times if state.trials[index].status.files is None)
    may_run = (state.trials[index] for index in chain(state.standings.live, may_go_on, retriable))
    needed = {each.spec.parent.trial for each in may_run if each.spec.parent and not each.status.checkpoint}
    return sorted(index for index in candidates - kept if state.trials[index].name not in needed)


def has_folder(trial: Trial) -> bool:
    return trial.status.finished and trial.status.attempts > 0 and trial.status.files is None


def give_up_folder(trial: Trial) -> TrialStatus:
    """Stored before the files go, so that nothing is ever told to restore them. Checkpoints elsewhere stay."""
    status = trial.status.model_copy(update={"files": "Removing"})
    if "://" not in (status.checkpoint or ""):
        status.checkpoint = status.restore_point = None
        status.last, status.best = _unsaved(status.last), _unsaved(status.best)
        status.rungs = [result.model_copy(update={"saved": None}) for result in status.rungs]
    return status


def _unsaved(point: CurvePoint | None) -> CurvePoint | None:
    return point and point.model_copy(update={"checkpoint": None})
