"""What the end of an attempt's process means for its trial."""

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report, ReportError, parse_json, parse_reports
from rungwise.api.trial import Trial, TrialStatus
from rungwise.lifecycle import transitions
from rungwise.lifecycle.attempt import AttemptView
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.reports import bounds
from rungwise.reports.report_warnings import missing_objective

_OWN_SIGNALS = " If the script uses one for its own ends, name it in the variable RUNGWISE_OWN_SIGNALS, as SIGUSR1."
_OUT_OF_MEMORY = (Reason.OUT_OF_MEMORY, Reason.GPU_OUT_OF_MEMORY)


def conclude(state: TuningState, trial: Trial, view: AttemptView, now: float) -> TrialStatus:
    """Gives the outcome of an open attempt that has ended, and whose log has been read."""
    status, ending = trial.status, view.exit
    if ending and ending.finished_at:
        now = min(now, ending.finished_at + 1)
    if status.attempt and status.attempt.held_since is None:
        status = transitions.with_attempt(status, held_since=view.held_since)
    if status.phase is TrialPhase.PENDING and view.started_at:
        status = transitions.mark_running(status, min(now, view.started_at), view.node)
    if view.interrupted_at is not None and view.failure and view.failure.reason is Reason.DISRUPTED:
        status = transitions.note_interruption(state, trial.with_status(status), view.interrupted_at)
    if ending:  # There is nothing left to stop in a script that has ended by itself.
        was_disrupted = view.failure is not None and view.failure.reason is Reason.DISRUPTED
        reports = _termination_reports(ending.message)
        status = apply_reports(state, trial.with_status(status), reports, now, may_stop=was_disrupted).status
    if status.open_attempt:
        status = _outcome(state, trial.with_status(transitions.note_silence(state, status, now)), view, now)
        status.exit_code = ending.code if ending else None
    if status.reason == Reason.NODE_REJECTED:  # Nothing ran, so there is no log.
        return transitions.with_attempt(status, log_saved=True)
    return with_log(status, view.log or "")


def with_log(status: TrialStatus, log: str) -> TrialStatus:
    status = transitions.with_attempt(status, log_saved=True)
    status.log_tail = bounds.log_tail(log) or None
    return status


def disrupt(state: TuningState, status: TrialStatus, now: float, cause: str) -> TrialStatus:
    return transitions.fail_attempt(state, status, now, Reason.DISRUPTED, cause)


def _termination_reports(message: str) -> list[Report]:
    """A client that could not reach the operator leaves its last reports in the termination message."""
    try:
        document = parse_json(message)
        return parse_reports(document.get("rungwiseReports", [])) if isinstance(document, dict) else []
    except ReportError:
        return []


def _outcome(state: TuningState, trial: Trial, view: AttemptView, now: float) -> TrialStatus:
    status, failure = trial.status, view.failure
    assert status.attempt is not None
    if status.attempt.told_to_stop_at is not None:
        return transitions.succeed(state, status, now)
    # A launcher signals its other workers when one has crashed, and that crash is then the cause.
    if status.attempt.interrupted_at is not None and (
        not failure or (failure.reason is Reason.ERROR and not failure.in_worker)
    ):
        cause = f"A signal asked it to end. {failure.message if failure else ''}".strip()
        return disrupt(state, status, now, cause + _OWN_SIGNALS * (status.disruptions > 0))
    if failure and failure.reason is Reason.NODE_REJECTED:
        if status.attempt.started_at is not None:  # A node that has restarted admits its pods again.
            return disrupt(state, status, now, failure.message)
        return transitions.reject(state, status, now, view.node or "", failure.message)
    if failure and failure.refused_null and not (status.omit_null or state.spec.arguments.omit_null):
        nulls = [name for name, value in trial.spec.params.items() if value is None]
        return transitions.retry_without_null(state, status, now, failure.message, nulls)
    had_neighbours = (state.ledger.share(status.attempt, now) or 1) < 1 and not status.runs_alone
    if failure and had_neighbours and (failure.out_of_space or failure.reason in _OUT_OF_MEMORY):
        return transitions.retry_alone(state, status, now, failure.reason)
    if failure:
        return transitions.fail_attempt(state, status, now, failure.reason, failure.message)
    if status.value is None:
        message = f"Exited 0 without the objective. {missing_objective(state.spec, status, view.log or '')}"
        return transitions.fail_attempt(state, status, now, Reason.NO_OBJECTIVE, message)
    return transitions.succeed(state, status, now)
