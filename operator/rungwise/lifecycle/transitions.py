"""A trial's changes of phase. Each function returns a new status and leaves the old one as it was."""

from rungwise.api.base import format_duration, show
from rungwise.api.reasons import FINISHED_PHASES, Reason, TrialPhase
from rungwise.api.trial import Attempt, Rejection, Run, Trial, TrialStatus
from rungwise.api.warnings import WarningCode
from rungwise.lifecycle.attempt import AttemptView, Placement
from rungwise.lifecycle.state import TuningState
from rungwise.reports import bounds, restore, secondary, trial_warnings
from rungwise.reports.fold import fold_end
from rungwise.results.record import constant_metrics, result_of

_RETRIED = (Reason.ERROR, Reason.STALLED, Reason.START_FAILED)
_FROM_OUTSIDE = (Reason.DISRUPTED, Reason.STALLED, Reason.TIMED_OUT)


def with_attempt(status: TrialStatus, **changes: object) -> TrialStatus:
    assert status.attempt is not None
    return status.model_copy(update={"attempt": status.attempt.model_copy(update=changes)})


def wait_for(status: TrialStatus, reason: str | None, message: str | None = None) -> TrialStatus:
    changes = {"phase": TrialPhase.PENDING, "reason": reason, "message": message and bounds.head(message)}
    return status.model_copy(update=changes)


def begin_attempt(state: TuningState, trial: Trial, placement: Placement, now: float) -> TrialStatus:
    """Rewinds the results to the checkpoint that the attempt restores."""
    is_blocked = trial.status.reason in (
        Reason.NODE_REJECTED,
        Reason.GANG_INCOMPLETE,
    )  # That stands until it is placed.
    status = trial.status.model_copy() if is_blocked else wait_for(trial.status, None)
    checkpoint = restore.rewind(state.scheduler_of(trial).spec, status, trial.spec.parent)
    status.attempts, status.gpus = status.attempts + 1, None
    status.attempt = Attempt(
        pod=placement.name,
        nodes=placement.nodes,
        slot=placement.slot,
        share=placement.share,
        gpus=placement.gpus,
        created_at=now,
        held_since=placement.held_since,
        restore_from=checkpoint,
        restore_step=status.step,
    )
    status.template_hash, status.constraints_hash = state.hashes.template, state.hashes.constraints
    status.search_hash, status.revision, status.image_digest = state.hashes.meaning, state.revisions.current, None
    status.exit_code = status.files = None
    trial_warnings.withdraw(status, WarningCode.CUT_SHORT)
    return status


def mark_running(status: TrialStatus, since: float, node: str | None = None) -> TrialStatus:
    status = with_attempt(status, started_at=since, node=node, blocked_at=None)
    status.phase, status.reason, status.message = TrialPhase.RUNNING, None, None
    status.rejection = None
    return status


def end_attempt(
    state: TuningState, status: TrialStatus, now: float, phase: TrialPhase, reason: Reason, message: str
) -> TrialStatus:
    """Stores an outcome, and accounts for the attempt if one is open."""
    attempt, ledger = status.open_attempt, state.ledger
    status = with_attempt(status, ended_at=now, share=ledger.share(attempt, now)) if attempt else status.model_copy()
    if attempt:
        _charge(status, attempt, ledger.held(attempt, now))
    if attempt and attempt.started_at is not None:
        status.run_seconds = round(status.run_seconds + ledger.elapsed(attempt.started_at, now), 3)
        run = Run(started_at=attempt.started_at, ended_at=now, reason=reason, attempt=status.attempts)
        kept = attempt.model_dump(include={"node", "startup_seconds", "pod", "slot"})
        status.runs = [*status.runs, run.model_copy(update=kept)][-bounds.MAX_RUNS :]
    status.phase, status.reason, status.message = phase, reason, bounds.head(message)
    status.finished_at = now if phase in FINISHED_PHASES else None
    return status


def release(state: TuningState, status: TrialStatus, held_since: float | None, now: float) -> TrialStatus:
    """Accounts for the time that an ended attempt's pod took to go, and for a start that was too quick to be noted."""
    before = status.attempt
    assert before is not None and before.ended_at is not None
    now = max(now, before.ended_at)
    after = before.model_copy(update={"held_since": before.held_since or held_since, "released_at": now})
    status = status.model_copy(update={"attempt": after})
    _charge(status, after, state.ledger.held(after, now) - state.ledger.held(before, before.ended_at))
    return status


def _charge(status: TrialStatus, attempt: Attempt, seconds: float) -> None:
    if attempt.gpus:
        status.gpu_seconds = round(status.gpu_seconds + seconds, 3)
    else:
        status.cpu_only_seconds = round((status.cpu_only_seconds or 0) + seconds, 3)


def note_interruption(state: TuningState, trial: Trial, since: float) -> TrialStatus:
    """The attempt was asked to end at that time. A closing result from after it is taken back."""
    attempt, spec = trial.status.attempt, state.scheduler_of(trial).spec
    assert attempt is not None
    status = with_attempt(trial.status, interrupted_at=min(since, attempt.interrupted_at or since))
    is_late = status.closing and (attempt.final_at or since) >= since
    if status.closing and is_late and not restore.closing_stands(spec, status, status.closing.value, is_flagged=False):
        status = with_attempt(status, closing_lost=True)
        status.closing = None
        restore.settle_value(spec, status)
    return status


def discard_attempt(state: TuningState, status: TrialStatus, now: float, message: str) -> TrialStatus:
    """It ran what the search has not accepted, so nothing that it reported or saved counts."""
    assert status.attempt is not None
    began_with, began_at = status.attempt.restore_from, status.attempt.restore_step or 0
    status = end_attempt(state, status, now, TrialPhase.PENDING, Reason.RETRYING, message)
    if status.checkpoint != began_with:
        status.checkpoint, status.restore_point, began_at = None, None, 0
    status.rungs, status.finished_at = [each for each in status.rungs if each.step <= began_at], None
    restore.rewind(state.spec, status, None)
    return status


def has_finished(state: TuningState, status: TrialStatus) -> bool:
    """True if a trial that is ended from outside has all of its result, so that training again would gain nothing."""
    owes_closing = state.table.expects_closing or (status.attempt and status.attempt.closing_lost)
    return bool(status.final and (status.closing or not owes_closing))


def succeed(state: TuningState, status: TrialStatus, now: float) -> TrialStatus:
    status, objective = fold_end(state.spec, status), state.spec.objective
    result = result_of(objective, status)
    assert result is not None
    values = constant_metrics(objective, status) | (result.metrics or {})
    breach = secondary.breaches(objective, values | {objective.metric: result.value})
    message = f"Completed with {objective.metric} {show(result.value)}{f', but {breach}' if breach else ''}."
    status = end_attempt(state, status, now, TrialPhase.SUCCEEDED, Reason.COMPLETED, message)
    if missing := secondary.missing(state.spec, status, values):
        trial_warnings.withdraw(status, WarningCode.METRIC_LATE)
        trial_warnings.add(status, WarningCode.METRIC_MISSING, missing)
    if status.unpassed_rung:
        restore.pass_rung(status, late=True)
    return status


def keep_final_result(state: TuningState, status: TrialStatus, now: float) -> TrialStatus:
    """Lets a trial succeed that has finished, although its attempt was ended from outside."""
    cause = status.message or ""
    status = succeed(state, status, now)
    if not (status.attempt and status.attempt.told_to_stop_at is not None):
        message = (
            "A trial was ended after its final result: that counts, but what follows it, such as saving the model,"
        )
        trial_warnings.add(status, WarningCode.CUT_SHORT, f"{message} may not be done. {cause}")
    return status


def interrupt(
    state: TuningState, status: TrialStatus, now: float, phase: TrialPhase, reason: Reason, message: str
) -> TrialStatus:
    """Ends the attempt for a cause that lies with the Tuning."""
    ended = end_attempt(state, status, now, phase, reason, message)
    return keep_final_result(state, ended, now) if has_finished(state, status) and status.open_attempt else ended


def note_silence(state: TuningState, status: TrialStatus, now: float) -> TrialStatus:
    """Measures between stored times, so that an operator's absence makes the learned timeout longer, never shorter."""
    assert status.attempt is not None
    since = status.attempt.reported_at or status.attempt.started_at or now
    status = with_attempt(status, reported_at=now)
    status.longest_silence = round(max(status.longest_silence, state.ledger.elapsed(since, now)), 3)
    return status


def fail_attempt(state: TuningState, status: TrialStatus, now: float, reason: Reason, message: str) -> TrialStatus:
    """Ends the attempt, and with it the trial unless the failure policy grants another."""
    policy = state.spec.failure_policy
    status = end_attempt(state, status, now, TrialPhase.FAILED, reason, message)
    status.stalls += reason is Reason.STALLED
    if has_finished(state, status) and reason in _FROM_OUTSIDE:
        return keep_final_result(state, status, now)
    if reason is Reason.DISRUPTED:
        status.disruptions += 1
        if status.disruptions > policy.max_disruptions:
            status.message = bounds.head(f"Disrupted {status.disruptions} times, more than maxDisruptions. {message}")
            return status
    elif reason in _RETRIED and status.retries_used < policy.retries:
        status.retries_used += 1
    else:
        return status
    return _retry(status, message)


def retry_with_longer_timeout(
    state: TuningState, status: TrialStatus, now: float, message: str, allowed_silence: float
) -> TrialStatus:
    """A learned limit comes from the quickest trials, so passing it once does not show a hang. It uses no retry."""
    status = end_attempt(state, status, now, TrialPhase.FAILED, Reason.STALLED, message)
    status.stalls, status.allowed_silence = status.stalls + 1, allowed_silence
    return _retry(status, f"{message} The next attempt may be silent for {format_duration(allowed_silence)}.")


def retry_without_null(
    state: TuningState, status: TrialStatus, now: float, message: str, names: list[str]
) -> TrialStatus:
    """Most scripts have no way to spell null, and mean by it their default. It uses no retry."""
    status = end_attempt(state, status, now, TrialPhase.FAILED, Reason.ERROR, message)
    status.omit_null = True
    warning = (
        f"The script refused null for {', '.join(names)}, so that was left out of its arguments and its own default "
        "was taken. If null means that, set arguments.omitNull. If it reads None, set arguments.spelling to python."
    )
    trial_warnings.add(status, WarningCode.NULL_LEFT_OUT, warning)
    return _retry(status, message)


def retry_alone(state: TuningState, status: TrialStatus, now: float, reason: Reason) -> TrialStatus:
    """Its neighbours may have taken the memory, so it is not held against its parameters. It uses no retry."""
    message = "It ran out of memory or space beside other trials, and runs again with a pod to itself."
    status = end_attempt(state, status, now, TrialPhase.FAILED, reason, message)
    status.runs_alone = True
    return _retry(status, message)


def release_gang(state: TuningState, status: TrialStatus, now: float, view: AttemptView, limit: float) -> TrialStatus:
    """Pods that wait for their peers must not sit on GPUs, or two such trials could wait for each other for ever."""
    assert view.shortfall is not None
    cause = view.blocker.message if view.blocker else status.message or ""
    message = (
        f"Only {view.shortfall.placed} of its {view.shortfall.wanted} pods had a node after {format_duration(limit)} "
        f"(failurePolicy.placementTimeout), so all were released. It tries again later. {cause}"
    )
    status = with_attempt(status, held_since=view.held_since)
    status = end_attempt(state, status, now, TrialPhase.PENDING, Reason.GANG_INCOMPLETE, message)
    status.releases = (status.releases or 0) + 1
    return status


def reject(state: TuningState, status: TrialStatus, now: float, node: str, message: str) -> TrialStatus:
    """A node would not admit the pod. That says nothing about the trial, so it uses up no allowance."""
    advice = "Trials prefer other nodes and keep trying. If the node is broken, `kubectl cordon` it."
    status = end_attempt(state, status, now, TrialPhase.PENDING, Reason.NODE_REJECTED, f"{message} {advice}")
    status.rejection = Rejection(node=node, at=now, times=status.rejection.times + 1 if status.rejection else 1)
    return status


def _retry(failed: TrialStatus, message: str) -> TrialStatus:
    status = wait_for(failed, Reason.RETRYING, f"Attempt {failed.attempts} ended as {failed.reason}. {message}")
    status.finished_at = None
    return status


def admit(status: TrialStatus) -> TrialStatus:
    """Gives a slot to a trial that is queued, suspended or paused at a rung."""
    admitted = wait_for(status, None)
    if status.reason == Reason.AT_RUNG:
        restore.pass_rung(admitted)
    return admitted


def take_up(status: TrialStatus, reason: Reason, message: str) -> TrialStatus:
    """Reopens a trial that has ended. Training that it has lost does not count toward trialTimeout."""
    status = wait_for(status, reason, message)
    status.finished_at, status.run_seconds = None, status.run_seconds if status.restore_point else 0
    return status


def go_back(status: TrialStatus, why: str, to_finish: bool) -> TrialStatus:
    """The rung keeps the numbers that the trial was stopped by."""
    origin = f"its checkpoint of step {show(status.restore_point.step)}" if status.restore_point else "step 0"
    status = take_up(status, Reason.TAKEN_UP, f"Taken up again from {origin}: {why}.")
    changes = {"passed": True, "resumed": why, "to_finish": to_finish or None}
    status.rungs = [*status.rungs[:-1], status.rungs[-1].model_copy(update=changes)]
    return status


def requeue(trial: Trial) -> TrialStatus:
    """After a user's retry, the trial gets its full allowance of retries, disruptions and time again."""
    status = wait_for(trial.status, Reason.QUEUED, "Waiting for a free slot to be retried.")
    status.finished_at, status.retries_used, status.disruptions, status.run_seconds = None, 0, 0, 0
    if restore.has_saved_at_rung(status):
        restore.pass_rung(status)
    return status
