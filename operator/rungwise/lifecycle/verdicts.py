"""What a trial's reports mean for its attempt, and what it is told."""

from collections.abc import Sequence
from dataclasses import dataclass

from rungwise.api.base import format_duration
from rungwise.api.reasons import INTERRUPTIONS, Reason, TrialPhase
from rungwise.api.report import Action, Report, Verdict
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.warnings import WarningCode
from rungwise.lifecycle import transitions
from rungwise.lifecycle.state import TuningState
from rungwise.reports import trial_warnings
from rungwise.reports.fold import STEPS_AFTER_FINAL, fold_reports

# Without maxSteps, how long the trial that met the target may train on: so many times as long as it took to get there.
_AFTER_TARGET_FACTOR = 10
_AFTER_TARGET_SECONDS = 60


@dataclass(frozen=True)
class Applied:
    status: TrialStatus
    """This is the trial's own status object if nothing changed."""
    verdict: Verdict
    decisive: bool = False
    """True if a judgment or an outcome waits on the write. A trial has only so many of these."""
    steps: Sequence[float | None] = ()
    """Each report was taken to be of this step."""


def apply_reports(
    state: TuningState,
    trial: Trial,
    reports: Sequence[Report],
    now: float,
    node: str | None = None,
    may_stop: bool = True,
) -> Applied:
    """Takes reports of the trial's latest attempt, which runs on `node`. The verdict holds once it is stored."""
    old = trial.status
    has_outcome = old.reason == Reason.AT_RUNG or (old.finished and old.reason not in INTERRUPTIONS)
    if has_outcome or old.files or not state.in_search(trial):
        return Applied(old, _verdict(old))
    if (attempt := old.open_attempt) and any(report.interrupted for report in reports):
        # A process that had closed before the signal says nothing, so any closing result is from after it.
        trial = trial.with_status(transitions.note_interruption(state, trial, min(now, attempt.final_at or now)))
    folded = fold_reports(state.scheduler_of(trial), state.table, state.bracket_of(trial), trial, reports, may_stop)
    status, decisive = folded.status, folded.decisive
    if status == old and not folded.outcome:
        return Applied(old, _verdict(old))
    if attempt:
        if status.phase is TrialPhase.PENDING:  # A report can overtake the runtime's word that the attempt runs.
            status = transitions.mark_running(status, now, node)
        status = transitions.note_silence(state, status, now)
        status = _note_pace(state, old, status, now)
        if status.final and attempt.told_to_stop_at is None:
            status = _limit_training_on(state, old, status, now)
    if folded.outcome:
        status, decisive = transitions.end_attempt(state, status, now, *folded.outcome), True
    elif (
        not attempt and transitions.has_finished(state, status) and not transitions.has_finished(state, old)
    ):  # In the grace period.
        status = transitions.keep_final_result(state, status, now)
    new_warnings = " ".join(warning for warning in status.warnings if warning not in old.warnings)
    return Applied(status, _verdict(status, new_warnings or None), decisive, folded.steps)


def _note_pace(state: TuningState, old: TrialStatus, status: TrialStatus, now: float) -> TrialStatus:
    attempt, last = status.attempt, status.last
    if attempt is None or last is None or (old.last and old.last.step == last.step):
        return status
    if attempt.first_step is None or attempt.first_step_at is None:
        return transitions.with_attempt(status, first_step=last.step, first_step_at=now)
    status.seconds_per_step = float(
        f"{state.ledger.elapsed(attempt.first_step_at, now) / (last.step - attempt.first_step):.4g}"
    )
    trained = (attempt.first_step - (attempt.restore_step or 0)) * status.seconds_per_step
    startup = max(0, state.ledger.elapsed(attempt.holds_since or now, attempt.first_step_at) - trained)
    return transitions.with_attempt(status, startup_seconds=round(startup, 2))


def _limit_training_on(state: TuningState, old: TrialStatus, status: TrialStatus, now: float) -> TrialStatus:
    """A script may count on being told to stop. Any other must get to the code that saves its model."""
    attempt = status.attempt
    assert attempt is not None
    if len(attempt.steps_after_final or ()) >= STEPS_AFTER_FINAL:
        return transitions.with_attempt(status, told_to_stop_at=now)
    if attempt.final_at is None or (status.closing and not old.closing):
        return transitions.with_attempt(status, final_at=now)
    allowed = max(_AFTER_TARGET_SECONDS, _AFTER_TARGET_FACTOR * (attempt.final_at - (attempt.started_at or now)))
    if (
        state.spec.max_steps
        or status.closing
        or status.step == old.step
        or state.ledger.elapsed(attempt.final_at, now) < allowed
    ):
        return status
    message = (
        f"A trial trained on for {format_duration(round(allowed))} after it met the target, and was stopped, so it may "
        "not have saved its model. Set maxSteps, and it may run that far."
    )
    trial_warnings.add(status, WarningCode.CUT_SHORT, message)
    return transitions.with_attempt(status, told_to_stop_at=now)


def _verdict(status: TrialStatus, warning: str | None = None) -> Verdict:
    attempt = status.open_attempt
    if attempt is None:
        action = Action.PAUSE if status.phase is TrialPhase.PAUSED else Action.STOP
        return Verdict(action, status.message or "", warning)
    if attempt.told_to_stop_at is not None:
        return Verdict(Action.STOP, "The final objective is stored; no more training is needed.", warning)
    return Verdict(Action.CONTINUE, "", warning)
