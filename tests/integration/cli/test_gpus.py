"""GPUs under --local: sharing them out, launchers, and samples from a stand-in for NVML."""

import os
import subprocess
import sys
import uuid

import pytest

from rungwise.local import gpus

PYTHON = {"command": [sys.executable, "train.py"]}
# GPU n is busy 30 + n percent of the time. Its memory peaks at the second sample.
NVML = """
static unsigned long long calls;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned n, long *handle) { *handle = n + 1; return 0; }
int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) { rates[0] = 29 + handle; return 0; }
int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *memory) {
    memory[0] = 80ULL << 30;
    memory[2] = (++calls == 2 ? 6ULL : 1ULL) << 30;
    return 0;
}
"""


def names(count):
    return [f"GPU-{uuid.uuid4()}" for _ in range(count)]


def test_two_runs_take_different_gpus(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(listed := names(2)))
    script = """
        pathlib.Path(os.environ["CUDA_VISIBLE_DEVICES"]).touch(exist_ok=False)
        while len(list(pathlib.Path().glob("GPU-*"))) < 2:
            time.sleep(0.01)
        trial.report(loss=1)
    """
    project.write(script, gpus={"count": 1})
    runs = [project.start("run", "tuning.yaml", "--name", name) for name in "ab"]
    assert [each.wait(60) for each in runs] == [0, 0]
    assert sorted(path.name for path in project.folder.glob("GPU-*")) == sorted(listed)


def test_a_run_says_that_it_waits_for_another_and_starts_when_that_lets_go(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", *(listed := names(1)))
    lease = gpus.Gpus(listed).take(1)
    project.write("trial.report(loss=1)", gpus={"count": 1})
    run = project.start("run", "tuning.yaml")
    project.wait(lambda found: found.trials and "another local run" in (found.trials[0].status.message or ""))
    lease.locks.close()
    assert run.wait(60) == 0


def test_a_waiting_run_gets_the_gpu_before_its_holder_can_take_it_again():
    listed = names(1)
    first, second = gpus.Gpus(listed), gpus.Gpus(listed)
    lease = first.take(1)
    assert second.take(1) is None
    lease.locks.close()
    assert first.take(1) is None
    with second.take(1).locks:
        first.stop_waiting()


def test_a_gpu_that_is_listed_twice_is_handed_out_twice():
    own = gpus.Gpus(names(1) * 2)
    with own.take(1).locks, own.take(1).locks:
        assert own.take(1) is None


@pytest.mark.parametrize(
    ("listing", "found"),
    [
        ("GPU 0: A100 (UUID: GPU-a)\nGPU 1: A100 (UUID: GPU-b)", ("0", "1")),
        (
            "GPU 0: A100 (UUID: GPU-a)\n  MIG 3g.20gb Device 0: (UUID: MIG-x)\n  MIG 3g.20gb Device 1: (UUID: MIG-y)\n"
            "GPU 1: A100 (UUID: GPU-b)",
            ("MIG-x", "MIG-y", "GPU-b"),
        ),
    ],
)
def test_gpus_are_named_by_number_and_a_split_one_by_its_slices(tmp_path, monkeypatch, listing, found):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.find_gpus() == found
    assert gpus.variables(found[1:2]) == {"CUDA_VISIBLE_DEVICES": found[1], "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def test_amds_list_is_read_and_narrowed(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,3")
    assert gpus.find_gpus() == ("2", "3") and gpus.variables(["3"])["HIP_VISIBLE_DEVICES"] == "3"


def test_pods_that_never_meet_stop_the_search(project):
    status = project.store.run(project.write("trial.report(loss=1)", nodes=2)).tuning.status
    assert status.reason == "AmbiguousResult" and "each trains a model of its own" in status.message


def test_the_client_samples_the_trials_own_gpu(project, monkeypatch):
    library = project.folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.folder))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "17")
    script = """
        while not os.path.exists("enough"):
            trial.report(waiting=1)
            time.sleep(0.1)
        trial.report(loss=1)
    """
    project.write(script, gpus={"count": 1})
    run = project.start("run", "tuning.yaml")
    project.wait(lambda found: any(each.samples > 2 for trial in found.trials for each in trial.status.gpus or ()))
    (project.folder / "enough").touch()
    assert run.wait(60) == 0
    assert "0: 47% busy, at most 6.0 of 80.0 GiB" in project.run("explain", "demo/0")


@pytest.mark.slow
def test_torchrun_uses_each_gpu_and_the_error_of_one_worker_is_kept(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names(4)))
    script = """
        import threading, torch

        def deep(depth):
            return deep(depth - 1) if depth else time.sleep(600)

        torch.distributed.init_process_group("gloo")
        for _ in range(3):
            threading.Thread(target=deep, args=[30], daemon=True).start()
        torch.distributed.barrier()
        if torch.distributed.get_rank() == 3:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        deep(30)
    """
    main = {"command": ["torchrun", "train.py"], "env": [{"name": "GLOO_SOCKET_IFNAME", "value": "lo"}]}
    status = project.store.run(project.write(script, main, gpus={"count": 4})).trials[0].status
    assert status.reason == "GPUOutOfMemory" and "Tried to allocate" in status.log_tail
    assert len(project.run("logs", "demo/0").partition("Tried to allocate")[2].splitlines()) > 300
