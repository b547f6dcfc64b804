"""The next step for one trial, given what is stored and what its runtime shows of the attempt."""

from dataclasses import dataclass
from enum import Enum, auto

from rungwise.api.reasons import BLOCKERS, CAPACITY_BLOCKERS, Reason, TrialPhase
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.lifecycle import ambiguity, outcomes, transitions
from rungwise.lifecycle.attempt import AttemptView, Blocker
from rungwise.lifecycle.endings import forced_ending, is_past_a_limit, target_ending
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import first_deadline, placement_timeout, progress_timeout

FAILED_ATTEMPTS_KEPT = 3
SETTLE_SECONDS = 6  # A successor waits a moment for its predecessor's GPU; that is not worth a write.
OVERDUE_SECONDS = 15
SLOW_START_SECONDS = 120
LONGEST_REJECTION_BACKOFF = 60
_STILL_STARTING = "is still pulling an image, mounting a volume or running an init container. `kubectl describe` it."
_DELETED = "Its pod was deleted."
_REPLACED = "The template changed before the pod started."
_MOVED = "Its image has another digest than that of earlier trials, so this attempt does not count."


@dataclass(frozen=True)
class Observed:
    """What is known of a trial beyond its stored object."""

    now: float
    view: AttemptView | None
    """Of the latest attempt. None must have been confirmed by a live read, if the attempt ever ran."""
    heard_at: float = 0
    refusal: Blocker | None = None
    """What refused to launch it."""
    unread_metrics: str | None = None
    """With stdout metrics: why the log has not been read to its end."""


class Operation(Enum):
    BEGIN_ATTEMPT = auto()
    LAUNCH = auto()
    READ_LOG = auto()
    STOP = auto()


@dataclass(frozen=True)
class Wait:
    seconds: float | None = None
    """None: until something changes."""


NextStep = TrialStatus | Operation | Wait
"""A status is to be stored. After every step but a Wait, ask again."""


def next_step(state: TuningState, trial: Trial, observed: Observed) -> NextStep:
    view = observed.view
    if view and view.image_digest and not trial.status.image_digest and state.in_search(trial):
        # With no news in it, the digest waits for the next write.
        trial = trial.with_status(trial.status.model_copy(update={"image_digest": view.image_digest}))
        if state.revisions.has_moved(trial.status.revision, view.image_digest):
            return transitions.discard_attempt(state, trial.status, observed.now, _MOVED)
        if state.revisions.is_news(trial.status):
            return trial.status
    if trial.status.open_attempt and state.in_search(trial) and not state.revisions.competes(trial.status.revision):
        return transitions.discard_attempt(state, trial.status, observed.now, _REPLACED)
    if trial.status.open_attempt and view and view.has_ended:
        return _conclude(state, trial, view, observed)  # Before any order, which would throw a result away.
    if (attempt := trial.status.open_attempt) and view is None and attempt.started_at is not None:
        # It went while nobody watched, so it is charged up to its last sign of life.
        signs = (attempt.started_at, attempt.reported_at or 0, *(each.since for each in state.ledger.downtime))
        return outcomes.disrupt(state, trial.status, min(observed.now, max(signs)), _DELETED)
    if attempt and view and view.started_at and view.interrupted_at is not None and attempt.interrupted_at is None:
        return transitions.note_interruption(state, trial, view.interrupted_at)
    if (ordered := _follow_orders(state, trial, observed.now)) is not None:
        return ordered
    if attempt:
        return _watch_attempt(state, trial, attempt, observed)
    if view and (step := _clean_up(state, trial, view, observed.now)):
        return step
    if trial.index not in state.slots.active:
        return Wait()
    if state.problem:
        return _blocked_by(trial.status, Blocker(state.problem.reason, str(state.problem))) or Wait()
    if (rejection := trial.status.rejection) and (left := rejection.at + _backoff(rejection.times) - observed.now) > 0:
        return Wait(left)
    return Wait() if trial.status.files == "Removing" else Operation.BEGIN_ATTEMPT


def shared_inputs(state: TuningState, now: float) -> object:
    """What `next_step` reads of the Tuning as a whole. When it changes, every trial is due another look."""
    ending = forced_ending(state, now) or target_ending(state)
    timeouts = progress_timeout(state), bool(state.table.succeeded), is_past_a_limit(state, now)
    return state, state.problem, ending and ending.reason, timeouts, bool(ambiguity.question(state))


def is_kept(state: TuningState, trial: Trial, view: AttemptView) -> bool:
    """The latest failed attempts stay for `kubectl logs`."""
    return view.can_be_kept and trial.index in state.totals.latest_failures(FAILED_ATTEMPTS_KEPT)


def overdue(view: AttemptView) -> Blocker:
    message = f"The earlier pod {view.name} is past its grace period but has not ended. Check the node {view.node}."
    return Blocker(Reason.POD_TERMINATING, message)


def _backoff(rejections: int) -> float:
    return min(LONGEST_REJECTION_BACKOFF, 1 << min(rejections - 1, 10))


def _conclude(state: TuningState, trial: Trial, view: AttemptView, observed: Observed) -> NextStep:
    if view.log is None:
        return Operation.READ_LOG
    if observed.unread_metrics and not trial.status.final and view.exit and view.exit.code == 0:
        return outcomes.disrupt(state, trial.status, observed.now, observed.unread_metrics)
    return outcomes.conclude(state, trial, view, observed.now)


def _follow_orders(state: TuningState, trial: Trial, now: float) -> TrialStatus | None:
    """What users ask for, and what the Tuning's state means for each of its trials."""
    status = trial.status
    if trial.retry_is_due:
        may_retry = status.phase in (TrialPhase.FAILED, TrialPhase.CANCELLED) and state.in_search(trial)
        status = transitions.requeue(trial) if may_retry else status.model_copy()
        status.observed_retry = trial.spec.retry or 0
        return status
    if status.finished:
        return None
    if trial.spec.stop:
        return transitions.end_attempt(
            state, status, now, TrialPhase.CANCELLED, Reason.STOPPED, "Stopped through spec.stop."
        )
    if not state.in_search(trial):
        message = "The spec or the code changed, and the search started over."
        return transitions.end_attempt(state, status, now, TrialPhase.CANCELLED, Reason.SEARCH_RESTARTED, message)
    may_save_its_model = status.final and status.open_attempt and not is_past_a_limit(state, now)
    if ambiguity.question(state):  # Before any ending, since a target may have been met by a wrong reading.
        if status.phase is TrialPhase.PAUSED or may_save_its_model:
            return None
        message = "The Tuning waits for an answer."
        return transitions.interrupt(state, status, now, TrialPhase.PAUSED, Reason.SUSPENDED, message)
    ending = forced_ending(state, now) or (None if trial.is_repeat else target_ending(state))
    if ending and not may_save_its_model:
        message = f"The Tuning ended: {ending.reason}."
        return transitions.interrupt(state, status, now, TrialPhase.CANCELLED, Reason.TUNING_ENDED, message)
    if state.spec.suspend and status.phase is not TrialPhase.PAUSED:
        message = "The Tuning is suspended."
        return transitions.interrupt(state, status, now, TrialPhase.PAUSED, Reason.SUSPENDED, message)
    return None


def _watch_attempt(state: TuningState, trial: Trial, attempt: Attempt, observed: Observed) -> NextStep:
    status, view, now = trial.status, observed.view, observed.now
    if attempt.started_at is None and not (view and view.started_at) and (cause := _outdated(state, status, view)):
        return transitions.end_attempt(state, status, now, TrialPhase.PENDING, Reason.RETRYING, cause)
    shortfall, waits = view.shortfall if view else None, []
    if view and shortfall and shortfall.since is not None and not attempt.placed:
        if (left := shortfall.since + (limit := placement_timeout(state)) - now) <= 0:
            return transitions.release_gang(state, status, now, view, limit)
        waits.append(left)
    if view is None or (shortfall and shortfall.lacks_pods):
        if attempt.placed:
            return outcomes.disrupt(state, status, now, _DELETED)
        if state.problem:
            return _blocked_by(status, Blocker(state.problem.reason, str(state.problem))) or Wait()
        return (observed.refusal and _blocked_by(status, observed.refusal)) or Operation.LAUNCH
    if view.grace_ends_at is not None:
        # Until the process is gone it may still save a checkpoint and report it.
        if (left := view.grace_ends_at + OVERDUE_SECONDS - now) > 0:
            return Wait(left)
        return outcomes.disrupt(state, status, now, view.disruption or _DELETED)
    held = transitions.with_attempt(status, held_since=attempt.held_since or view.held_since)
    if attempt.nodes and not attempt.placed and shortfall is None:
        return transitions.with_attempt(held, placed=True).model_copy(update={"releases": None})
    if attempt.started_at is None and view.started_at:
        return transitions.mark_running(held, min(now, view.started_at + 1), view.node)
    if attempt.held_since is None and view.held_since and shortfall is None:
        if (left := view.held_since + SETTLE_SECONDS - now) <= 0 or view.awaits_order:
            return held
        waits.append(left)  # A quick start stores it in the same write.
    if attempt.told_to_stop_at is not None:
        left = attempt.told_to_stop_at + view.grace_seconds - now
        return Wait(left) if left > 0 else transitions.succeed(state, status, now)

    deadline = first_deadline(state, trial, view, observed.heard_at, now)
    if deadline and deadline.at <= now:
        if view.node_lost:
            return outcomes.disrupt(state, status, now, f"The node {view.node} stopped answering.")
        if deadline.next_limit and not transitions.has_finished(state, status):
            return transitions.retry_with_longer_timeout(state, status, now, deadline.message, deadline.next_limit)
        return transitions.fail_attempt(state, status, now, deadline.reason, deadline.message)
    waits += [deadline.at - now] if deadline else []
    if attempt.started_at is None:
        blocker = view.blocker
        in_error = blocker is not None and view.node is not None
        if blocker is None and view.scheduled_at is not None:
            if (left := view.scheduled_at + SLOW_START_SECONDS - now) > 0:
                waits.append(left)
            else:
                blocker = Blocker(Reason.SLOW_START, f"The pod {view.name} {_STILL_STARTING}")
        if blocker is None and status.rejection and view.node in (None, status.rejection.node):
            return Wait(min(waits, default=None))  # That node has yet to take it.
        if blocker and blocker.reason in CAPACITY_BLOCKERS and now < view.created_at + SETTLE_SECONDS:
            waits.append(view.created_at + SETTLE_SECONDS - now)
        elif changed := _blocked_by(status, blocker):
            return transitions.with_attempt(changed, blocked_at=now if in_error else None)
    return Wait(min(waits, default=None))


def _outdated(state: TuningState, status: TrialStatus, view: AttemptView | None) -> str | None:
    """Why an attempt that has not started should be given up, if it should."""
    if state.problem:  # It would wait with its GPU until the spec is fixed.
        return "The spec was refused before the trial started." if view and view.awaits_order else None
    return _REPLACED if status.template_hash != state.hashes.template else None


def _clean_up(state: TuningState, trial: Trial, view: AttemptView, now: float) -> NextStep | None:
    """The steps for what is left of an ended attempt. None once it no longer stands in the way of the next."""
    status = trial.status
    assert status.attempt is not None
    if view.freed_at is not None and state.ledger.awaits_release(status):
        return transitions.release(state, status, view.held_since, min(now, view.freed_at))
    if view.stopping_since is None:
        if not status.attempt.log_saved and (view.started_at or view.exit or status.attempt.started_at):
            return Operation.READ_LOG if view.log is None else outcomes.with_log(status, view.log)
        return Wait() if is_kept(state, trial, view) else Operation.STOP
    if view.released or trial.index not in state.slots.active:
        return None
    grace_ends_at = view.grace_ends_at or view.stopping_since + view.grace_seconds
    if (left := grace_ends_at + OVERDUE_SECONDS - now) > 0:
        return Wait(left)
    if view.node_lost:
        return None
    return _blocked_by(status, overdue(view)) or Wait()


def _blocked_by(status: TrialStatus, blocker: Blocker | None) -> TrialStatus | None:
    """The status to store, if the reason changes. The kubelet rewords one cause every few seconds."""
    if blocker is None:
        return transitions.wait_for(status, None) if status.reason in BLOCKERS else None
    return None if status.reason == blocker.reason else transitions.wait_for(status, blocker.reason, blocker.message)
