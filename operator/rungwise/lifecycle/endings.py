"""When a Tuning ends early (target, timeout, budget, too many failures), and how long an ending stands."""

from dataclasses import dataclass

from rungwise.api.base import Metadata, format_duration, show
from rungwise.api.reasons import BLOCKERS, Reason, TuningPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.tuning import TuningStatus
from rungwise.lifecycle import budget
from rungwise.lifecycle.state import TuningState
from rungwise.reports.secondary import meets_target
from rungwise.results.record import result_of

_HELD_UP = " It was held up by "


@dataclass(frozen=True)
class Ending:
    phase: TuningPhase
    reason: Reason
    message: str


def stored_ending(state: TuningState) -> Ending | None:
    """Returns the ending that the status records, while no edit or retry has given the Tuning more to do."""
    stored = state.stored
    if not is_at_rest(state) or not (state.problem or state.asks_for_no_more):
        return None
    if Reason.REVISION_CHANGED in (stored.reason, state.problem and state.problem.reason):
        return None  # The old ending must not pass for that of the new spec.
    return Ending(stored.phase, Reason(stored.reason or ""), stored.message or "")


def is_at_rest(state: TuningState) -> bool:
    """True if the status records an ending, and no trial has run since."""
    stored = state.recorded
    if stored.finished_at is None or state.slots.live:
        return False
    return state.next_index == stored.next_index and state.slots.last_finished_at <= stored.finished_at


def target_is_reached(state: TuningState) -> bool:
    """True once a trial that met the target has run to its end."""
    best = state.search_best if state.spec.objective.target is not None else None
    return best is not None and not best.provisional and state.spec.objective.is_met_by(best.value, best.metrics)


def target_ending(state: TuningState) -> Ending | None:
    """A target ends the search as soon as a trial meets it, and the Tuning once any repeats have run."""
    objective = state.spec.objective
    if objective.target is None:
        return None
    statuses = (state.trials[index].status for index in sorted(state.slots.finishing & state.table.live))
    results = ((status, result_of(objective, status)) for status in statuses)
    meeting = (own for status, own in results if own and meets_target(objective, status, own.value, own.metrics))
    if (met := state.search_best if target_is_reached(state) else next(meeting, None)) is None:
        return None
    message = f"{objective.metric} {show(met.value)} meets the target of {show(objective.target)}."
    return Ending(TuningPhase.SUCCEEDED, Reason.TARGET_REACHED, message)


def forced_ending(state: TuningState, now: float) -> Ending | None:
    """This is derived from the present state, so an edit that removes the cause lets the Tuning carry on."""
    if not state.spec.confirm and (ending := target_ending(state)):
        return ending
    if problem := state.totals.failures.too_many(state.spec.failure_policy.max_failed_trials):
        message = f"{problem} To carry on, fix the cause and retry them, or edit the template, ranges or constraints."
        message += latest_failure(state)
        return Ending(TuningPhase.FAILED, Reason.TOO_MANY_FAILURES, message)
    if is_timed_out(state, now):
        phase = TuningPhase.SUCCEEDED if state.best else TuningPhase.FAILED
        message = f"The timeout of {format_duration(state.spec.timeout or 0)} has passed. Raise it to carry on."
        return Ending(phase, Reason.TIMED_OUT, message + _held_up_by(state))
    if state.spec.budget and budget.before_limit(state, now) <= 0:
        phase = TuningPhase.SUCCEEDED if state.best else TuningPhase.FAILED
        used = budget.describe(state.spec.budget, state.ledger.spent(now))
        return Ending(phase, Reason.BUDGET_SPENT, f"Used {used}. Raise the budget to carry on.")
    return None


def _held_up_by(state: TuningState) -> str:
    """The timeout cancels the blocked trials, and their cause then lives on in the stored message alone."""
    stored = state.stored
    for status in (state.trials[index].status for index in sorted(state.slots.active)):
        if status.reason in BLOCKERS:
            return f"{_HELD_UP}{status.reason}: {status.message}"
    if stored.reason in BLOCKERS:
        return f"{_HELD_UP}{stored.reason}: {stored.message}"
    return "".join((stored.message or "").partition(_HELD_UP)[1:])


def active_seconds(state: TuningState, now: float) -> float:
    stored = state.recorded
    return stored.active_seconds + (
        state.ledger.elapsed(stored.active_since, now) if stored.active_since is not None else 0
    )


def time_left(state: TuningState, now: float) -> float | None:
    return None if state.spec.timeout is None else state.spec.timeout - active_seconds(state, now)


def is_timed_out(state: TuningState, now: float) -> bool:
    return (left := time_left(state, now)) is not None and left <= 0


def is_past_a_limit(state: TuningState, now: float) -> bool:
    """True once the timeout or the hard budget limit has passed. Not even a trial that saves its model goes on."""
    return is_timed_out(state, now) or budget.before_limit(state, now) <= 0


def expires_at(spec: TuningSpec, metadata: Metadata, status: TuningStatus) -> float | None:
    """A Tuning that is restored after its end gets its ttlAfterFinished anew."""
    if spec.ttl_after_finished is None or status.finished_at is None or status.reason == Reason.REVISION_CHANGED:
        return None
    return max(status.finished_at, metadata.creation_timestamp or 0) + spec.ttl_after_finished


def latest_failure(state: TuningState) -> str:
    if not state.totals.failure_times:
        return ""
    trial = state.trials[state.totals.failure_times.index(-1)]
    return f" Latest: {trial.name}, {trial.status.reason}: {trial.status.message}"
