"""The clocks that end an attempt from outside."""

from dataclasses import dataclass

from rungwise.api.base import format_duration
from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial, TrialStatus
from rungwise.lifecycle.attempt import AttemptView
from rungwise.lifecycle.state import TuningState

SILENCE_FACTOR = 10
SECOND_CHANCE_FACTOR = 10
PRUNED_TO_LEARN = 3
# One report at the end says nothing of pace, and the first trials to finish are the shortest.
END_ONLY_FACTOR = 12
FIRST_SILENCE = 12 * 3600
START_TIMEOUT = 2 * 3600
START_TIMEOUT_ON_ERROR = 600
PLACEMENT_TIMEOUT = 30
PLACEMENT_TIMEOUT_IN_A_QUEUE = 600


@dataclass(frozen=True)
class Deadline:
    at: float
    reason: Reason
    message: str
    next_limit: float | None = None
    """After a learned limit, another attempt gets this longer one."""


def progress_timeout(state: TuningState) -> float | None:
    """Returns the one that is set, or else learned from healthy trials. None until enough of them are known."""
    policy = state.spec.failure_policy
    if policy.progress_timeout is not None:
        return policy.progress_timeout
    if not state.table.succeeded and len(state.totals.silences) < PRUNED_TO_LEARN:
        return None
    floor = policy.min_progress_timeout * (1 if state.totals.with_progress else END_ONLY_FACTOR)
    return max(floor, round(SILENCE_FACTOR * state.totals.silences.score(-1)))


def placement_timeout(state: TuningState) -> float:
    """Kueue has set the room aside, so its pods wait only for an autoscaler's nodes."""
    default = PLACEMENT_TIMEOUT_IN_A_QUEUE if state.spec.is_queued else PLACEMENT_TIMEOUT
    return state.spec.failure_policy.placement_timeout or default


def first_deadline(state: TuningState, trial: Trial, view: AttemptView, heard_at: float, now: float) -> Deadline | None:
    """`heard_at` is the trial's last report or heartbeat, or when the operator began to listen if that is later."""
    status, attempt = trial.status, trial.status.attempt
    assert attempt is not None
    if attempt.started_at is None:
        return _start_deadline(state, trial, view)
    deadlines = []
    if (limit := state.spec.failure_policy.trial_timeout) is not None:
        message = f"Ran longer than trialTimeout ({format_duration(limit)})."
        deadlines.append(
            Deadline(
                now + limit - status.run_seconds - state.ledger.elapsed(attempt.started_at, now),
                Reason.TIMED_OUT,
                message,
            )
        )
    silence, is_learned = _allowed_silence(state, status), state.spec.failure_policy.progress_timeout is None
    # With no healthy trial to go by, a long silence may be part of every trial.
    longer = max(SECOND_CHANCE_FACTOR * silence, 0 if progress_timeout(state) else FIRST_SILENCE)
    what = "No report" if attempt.reported_at is None else "No further report"
    hint = "logTail shows where a Python trial that imports the client stood."
    if state.spec.metrics.source == "stdout":
        hint = "A script that buffers its output looks silent: flush after each line."
    message = f"{what} for {format_duration(silence)} ({'the learned ' * is_learned}progressTimeout). {hint}"
    next_limit = longer if is_learned and status.allowed_silence is None else None
    deadlines.append(Deadline(max(heard_at, attempt.started_at) + silence, Reason.STALLED, message, next_limit))
    return min(deadlines, key=lambda deadline: deadline.at)


def _allowed_silence(state: TuningState, status: TrialStatus) -> float:
    policy, learned = state.spec.failure_policy, progress_timeout(state)
    if policy.progress_timeout is not None:
        return policy.progress_timeout
    has_shown_pace = status.steps_used or any(" " in curve for curve in (status.history or {}).values())
    if learned is None and not has_shown_pace:
        return max(FIRST_SILENCE, policy.min_progress_timeout, status.allowed_silence or 0)
    timeout = learned or policy.min_progress_timeout
    if (status.final or state.spec.max_steps is None) and not state.table.succeeded:
        timeout *= END_ONLY_FACTOR  # No trial has yet shown how long the work after the last report takes.
    return max(timeout, status.allowed_silence or 0, round(SILENCE_FACTOR * status.longest_silence))


def _start_deadline(state: TuningState, trial: Trial, view: AttemptView) -> Deadline | None:
    if view.scheduled_at is None:
        return None
    since, limit = view.scheduled_at, state.spec.failure_policy.start_timeout
    blocked_at = trial.status.attempt and trial.status.attempt.blocked_at
    if limit is None:
        since, limit = (blocked_at, START_TIMEOUT_ON_ERROR) if blocked_at else (since, START_TIMEOUT)
    cause = trial.status.message or "An image pull or an init container is still under way."
    return Deadline(since + limit, Reason.START_FAILED, f"Did not start within {format_duration(limit)}. {cause}")
