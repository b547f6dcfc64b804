"""What the end of a log says about a crash."""

import re

from rungwise.reports import bounds

_GPU_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)(( driver)? error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError"  # PyTorch
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|Triton Error \[(CUDA|HIP)\]:.*out of memory|cupy\.cuda\.memory\.OutOfMemoryError"
    r"|Cuda failure (2 )?'out of memory'|Failed to CUDA (c|m)alloc"  # NCCL
    r"|OOM when allocating tensor|ResourceExhaustedError.*(OOM|allocate memory|[Oo]ut of memory)"  # TensorFlow
    r"|RESOURCE_EXHAUSTED:.*([Oo]ut of memory|[Ff]ailed to allocate)"  # JAX
)
# TensorFlow and XLA log these from C++ as they try smaller sizes, and carry on. A fatal one is raised in Python.
_HARMLESS = re.compile(r"\b[IWE](\d{4} [\d:. ]+| )[\w/.+-]+\.cc:\d+\]")
_ERROR = re.compile(r"(\[\w+\]: ?)?[\w.]*(Error|Exception)\b")
# After its workers' output, torchrun logs its own traceback and a table, which name no cause.
_TORCHRUN_TAKES_OVER = re.compile(r"(torch[./]distributed[./]elastic|api\.py).* failed \(exitcode: (-?\d+)\) (.*)")
_OTHER_LAUNCHERS = re.compile(
    r"ChildFailedError|Process(Raised|Exited)Exception"  # PyTorch's launchers
    r"|exits with return code|processes exited with non-zero status"  # DeepSpeed, mpirun
)
_TORCHRUN_SIGNAL = re.compile(r"Signal \d+ \(\w+\) received")
_LOST_PEER = re.compile(
    r"(?i:connection (closed|reset) by (remote )?peer|broken pipe)|gloo/transport|Dist(Network|Store|Backend)Error"
    r"|Rendezvous\w*Error|nccl(Remote|System)Error|remote process exited|Watchdog caught collective"
)
_OUT_OF_SPACE = re.compile(r"No space left on device|(insufficient|out of) shared memory")


def shows_gpu_out_of_memory(log: str) -> bool:
    return any(_GPU_OUT_OF_MEMORY.search(line) and not _HARMLESS.search(line) for line in log.split("\n"))


def shows_lost_peer(log: str) -> bool:
    """Whether the crash is only the consequence of another pod's."""
    why = log if "SIGABRT" in cause(log) else cause(log)  # NCCL's watchdog aborts, whatever it has found.
    return bool(_LOST_PEER.search(why)) and "CUDA error" not in why and not shows_gpu_out_of_memory(log)


def shows_failed_worker(log: str) -> bool:
    return bool(_TORCHRUN_TAKES_OVER.search(log) or _OTHER_LAUNCHERS.search(log))


def shows_out_of_space(log: str) -> bool:
    return bool(_OUT_OF_SPACE.search(log))


def cause(log: str) -> str:
    """The line that best says why: the last exception, or else the last line."""
    if launcher := _TORCHRUN_TAKES_OVER.search(log):
        workers = [line for line in _lines(log[: launcher.start()]) if _ERROR.match(line)]
        if int(launcher[2]) < 0 or not workers:
            signals = _TORCHRUN_SIGNAL.findall(log)
            how = signals[-1] if signals and int(launcher[2]) < 0 else f"exit code {launcher[2]}"
            return bounds.head(f"a torchrun worker ended ({how}), {launcher[3].partition(' (pid')[0]}", 400)
        # One rank's error breaks the others' connections, and they say so last.
        own = [line for line in workers if not re.search(r"gloo|NCCL|Dist\w+Error", line)]
        return bounds.head((own or workers)[-1], 400)
    lines = _lines(bounds.log_tail(log))
    return bounds.head(
        ([line for line in lines[-10:] if _ERROR.match(line)] or lines or ["its log is empty."])[-1], 400
    )


def _lines(log: str) -> list[str]:
    return [line.strip() for line in log.splitlines() if line.strip()]
