"""The next thing to do for one trial, given what is stored and what its pod looks like."""

from dataclasses import dataclass
from enum import Enum, auto

from rungwise.api.reasons import BLOCKERS, CAPACITY_BLOCKERS, Reason, TrialPhase
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.lifecycle import outcomes, transitions
from rungwise.lifecycle.endings import forced_ending
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import first_deadline
from rungwise.pods.blockers import Blocker
from rungwise.pods.status import PodView

FAILED_PODS_KEPT = 3
SETTLE_SECONDS = 6  # A successor waits a moment for its predecessor's GPU; that is not worth a write.
OVERDUE_SECONDS = 15
SLOW_START_SECONDS = 120
_STILL_STARTING = "is still pulling an image, mounting a volume or running an init container. `kubectl describe` it."


@dataclass(frozen=True)
class Observed:
    """What is known of a trial beyond its stored object."""

    now: float
    pod: PodView | None
    """The latest attempt's pod. None must have been confirmed by a live read, if the attempt ever ran."""
    heard_at: float = 0
    blocker: Blocker | None = None
    """What the pod itself does not show: a refusal to create it, or a warning from its kubelet."""
    log: str | None = None
    unread_metrics: str | None = None
    """With stdout metrics: why the log has not been read to its end."""


class Operation(Enum):
    BEGIN_ATTEMPT = auto()
    CREATE_POD = auto()
    READ_LOG = auto()
    DELETE_POD = auto()


@dataclass(frozen=True)
class Wait:
    seconds: float | None = None
    """None: until something changes."""


NextStep = TrialStatus | Operation | Wait
"""A status is to be stored. After every step but a Wait, ask again."""


def next_step(state: TuningState, trial: Trial, observed: Observed) -> NextStep:
    if trial.status.open_attempt and observed.pod and (observed.pod.exit or observed.pod.over):
        return _conclude(state, trial, observed.pod, observed)  # Before any order, which would throw a result away.
    if (ordered := _follow_orders(state, trial, observed.now)) is not None:
        return ordered
    if attempt := trial.status.open_attempt:
        return _watch_attempt(state, trial, attempt, observed)
    if observed.pod and (step := _clear_away(state, trial, observed.pod, observed)):
        return step
    if trial.index not in state.active:
        return Wait()
    if state.problem:
        return _blocked_by(trial.status, Blocker(Reason.INVALID_SPEC, str(state.problem))) or Wait()
    return Wait() if trial.status.files == "Removing" else Operation.BEGIN_ATTEMPT


def _conclude(state: TuningState, trial: Trial, pod: PodView, observed: Observed) -> NextStep:
    if observed.log is None:
        return Operation.READ_LOG
    if observed.unread_metrics and not trial.status.final and pod.exit and pod.exit.code == 0:
        return outcomes.disrupt(state, trial.status, observed.now, observed.unread_metrics)
    return outcomes.conclude(state, trial, pod, observed.log, observed.now)


def _follow_orders(state: TuningState, trial: Trial, now: float) -> TrialStatus | None:
    """What users ask for, and what the Tuning's state means for each of its trials."""
    status = trial.status
    if (trial.spec.retry or 0) > status.observed_retry and not trial.spec.stop:
        may_retry = status.phase in (TrialPhase.FAILED, TrialPhase.CANCELLED) and state.in_search(trial)
        status = transitions.requeue(trial) if may_retry else status.model_copy()
        status.observed_retry = trial.spec.retry or 0
        return status
    if status.finished:
        return None
    if trial.spec.stop:
        cause = Reason.STOPPED, "Stopped through spec.stop."
    elif not state.in_search(trial):
        cause = Reason.SEARCH_RESTARTED, "The spec was repaired, and the search started afresh."
    elif ending := forced_ending(state, now):
        message = f"The Tuning ended: {ending.reason}."
        return transitions.interrupt(state, status, now, TrialPhase.CANCELLED, Reason.TUNING_ENDED, message)
    elif state.spec.suspend and status.phase is not TrialPhase.PAUSED:
        return transitions.interrupt(
            state, status, now, TrialPhase.PAUSED, Reason.SUSPENDED, "The Tuning is suspended."
        )
    else:
        return None
    return transitions.end_attempt(status, now, TrialPhase.CANCELLED, *cause)


def _watch_attempt(state: TuningState, trial: Trial, attempt: Attempt, observed: Observed) -> NextStep:
    status, pod, now = trial.status, observed.pod, observed.now
    unstarted = attempt.started_at is None and not (pod and pod.started_at)
    if unstarted and status.template_hash != state.template_hash and not state.problem:
        message = "The template changed before the pod started."
        return transitions.end_attempt(status, now, TrialPhase.PENDING, Reason.RETRYING, message)
    if unstarted and state.problem and pod and pod.awaits_order:  # It would wait with its GPU until the spec is mended.
        message = "The spec was refused before the trial started."
        return transitions.end_attempt(status, now, TrialPhase.PENDING, Reason.RETRYING, message)
    if pod is None:
        if attempt.started_at is not None:
            return outcomes.disrupt(state, status, now, "Its pod was deleted.")
        if state.problem:
            return _blocked_by(status, Blocker(Reason.INVALID_SPEC, str(state.problem))) or Wait()
        return (observed.blocker and _blocked_by(status, observed.blocker)) or Operation.CREATE_POD
    if pod.grace_ends_at is not None:
        # Until the process is gone it may still save a checkpoint and report it.
        if (left := pod.grace_ends_at + OVERDUE_SECONDS - now) > 0:
            return Wait(left)
        return outcomes.disrupt(state, status, now, pod.disruption or "Its pod was deleted.")
    if attempt.started_at is None and pod.started_at:
        return transitions.mark_running(status, min(now, pod.started_at + 1), pod.node)
    if attempt.told_to_stop_at is not None:
        left = attempt.told_to_stop_at + pod.grace_seconds - now
        return Wait(left) if left > 0 else transitions.succeed(state, status, now)

    deadline = first_deadline(state, trial, pod, observed.heard_at)
    if deadline and deadline.at <= now:
        if pod.node_lost:
            return outcomes.disrupt(state, status, now, f"The node {pod.node} stopped answering.")
        if deadline.next_limit and not status.final:
            return transitions.retry_with_longer_timeout(status, now, deadline.message, deadline.next_limit)
        return transitions.fail_attempt(state, status, now, deadline.reason, deadline.message)
    waits = [deadline.at - now] if deadline else []
    if attempt.started_at is None:
        blocker = pod.blocker or observed.blocker
        in_error = blocker is not None and pod.node is not None
        if blocker is None and pod.scheduled_at is not None:
            if (left := pod.scheduled_at + SLOW_START_SECONDS - now) > 0:
                waits.append(left)
            else:
                blocker = Blocker(Reason.SLOW_START, f"The pod {pod.name} {_STILL_STARTING}")
        if blocker and blocker.reason in CAPACITY_BLOCKERS and now < pod.created_at + SETTLE_SECONDS:
            waits.append(pod.created_at + SETTLE_SECONDS - now)
        elif changed := _blocked_by(status, blocker):
            return transitions.with_attempt(changed, blocked_at=now if in_error else None)
    return Wait(min(waits, default=None))


def _clear_away(state: TuningState, trial: Trial, pod: PodView, observed: Observed) -> NextStep | None:
    """The steps for the pod of an ended attempt. None once it no longer stands in the way of the next."""
    status = trial.status
    assert status.attempt is not None
    if pod.deleted_at is None:
        if not status.attempt.log_saved and (pod.started_at or pod.exit or status.attempt.started_at):
            return Operation.READ_LOG if observed.log is None else outcomes.with_log(status, observed.log)
        return Wait() if is_kept(state, trial, pod) else Operation.DELETE_POD
    if pod.over or trial.index not in state.active:
        return None
    grace_ends_at = pod.grace_ends_at or pod.deleted_at + pod.grace_seconds
    if (left := grace_ends_at + OVERDUE_SECONDS - observed.now) > 0:
        return Wait(left)
    if pod.node_lost:
        return None
    return _blocked_by(status, overdue(pod)) or Wait()


def overdue(pod: PodView) -> Blocker:
    message = f"The earlier pod {pod.name} is past its grace period but has not ended. Check the node {pod.node}."
    return Blocker(Reason.POD_TERMINATING, message)


def is_kept(state: TuningState, trial: Trial, pod: PodView) -> bool:
    """The latest failed pods stay for `kubectl logs`, if nothing in them can still hold a GPU."""
    failures = state.failure_times
    latest = (failures.index(-place) for place in range(1, min(FAILED_PODS_KEPT, len(failures)) + 1))
    ends_by_itself = pod.over or (pod.exit is not None and not pod.others_alive)
    return ends_by_itself and not state.spec.pod_reuse and trial.index in latest


def _blocked_by(status: TrialStatus, blocker: Blocker | None) -> TrialStatus | None:
    """The status to store, if the reason changes. The kubelet rewords one cause every few seconds."""
    if blocker is None:
        return transitions.wait_for(status, None) if status.reason in BLOCKERS else None
    return None if status.reason == blocker.reason else transitions.wait_for(status, blocker.reason, blocker.message)
