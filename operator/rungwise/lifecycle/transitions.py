"""A trial's changes of phase. Each function returns a new status and leaves the old one as it was."""

from rungwise.api.base import format_duration, show
from rungwise.api.reasons import FINISHED_PHASES, Reason, TrialPhase
from rungwise.api.trial import Attempt, Run, RungResult, Trial, TrialStatus
from rungwise.lifecycle.state import TuningState
from rungwise.pods.template import gpu_count
from rungwise.results import bounds

_RETRIED = (Reason.ERROR, Reason.STALLED, Reason.START_FAILED)
_FROM_OUTSIDE = (Reason.DISRUPTED, Reason.STALLED, Reason.TIMED_OUT)
_CUT_SHORT = "A trial was ended after its final result"


def with_attempt(status: TrialStatus, **changes: object) -> TrialStatus:
    assert status.attempt is not None
    return status.model_copy(update={"attempt": status.attempt.model_copy(update=changes)})


def wait_for(status: TrialStatus, reason: str | None, message: str | None = None) -> TrialStatus:
    changes = {"phase": TrialPhase.PENDING, "reason": reason, "message": message and bounds.head(message)}
    return status.model_copy(update=changes)


def begin_attempt(state: TuningState, trial: Trial, pod: str, now: float) -> TrialStatus:
    """Rewinds the results to the checkpoint that the attempt restores. Rung values stay."""
    status = wait_for(trial.status, None)
    point, parent = status.restore_point, trial.spec.parent
    restore_from, restore_step = (parent.checkpoint, parent.step) if parent else (None, None)
    if point:
        restore_from, restore_step = status.checkpoint, point.step
    status.last, status.best = (point.last, point.best) if point else (None, None)
    status.curve = bounds.pack([pair for pair in status.points() if point and pair[0] <= point.step])
    status.step, status.metrics, status.former_bests = restore_step, {}, None
    if status.last:
        status.metrics = {state.spec.objective.metric: status.last.value}
    settle_value(state, status)
    status.attempts += 1
    status.attempt = Attempt(
        pod=pod, gpus=gpu_count(state.spec), created_at=now, restore_from=restore_from, restore_step=restore_step
    )
    status.template_hash, status.exit_code, status.files = state.template_hash, None, None
    status.constraints_hash = state.constraints_hash
    return status


def settle_value(state: TuningState, status: TrialStatus) -> None:
    """Set `value` and `final` from `last` and `best`."""
    objective, last = state.spec.objective, status.last
    result = status.best if objective.select == "best" else last
    status.value = result.value if result else None
    status.final = True if last and is_final(state, last.step, last.value) else None


def is_final(state: TuningState, step: float, value: float) -> bool:
    max_steps = state.spec.max_steps
    return (max_steps is not None and step >= max_steps) or state.spec.objective.is_met_by(value)


def mark_running(status: TrialStatus, since: float, node: str | None = None) -> TrialStatus:
    status = with_attempt(status, started_at=since, node=node, blocked_at=None)
    status.phase, status.reason, status.message = TrialPhase.RUNNING, None, None
    return status


def end_attempt(status: TrialStatus, now: float, phase: TrialPhase, reason: Reason, message: str) -> TrialStatus:
    """Store an outcome, and account for the attempt if one is open."""
    attempt = status.open_attempt
    status = with_attempt(status, ended_at=now) if attempt else status.model_copy()
    if attempt and attempt.started_at is not None:
        seconds = max(0, now - attempt.started_at)
        status.run_seconds = round(status.run_seconds + seconds, 3)
        status.gpu_seconds = round(status.gpu_seconds + seconds * attempt.gpus, 3)
        run = Run(started_at=attempt.started_at, ended_at=now, node=attempt.node, reason=reason)
        status.runs = [*status.runs, run][-bounds.MAX_RUNS :]
    status.phase, status.reason, status.message = phase, reason, bounds.head(message)
    status.finished_at = now if phase in FINISHED_PHASES else None
    return status


def succeed(state: TuningState, status: TrialStatus, now: float) -> TrialStatus:
    assert status.value is not None
    message = f"Completed with {state.spec.objective.metric} {show(status.value)}."
    status = end_attempt(status, now, TrialPhase.SUCCEEDED, Reason.COMPLETED, message)
    return pass_rung(status, late=True) if status.unpassed_rung else status


def keep_final_result(state: TuningState, status: TrialStatus, now: float) -> TrialStatus:
    """For a trial with its final result whose attempt was ended from outside: training again would gain nothing."""
    was_due_to_end = status.attempt is not None and status.attempt.told_to_stop_at is not None
    detail = (
        f"the result counts, but what follows it, such as saving the model, may not be done. {status.message or ''}"
    )
    status = succeed(state, status, now)
    return status if was_due_to_end else warn(status, _CUT_SHORT, detail)


def interrupt(
    state: TuningState, status: TrialStatus, now: float, phase: TrialPhase, reason: Reason, message: str
) -> TrialStatus:
    """End the attempt for a cause that lies with the Tuning."""
    ended = end_attempt(status, now, phase, reason, message)
    return keep_final_result(state, ended, now) if status.final and status.open_attempt else ended


def has_warned(status: TrialStatus, topic: str) -> bool:
    return any(warning.startswith(topic) for warning in status.warnings)


def warn(status: TrialStatus, topic: str, detail: str) -> TrialStatus:
    if not has_warned(status, topic):
        status.warnings = [*status.warnings, bounds.head(f"{topic}: {detail}", 512)][: bounds.MAX_WARNINGS]
    return status


def pass_rung(status: TrialStatus, late: bool | None = None) -> TrialStatus:
    passed = status.rungs[-1].model_copy(update={"passed": True, "late": late})
    return status.model_copy(update={"rungs": [*status.rungs[:-1], passed]})


def note_silence(status: TrialStatus, now: float) -> TrialStatus:
    """Measured between stored times, so that an operator's absence makes the learned timeout longer, never shorter."""
    assert status.attempt is not None
    since = status.attempt.reported_at or status.attempt.started_at or now
    status = with_attempt(status, reported_at=now)
    status.longest_silence = round(max(status.longest_silence, now - since), 3)
    return status


def fail_attempt(state: TuningState, status: TrialStatus, now: float, reason: Reason, message: str) -> TrialStatus:
    """End the attempt, and with it the trial unless the failure policy grants another."""
    policy = state.spec.failure_policy
    status = end_attempt(status, now, TrialPhase.FAILED, reason, message)
    status.stalls += reason is Reason.STALLED
    if status.final and reason in _FROM_OUTSIDE:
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


def retry_with_longer_timeout(status: TrialStatus, now: float, message: str, allowed_silence: float) -> TrialStatus:
    """A learned limit comes from the quickest trials, so passing it once does not show a hang. It uses no retry."""
    status = end_attempt(status, now, TrialPhase.FAILED, Reason.STALLED, message)
    status.stalls, status.allowed_silence = status.stalls + 1, allowed_silence
    return _retry(status, f"{message} The next attempt may be silent for {format_duration(allowed_silence)}.")


def _retry(failed: TrialStatus, message: str) -> TrialStatus:
    status = wait_for(failed, Reason.RETRYING, f"Attempt {failed.attempts} ended as {failed.reason}. {message}")
    status.finished_at = None
    return status


def admit(status: TrialStatus) -> TrialStatus:
    """Give a slot to a trial that is queued, suspended or paused at a rung."""
    return wait_for(pass_rung(status) if status.reason == Reason.AT_RUNG else status, None)


def prune_paused(state: TuningState, status: TrialStatus, now: float, why: str) -> TrialStatus:
    result = status.rungs[-1]
    message = f"Pruned at step {show(result.step)} with {state.spec.objective.metric} {show(result.value)}: {why}."
    return end_attempt(status, now, TrialPhase.PRUNED, Reason.BELOW_CUTOFF, message)


def requeue(trial: Trial) -> TrialStatus:
    """A user's retry: the trial gets its full allowance of retries, disruptions and time again."""
    status = wait_for(trial.status, Reason.QUEUED, "Waiting for a free slot to be retried.")
    status.finished_at, status.retries_used, status.disruptions, status.run_seconds = None, 0, 0, 0
    return pass_rung(status) if has_saved_at_rung(status) else status


def has_saved_at_rung(status: TrialStatus) -> bool:
    """Whether the trial has a checkpoint to go on from the rung that it did not pass."""
    rung, point = status.unpassed_rung, status.restore_point
    return rung is not None and point is not None and point.step >= rung.step


def describe_rank(state: TuningState, result: RungResult) -> str:
    standing = f"{state.spec.objective.metric} {show(result.value)} ranks {result.rank} of {result.of}"
    if result.cutoff is None:
        return standing
    places = state.scheduler.places(result.of)
    who = "only the best continues" if places == 1 else f"the best {places} continue"
    return f"{standing}; {who} (cut-off {show(result.cutoff)})"
