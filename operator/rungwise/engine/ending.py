"""When a Tuning ends before its trials are used up: target, timeout, or too many failures."""

from dataclasses import dataclass
from itertools import islice

from rungwise.api.base import format_duration, show
from rungwise.api.reasons import Reason, TuningPhase
from rungwise.engine.study import Study

FAILURES_AT_START = 5
FAILURES_IN_A_ROW = 12


@dataclass(frozen=True)
class Ending:
    phase: TuningPhase
    reason: Reason
    message: str


def stored_ending(study: Study) -> Ending | None:
    """The ending that the status records, while no edit or retry has given the Tuning more to do."""
    stored = study.stored
    if not is_at_rest(study) or not (study.problem or study.asks_for_no_more):
        return None
    return Ending(stored.phase, Reason(stored.reason or ""), stored.message or "")


def is_at_rest(study: Study) -> bool:
    """Whether the status records an ending, and no trial has run since."""
    stored = study.stored
    if stored.finished_at is None or study.board.live:
        return False
    return study.next_index == stored.next_index and study.last_finished_at <= stored.finished_at


def forced_ending(study: Study, now: float) -> Ending | None:
    """Derived from the present state, so an edit that removes the cause lets the Tuning carry on."""
    objective = study.spec.objective
    if study.target_reached and (best := study.best):
        message = f"{objective.metric} {show(best.value)} meets the target of {show(objective.target or 0)}."
        return Ending(TuningPhase.SUCCEEDED, Reason.TARGET_REACHED, message)
    if problem := _too_many_failures(study):
        return Ending(TuningPhase.FAILED, Reason.TOO_MANY_FAILURES, problem)
    if (left := time_left(study, now)) is not None and left <= 0:
        phase = TuningPhase.SUCCEEDED if study.best else TuningPhase.FAILED
        message = f"The timeout of {format_duration(study.spec.timeout or 0)} has passed. Raise it to carry on."
        return Ending(phase, Reason.TIMED_OUT, message)
    return None


def active_seconds(study: Study, now: float) -> float:
    stored = study.stored
    return stored.active_seconds + (max(0, now - stored.active_since) if stored.active_since is not None else 0)


def time_left(study: Study, now: float) -> float | None:
    return None if study.spec.timeout is None else study.spec.timeout - active_seconds(study, now)


def latest_failure(study: Study) -> str:
    if not study.failure_times:
        return ""
    trial = study.trials[study.failure_times.index(-1)]
    return f" Latest: {trial.name}, {trial.status.reason}: {trial.status.message}"


def _too_many_failures(study: Study) -> str | None:
    if study.failure_verdict[0] != study.changes_to_failures:
        problem = _judge_failures(study)
        advice = " Fix the spec, or retry the trials, to carry on."
        study.failure_verdict = study.changes_to_failures, problem and problem + advice + latest_failure(study)
    return study.failure_verdict[1]


def _judge_failures(study: Study) -> str | None:
    """Runs are counted by index, not by time: failures finish first, and would look like a streak."""
    failures, allowed = study.failures, study.spec.failure_policy.max_failed_trials
    if allowed is not None:
        return f"{len(failures)} trials failed; maxFailedTrials is {allowed}." if len(failures) > allowed else None
    first = list(islice(study.tried, FAILURES_AT_START))
    unbroken = len(first) == FAILURES_AT_START == first[-1] - first[0] + 1  # Deleted Trials leave gaps.
    if unbroken and all(index in failures for index in first):
        return f"The first {FAILURES_AT_START} trials all failed."
    failed = list(failures)
    if any(
        last - first == FAILURES_IN_A_ROW - 1
        for first, last in zip(failed, failed[FAILURES_IN_A_ROW - 1 :], strict=False)
    ):
        return f"{FAILURES_IN_A_ROW} trials in a row failed."
    return None
