"""What a pod's end means for its trial."""

import re

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import ReportError, parse_json, parse_reports
from rungwise.api.trial import Trial, TrialStatus
from rungwise.lifecycle import transitions
from rungwise.lifecycle.state import TuningState
from rungwise.pods.placeholders import as_json
from rungwise.pods.status import Exit, PodView
from rungwise.results import bounds
from rungwise.results.fold import apply_reports, missing_objective

_GPU_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError"  # PyTorch
    r"|CUDA_ERROR_OUT_OF_MEMORY|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|OOM when allocating tensor|ResourceExhaustedError.*(OOM|allocate memory|[Oo]ut of memory)"  # TensorFlow
    r"|RESOURCE_EXHAUSTED:.*([Oo]ut of memory|[Ff]ailed to allocate)"  # JAX
)
# The kubelet's words for an eviction that the pod brought on itself.
_OVER_ITS_REQUEST = "has larger consumption of memory"
_OVER_A_STORAGE_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
_KILLED = 137


def conclude(state: TuningState, trial: Trial, pod: PodView, log: str, now: float) -> TrialStatus:
    """For an open attempt whose training container, or whole pod, has ended."""
    status, ending = trial.status, pod.exit
    if ending and ending.finished_at:
        now = min(now, ending.finished_at + 1)
    if status.phase is TrialPhase.PENDING and pod.started_at:
        status = transitions.mark_running(status, min(now, pod.started_at), pod.node)
    if ending:
        status = _with_termination_reports(
            state, trial.with_status(status), ending.message, now, not _was_interrupted(pod, ending)
        )
    if status.open_attempt:
        status = _outcome(state, trial.with_status(transitions.note_silence(status, now)), pod, log, now)
        status.exit_code = ending.code if ending else None
    return with_log(status, log)


def with_log(status: TrialStatus, log: str) -> TrialStatus:
    status = transitions.with_attempt(status, log_saved=True)
    status.log_tail = bounds.log_tail(log) or None
    return status


def disrupt(state: TuningState, status: TrialStatus, now: float, cause: str) -> TrialStatus:
    return transitions.fail_attempt(state, status, now, Reason.DISRUPTED, cause)


def _with_termination_reports(
    state: TuningState, trial: Trial, message: str, now: float, ended_by_itself: bool
) -> TrialStatus:
    """A client that could not reach the operator leaves its last reports in the termination message."""
    try:
        document = parse_json(message)
        reports = parse_reports(document.get("rungwiseReports", [])) if isinstance(document, dict) else []
    except ReportError:
        reports = []
    # There is nothing left to stop in a script that has ended by itself.
    return apply_reports(state, trial, reports, now, may_stop=not ended_by_itself).status


def _outcome(state: TuningState, trial: Trial, pod: PodView, log: str, now: float) -> TrialStatus:
    status, ending = trial.status, pod.exit
    assert status.attempt is not None
    told_to_stop = status.attempt.told_to_stop_at is not None
    # A script that handles SIGTERM exits 0 when it is evicted, so 0 alone does not show that it was done.
    if told_to_stop or (ending and ending.code == 0 and status.final):
        return transitions.succeed(state, status, now)
    if failure := _failure(trial, pod, log):
        return transitions.fail_attempt(state, status, now, *failure)
    if status.value is None:
        message = f"Exited 0 without the objective. {missing_objective(state, status)}"
        return transitions.fail_attempt(state, status, now, Reason.NO_OBJECTIVE, message)
    return transitions.succeed(state, status, now)


def _failure(trial: Trial, pod: PodView, log: str) -> tuple[Reason, str] | None:
    ending, params = pod.exit, bounds.head(as_json(trial.spec.params), 500)
    if pod.failure_reason == "Evicted" and _OVER_ITS_REQUEST in pod.failure_message:
        return (
            Reason.OUT_OF_MEMORY,
            f"Evicted for using more memory than it requested, with {params}. {pod.failure_message}",
        )
    if pod.failure_reason == "Evicted" and _OVER_A_STORAGE_LIMIT.search(pod.failure_message):
        return Reason.ERROR, f"Evicted: {pod.failure_message}"
    if pod.failure_reason == "DeadlineExceeded":
        return Reason.TIMED_OUT, "The pod ran longer than the template's activeDeadlineSeconds."
    if ending is None or _was_interrupted(pod, ending):
        cause = pod.disruption or (pod.failure_reason and f"{pod.failure_reason}: {pod.failure_message}")
        return Reason.DISRUPTED, cause or "Its pod was deleted."
    if ending.code == 0:
        return None
    # The runtime can miss the OOM event of a container that dies at once; all that is left then is the SIGKILL.
    if ending.reason == "OOMKilled" or (ending.code == _KILLED and pod.memory_limit):
        how = "Killed" if ending.reason == "OOMKilled" else "Killed by SIGKILL, most likely"
        limit = f"its memory limit of {pod.memory_limit}" if pod.memory_limit else "the node's memory (it has no limit)"
        return Reason.OUT_OF_MEMORY, f"{how} for exceeding {limit}, with {params}. Raise it, or add a constraint."
    if ending.before_training:
        detail = ending.message.strip() or _last_line(log)
        return (
            Reason.START_FAILED,
            f"Container {ending.container} failed before training, with code {ending.code}: {detail}",
        )
    if _GPU_OUT_OF_MEMORY.search(log):
        return (
            Reason.GPU_OUT_OF_MEMORY,
            f"The GPU ran out of memory with {params}. Narrow a range, or add a constraint.",
        )
    return Reason.ERROR, f"Exited with code {ending.code}: {_last_line(log)}"


def _was_interrupted(pod: PodView, ending: Exit) -> bool:
    if pod.deleted_at is not None:
        return ending.finished_at is None or ending.finished_at >= pod.deleted_at
    return bool(pod.disruption or pod.failure_reason) or ending.reason in ("ContainerStatusUnknown", "Unknown")


def _last_line(log: str) -> str:
    lines = [line.strip() for line in bounds.log_tail(log).split("\n") if line.strip()]
    errors = [line for line in lines[-10:] if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return bounds.head((errors or lines or ["its log is empty."])[-1], 400)
