"""What a trial's reports mean for its attempt, and what it is told."""

from collections.abc import Sequence
from dataclasses import dataclass

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report, Verdict
from rungwise.api.trial import Trial, TrialStatus
from rungwise.lifecycle import transitions
from rungwise.lifecycle.state import TuningState
from rungwise.results.fold import fold_reports


@dataclass(frozen=True)
class Applied:
    status: TrialStatus
    """The trial's own status object if nothing changed."""
    verdict: Verdict
    decisive: bool = False
    """Whether a judgment or an outcome waits on the write. A trial has only so many of these."""


def apply_reports(
    state: TuningState,
    trial: Trial,
    reports: Sequence[Report],
    now: float,
    node: str | None = None,
    may_stop: bool = True,
) -> Applied:
    """For the trial's latest attempt, which runs on `node`. The verdict holds once the status is stored."""
    old = trial.status
    has_outcome = old.reason == Reason.AT_RUNG or (old.finished and old.reason != Reason.TUNING_ENDED)
    if has_outcome or not state.in_search(trial):
        return Applied(old, _verdict(old))
    folded = fold_reports(state.scheduler, state.standings, state.bracket_of(trial), trial, reports, may_stop)
    status, decisive, attempt = folded.status, folded.decisive, old.open_attempt
    if attempt and folded.past_the_end and attempt.told_to_stop_at is None:
        status, decisive = transitions.with_attempt(status, told_to_stop_at=now), True
    if status == old and not folded.outcome:
        return Applied(old, _verdict(old))
    if attempt:
        if status.phase is TrialPhase.PENDING:  # A report can overtake the runtime's word that the attempt runs.
            status = transitions.mark_running(status, now, node)
        status = transitions.note_silence(status, now)
    if folded.outcome:
        status, decisive = transitions.end_attempt(status, now, *folded.outcome), True
    elif status.final and not old.final and not attempt:  # It came in the grace period.
        status = transitions.keep_final_result(state, status, now)
    new_warnings = " ".join(warning for warning in status.warnings if warning not in old.warnings)
    return Applied(status, _verdict(status, new_warnings or None), decisive)


def _verdict(status: TrialStatus, warning: str | None = None) -> Verdict:
    attempt = status.open_attempt
    if attempt is None:
        action = Action.PAUSE if status.phase is TrialPhase.PAUSED else Action.STOP
        return Verdict(action, status.message or "", warning)
    if attempt.told_to_stop_at is not None:
        return Verdict(Action.STOP, "The final objective is stored; no more training is needed.", warning)
    return Verdict(Action.CONTINUE, "", warning)
