"""Which error ended a trial. The texts are rebuilt in the form that each library prints."""

from textwrap import indent

import pytest

from rungwise.pods.crash_log import crash

TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n    fit()\n'
TORCH = f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


@pytest.mark.parametrize(
    "log",
    [
        f"{TRACEBACK}tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n\n"
        + '  File "keras/trainer.py", line 9, in fit\n' * 60
        + "Out of memory while trying to allocate 99 bytes.\n\t [[{{node Call}}]]\n [Op:__inference_step_7]\n",
        f"{TRACEBACK}RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED\n",
        f"{TRACEBACK}RuntimeError: No executable batch size found, reached zero.\n",
        "terminate called after throwing an instance of 'NCudaLib::TOutOfMemoryError'\n"
        "  what():  (NCudaLib::TOutOfMemoryError) Error: Out of memory. Requested 9 MB\n",
        f"{TORCH}Epoch 0:   3%|#   | 3/100 [00:01, loss=0.5]\nwandb: Run summary:\nwandb:  epoch 3\n",
        f"{TORCH}Exception ignored in: <function close>\n{TRACEBACK}AttributeError: no attribute 'x'\n",
        f"{TORCH}{TRACEBACK}subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 1.\n",
        f"{TORCH}\nThe above exception was the direct cause of the following exception:\n\n{TRACEBACK}JobError: 7\n",
        "  | ExceptionGroup: tasks (1 sub-exception)\n  +-+---- 1 ----\n" + indent(TORCH, "    | ") + "    +--------\n",
        f"Exception in thread Thread-1:\n{TORCH}",
    ],
    ids=[
        "TensorFlow",
        "cuDNN",
        "Accelerate",
        "CatBoost",
        "farewells",
        "at exit",
        "launcher",
        "raised from",
        "group",
        "thread",
    ],
)
def test_out_of_memory_is_recognised(log):
    assert crash(f"epoch 1 loss 0.5\n{log}").is_gpu_out_of_memory


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (f"{TORCH}{TRACEBACK}KeyError: 'lr'\n", "KeyError: 'lr'"),
        (f"{TORCH}Trying batch size 32\nepoch 1 loss 0.5\nNo such data set\n", "No such data set"),
        (f"Exception in thread Thread-1:\n{TORCH}No such data set\n", "No such data set"),
        ("CUDA out of memory, so the batch is halved\nNo such data set\n", "No such data set"),
        (f"{TRACEBACK}ResourceExhaustedError: a.index; Too many open files\n", "ResourceExhaustedError: a.index"),
    ],
)
def test_an_error_that_the_script_got_over_is_not_the_cause(log, line):
    found = crash(log)
    assert found.line.startswith(line) and not found.is_gpu_out_of_memory


@pytest.mark.parametrize(
    ("first_to_fail", "line"),
    [(1, "the torchrun worker of rank 5 exited, after 'shard 1 not found'"), (0, "[rank4]: RuntimeError")],
)
def test_a_worker_that_exits_is_blamed_and_not_those_who_lose_it(first_to_fail, line):
    log = (
        "shard 1 not found\n[rank4]: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer\n"
        "W1231 10:45:07.06 1 torch/distributed/elastic/multiprocessing/api.py:1028] Sending process 7 closing signal\n"
        f"E1231 10:45:07 api.py:1002] failed (exitcode: 1) local_rank: {first_to_fail} (pid: 8) of binary: python\n"
        "  rank      : 4 (local_rank: 0)\n  rank      : 5 (local_rank: 1)\n"
    )
    assert crash(log).line.startswith(line)
