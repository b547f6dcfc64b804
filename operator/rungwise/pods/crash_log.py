"""Finds the error that ended a trial in its log, and says what kind it is."""

import re
from enum import IntEnum
from typing import NamedTuple

from rungwise.reports import bounds

_GPU_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)(( driver)? error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError"  # PyTorch
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED|TOutOfMemoryError"  # cuDNN 9, CatBoost
    r"|Triton Error \[(CUDA|HIP)\]:.*out of memory|cupy\.cuda\.memory\.OutOfMemoryError"
    r"|Cuda failure (2 )?'out of memory'|Failed to CUDA (c|m)alloc"  # NCCL
    r"|OOM when allocating tensor|ResourceExhaustedError(?!.*(open files|No space left))"  # TensorFlow
    r"|RESOURCE_EXHAUSTED:.*([Oo]ut of memory|[Ff]ailed to allocate)"  # JAX
    r"|No executable batch size found"  # Accelerate
    r"|\[CUDA\] out of memory|Memory allocation error on worker"  # LightGBM, XGBoost
)
# TensorFlow and XLA log these from C++ as they try smaller sizes, and carry on. A fatal one is raised in Python.
_HARMLESS = re.compile(r"\b[IWE](\d{4} [\d:. ]+| )[\w/.+-]+\.cc:\d+\]")
_ERROR = re.compile(r"(\[\w+\]: ?)?([\w.]*(Error|Exception)\b(?! ignored| in thread| raised from)|\s*what\(\):)")
_RANK = re.compile(r"\[rank\d+\]:")
_WRAPPER = re.compile(r"subprocess\.CalledProcessError|Process(Raised|Exited)Exception")
_WHILE_EXITING = re.compile(r"(?m)^(\[\w+\]: ?)?Exception ignored .*\n((\[\w+\]: ?)?(Traceback|  ).*\n)*.*")
# The process outlives a thread, and what it prints later is nearer to its end.
_IN_A_THREAD = re.compile(r"(?m)^Exception in thread .*\nTraceback.*\n(  .*\n)+\S.*\n(?=\s*\S)")
_GROUP_FRAME = re.compile(r"(?m)^(\[\w+\]: ?)? +(\| |\+-[-+ \d]+$)")
# A progress bar is often drawn once more after the traceback, and W&B prints its summary then.
_TRAINING_GOES_ON = re.compile(r"(?i)^(?!wandb:|\s|.*%\|).*\b(epoch|step|iter\w*|loss|batch)\b\D{0,12}\d")
_MESSAGE_LINES = 200
# After its workers' output, torchrun logs its own traceback and a table, which name no cause.
_TORCHRUN_TAKES_OVER = re.compile(r"(torch[./]distributed[./]elastic|api\.py).* failed \(exitcode: (-?\d+)\) (.*)")
_OTHER_LAUNCHERS = re.compile(
    r"ChildFailedError|Process(Raised|Exited)Exception"  # PyTorch's launchers
    r"|exits with return code|processes exited with non-zero status"  # DeepSpeed, mpirun
)
_TORCHRUN_SIGNAL = re.compile(r"Signal \d+ \(\w+\) received")
_TORCH_LOGS = re.compile(r"\[?[IWE]\d{3,4} \d\d:")
_ABORTED = -6
_LOST_PEER = re.compile(
    r"gloo/transport|Dist(Network|Store|Backend)Error|Rendezvous\w*Error|nccl(Remote|System)Error"
    r"|remote process exited|Watchdog caught collective"
)
_LOST_CONNECTION = re.compile(r"(?i)connection (closed|reset) by (remote )?peer|broken pipe")
_OUT_OF_SPACE = re.compile(r"No space left on device|(insufficient|out of) shared memory")


class Blame(IntEnum):
    """How likely it is that an error began the trouble, and is no consequence of another worker's."""

    LOST_PEER = 0
    LOST_CONNECTION = 1
    OWN = 2


class Crash(NamedTuple):
    line: str
    """This line says best why it ended."""
    message: str
    """This is the whole error, which may go on for several lines."""

    @property
    def is_gpu_out_of_memory(self) -> bool:
        return any(_GPU_OUT_OF_MEMORY.search(line) and not _HARMLESS.search(line) for line in self.message.split("\n"))

    @property
    def blame(self) -> Blame:
        if "CUDA error" in self.message or self.is_gpu_out_of_memory:
            return Blame.OWN
        if _LOST_PEER.search(self.message):
            return Blame.LOST_PEER
        return Blame.LOST_CONNECTION if _LOST_CONNECTION.search(self.line) else Blame.OWN


def crash(log: str) -> Crash:
    """Returns the last error that the script did not get over, or else the last line."""
    launcher = _TORCHRUN_TAKES_OVER.search(log)
    lines = _lines(log[: log.rfind("\n", 0, launcher.start()) + 1] if launcher else log)
    errors = _errors(lines, has_workers=shows_failed_worker(log))
    if (
        launcher
        and int(launcher[2]) > 0
        and (last_words := _of_a_worker_without_error(log, launcher[3], lines, errors))
    ):
        return Crash(bounds.head(last_words, 400), last_words)
    if launcher and (not errors or _ABORTED != int(launcher[2]) < 0):
        signals = _TORCHRUN_SIGNAL.findall(log)
        how = signals[-1] if signals and int(launcher[2]) < 0 else f"exit code {launcher[2]}"
        line = bounds.head(f"a torchrun worker ended ({how}), {launcher[3].partition(' (pid')[0]}", 400)
        # NCCL's watchdog aborts, whatever it has found.
        return Crash(line, "\n".join(lines) if int(launcher[2]) == _ABORTED else line)
    last = lines[-1] if lines else "its log is empty."
    # One worker's error breaks the others' connections, and they say so last.
    return max(reversed(errors), key=lambda each: each.blame, default=Crash(bounds.head(last.strip(), 400), last))


def with_the_error(log: str) -> str:
    """Returns the log so shortened that its tail holds the error, however much the other workers printed later."""
    line = crash(log).line.removesuffix("...")
    if line in bounds.log_tail(log) or (at := log.rfind(line)) < 0:
        return log
    end = log.find("\n", at) + 1
    return f"{log[:end]}[...]\n{bounds.tail(log[end:], bounds.MAX_LOG_BYTES // 4)}"


def shows_failed_worker(log: str) -> bool:
    return bool(_TORCHRUN_TAKES_OVER.search(log) or _OTHER_LAUNCHERS.search(log))


def shows_out_of_space(log: str) -> bool:
    return bool(_OUT_OF_SPACE.search("\n".join(log.split("\n")[-_MESSAGE_LINES:])))


def _errors(lines: list[str], has_workers: bool) -> list[Crash]:
    """Returns the errors that may have ended a process: one at most, unless the log is that of several."""
    starts = [at for at, line in enumerate(lines) if _ERROR.match(line)]
    starts = [at for at in starts if not _WRAPPER.search(lines[at])] or starts
    # PyTorch puts the rank in front of an error only if nothing has caught it.
    fatal = [at for at in starts if _RANK.match(lines[at])]
    if not fatal:
        went_on = max((at for at, line in enumerate(lines) if _goes_on(line)), default=-1)
        fatal = [at for at in starts if at > went_on] or (starts[-1:] if has_workers else [])
        fatal = fatal if has_workers else fatal[-1:]
    return [Crash(bounds.head(lines[at].strip(), 400), _message(lines, at, starts)) for at in fatal]


def _of_a_worker_without_error(log: str, worker: str, lines: list[str], errors: list[Crash]) -> str:
    """Returns what to say if torchrun blames a worker that simply exited, and the others have only lost it."""
    worker = worker.partition(" (pid")[0]
    rank = re.search(rf"rank +: (\d+) \({re.escape(worker)}\)", log)
    if not (rank and errors) or any(each.blame is Blame.OWN or not _RANK.match(each.line) for each in errors):
        return ""
    if any(each.line.startswith(f"[rank{rank[1]}]") for each in errors):
        return ""
    printed = [line.strip() for line in lines if not _RANK.match(line) and not _TORCH_LOGS.match(line)]
    return f"the torchrun worker of rank {rank[1]} exited" + "".join(f", after {line!r}" for line in printed[-1:])


def _goes_on(line: str) -> bool:
    return bool(_TRAINING_GOES_ON.match(line)) and not _ERROR.match(line) and not _GPU_OUT_OF_MEMORY.search(line)


def _message(lines: list[str], at: int, starts: list[int]) -> str:
    """With the error from which it was raised, if any."""
    end = min([at + _MESSAGE_LINES, *(each for each in starts if each > at)])
    before = max((each for each in starts if each < at), default=at)
    is_raised_from = any("was the direct cause" in line for line in lines[before:at])
    return "\n".join(lines[before if is_raised_from else at : end])


def _lines(log: str) -> list[str]:
    log = _GROUP_FRAME.sub(r"\1", _IN_A_THREAD.sub("", _WHILE_EXITING.sub("", log) or log))
    shown = (line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n"))
    return [line[:2000] for line in shown if line.strip()]
