"""Why a pod's training container, or the whole pod, ended."""

import re

from rungwise.api.reasons import Reason
from rungwise.lifecycle.attempt import Failure
from rungwise.pods import crash_log
from rungwise.pods.placeholders import as_json
from rungwise.pods.status import ContainerExit, PodView
from rungwise.reports import bounds
from rungwise.search import Params

# The kubelet's words for a pod that it will not admit, and for an eviction that the pod brought on itself.
_REJECTED = re.compile(r"UnexpectedAdmissionError|OutOf.+|NodeAffinity|TopologyAffinityError")
_OVER_ITS_REQUEST = re.compile(r"Container (\S+) was using \S+ request is \S+ has larger consumption of memory")
_OVER_A_STORAGE_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
_KILLED = 137
_NO_PYTHON_ERROR = {132: "SIGILL", 135: "SIGBUS", 136: "SIGFPE", _KILLED: "SIGKILL", 139: "SIGSEGV"}
_FATAL_SIGNALS = _NO_PYTHON_ERROR | {134: "SIGABRT"}
_ASKED_TO_END = {129: "SIGHUP", 130: "SIGINT", 143: "SIGTERM"}
_BAD_ARGUMENTS = 2  # argparse's and click's exit code


def diagnose(pod: PodView, point: Params, log: str) -> Failure | None:
    """Returns None if the container exited 0 by itself."""
    ending, params = pod.exit, bounds.head(as_json(point), 500)
    if _REJECTED.fullmatch(pod.failure_reason) or pod.failure_message.startswith("Pod was rejected"):
        cause = f"{pod.failure_reason}: {pod.failure_message.removeprefix('Pod was rejected: ').rstrip('. ')}"
        return Failure(Reason.NODE_REJECTED, f"The node {pod.node} rejected the pod. {bounds.head(cause, 600)}.")
    if pod.failure_reason == "Evicted" and pod.container in _OVER_ITS_REQUEST.findall(pod.failure_message):
        return Failure(
            Reason.OUT_OF_MEMORY,
            f"Evicted for using more memory than it requested, with {params}. {pod.failure_message}",
        )
    if pod.failure_reason == "Evicted" and _OVER_A_STORAGE_LIMIT.search(pod.failure_message):
        return Failure(Reason.ERROR, f"Evicted: {pod.failure_message}", out_of_space=True)
    if pod.failure_reason == "DeadlineExceeded":
        return Failure(Reason.TIMED_OUT, "The pod ran longer than the template's activeDeadlineSeconds.")
    if ending is None or was_interrupted(pod, ending):
        cause = pod.disruption or (pod.failure_reason and f"{pod.failure_reason}: {pod.failure_message}")
        signal = _ASKED_TO_END.get(ending.code) if ending and pod.deleted_at is None else None
        return Failure(Reason.DISRUPTED, cause or (f"It was ended by {signal}." if signal else "Its pod was deleted."))
    if ending.code == 0:
        return None
    # The runtime can miss the OOM event of a container that dies at once; all that is left then is the SIGKILL.
    if ending.reason == "OOMKilled" or (ending.code == _KILLED and pod.memory_limit):
        how = "Killed" if ending.reason == "OOMKilled" else "Killed by SIGKILL, most likely"
        limit = f"its memory limit of {pod.memory_limit}" if pod.memory_limit else "the node's memory (it has no limit)"
        return Failure(
            Reason.OUT_OF_MEMORY,
            f"{how} for exceeding {limit}, with {params}. Raise the limit and retry the trial, or add a constraint.",
        )
    if ending.before_training:
        detail = ending.message.strip() or crash_log.crash(log).line
        return Failure(
            Reason.START_FAILED,
            f"Container {ending.container} failed before training, with code {ending.code}: {detail}",
        )
    crash = crash_log.crash(log)
    if crash.is_gpu_out_of_memory and ending.code not in _NO_PYTHON_ERROR:
        return Failure(
            Reason.GPU_OUT_OF_MEMORY,
            f"The GPU ran out of memory with {params}. Add a constraint that rules such points out.",
        )
    line = crash.line
    cause = f" ({_FATAL_SIGNALS[ending.code]})" if ending.code in _FATAL_SIGNALS else ""
    message = f"Exited with code {ending.code}{cause}: {line}"
    refused = set(re.findall(r"['\"](\w+)['\"]", line)) if ending.code == _BAD_ARGUMENTS else set()
    if refused & {"true", "false"}:
        message += ". If the script reads True and False, set arguments.spelling to python."
    refused_null = bool(refused & {"null", "None"}) and None in point.values()
    return Failure(
        Reason.ERROR, message, refused_null, crash_log.shows_out_of_space(log), crash_log.shows_failed_worker(log)
    )


def was_interrupted(pod: PodView, ending: ContainerExit) -> bool:
    """True if the container may have ended because someone asked it to, whatever its exit code."""
    if pod.interrupted_at is not None and (ending.finished_at is None or ending.finished_at >= pod.interrupted_at):
        return True
    return (
        ending.code in _ASKED_TO_END
        or bool(pod.failure_reason)
        or ending.reason in ("ContainerStatusUnknown", "Unknown")
    )
