"""What only a real GPU can show. `make test-gpu REHEARSE=1` runs the same tests on the CPU."""

import os
import shutil
import subprocess
import sys
import textwrap
import uuid

import pytest

from rungwise.local.gpus import find_gpus
from rungwise.sdk import Local
from tests.gpu import device
from tests.integration.client.test_frameworks import FRAMEWORKS_PYTHON

PRELUDE = "import os, pathlib, subprocess, sys, time\nimport rungwise_trial as trial\nimport device\n"
GPUS = find_gpus() if device.IS_REAL else [f"GPU-{uuid.uuid4()}" for _ in range(2)]


@pytest.fixture(autouse=True)
def _one_gpu(tmp_path, monkeypatch):
    assert GPUS, "This machine shows no GPU. To rehearse on the CPU, run `make test-gpu REHEARSE=1`."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", GPUS[0])
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copy(device.__file__, tmp_path)


def search(script, trials, imports="torch", launcher=(), python=sys.executable, **spec):
    """Returns the trials' statuses. Trial n has `n` in its script."""
    source = f"import {imports}\n{PRELUDE}n = trial.params()['n']\n{textwrap.dedent(script)}"
    with open("train.py", "w") as file:
        file.write(source)
    container = {"name": "main", "image": "none", "command": [python, *launcher, "train.py"]}
    spec = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": [{"name": "n", "choice": list(range(trials))}],
        "search": {"algorithm": "grid"},
        "parallelism": 1,
        "template": {"spec": {"containers": [container]}},
        **spec,
    }
    with Local(".rungwise") as store:
        manifest = {"apiVersion": "rungwise.dev/v1alpha1", "kind": "Tuning", "metadata": {"name": "gpu"}, "spec": spec}
        return [each.status for each in store.run(manifest).trials]


def reasons(statuses):
    return [each.reason for each in statuses]


@pytest.mark.parametrize("reuse", [None, {}], ids=["new process", "podReuse"])
def test_memory_is_back_after_a_prune_also_that_of_a_detached_child(reuse):
    script = """
        if n == 0:
            child = "import device, time; device.take(0.4); print(flush=True); time.sleep(600)"
            subprocess.Popen([sys.executable, "-c", child], stdout=-1, start_new_session=True).stdout.readline()
            device.take(0.3)
            assert device.share_in_use() > 0.65
            trial.report(step=1, loss=float("nan"))
        device.take(0.8)
        trial.report(step=3, loss=1)
    """
    before = device.share_in_use()
    assert reasons(search(script, 2, maxSteps=3, podReuse=reuse)) == ["Diverged", "Completed"]
    assert device.share_in_use() < before + 0.02


def test_running_out_of_memory_is_recognised_unless_the_script_got_over_it():
    script = """
        try:
            device.take(1.5)
        except torch.OutOfMemoryError as error:
            print(error)
            raise error if n == 0 else KeyError("another cause") from None
    """
    assert reasons(search(script, 2, podReuse={})) == ["GPUOutOfMemory", "Error"]


def test_a_trial_that_a_neighbour_crowds_out_runs_again_alone():
    script = """
        while n == 1 and not os.path.exists("taken"):
            time.sleep(0.05)
        try:
            device.take(0.6)
        finally:
            pathlib.Path("tried" if n else "taken").touch()
        while not os.path.exists("tried"):
            time.sleep(0.05)
        trial.report(loss=n)
    """
    statuses = search(script, 2, parallelism=2, gpus={"trialsPerGpu": 2})
    assert [(each.reason, each.attempts) for each in statuses] == [("Completed", 1), ("Completed", 2)]


def test_a_device_side_assert_spares_the_next_trial():
    script = (
        "trial.report(loss=torch.ones(2, device=device.NAME)[torch.tensor([9 - 9 * n], device=device.NAME)].item())"
    )
    assert reasons(search(script, 2, podReuse={})) == ["Error", "Completed"]


TRAININGS = {
    "torch": "where = (torch.ones(8, 8, device=device.NAME) @ torch.ones(8, device=device.NAME)).device.type",
    "lightning": """
        import torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def training_step(self, batch):
                global where
                where = batch.device.type
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        trainer = lightning.Trainer(max_steps=2, logger=False, enable_checkpointing=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
    """,
    "transformers": """
        sizes = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=8)
        model, data = transformers.GPT2LMHeadModel(sizes), [{"input_ids": [1, 2], "labels": [1, 2]}] * 4
        arguments = transformers.TrainingArguments(trial.name(), max_steps=2, report_to="none", save_strategy="no")
        transformers.Trainer(model, arguments, train_dataset=data).train()
        where = model.device.type
    """,
    "jax": "where = (jax.numpy.ones(8) * 2).device.platform.replace('gpu', 'cuda')",
}


@pytest.mark.parametrize("library", TRAININGS)
def test_a_preloaded_library_trains_on_the_gpu(library, tmp_path):
    python = str(FRAMEWORKS_PYTHON if FRAMEWORKS_PYTHON.exists() else sys.executable)
    if subprocess.run([python, "-c", f"import importlib.util as u; assert u.find_spec({library!r})"]).returncode:
        pytest.skip(f"{library} is not installed")
    script = textwrap.dedent(TRAININGS[library]) + "\nassert where == device.NAME, where\ntrial.report(loss=n)"
    assert reasons(search(script, 2, imports=library, python=python, podReuse={})) == ["Completed"] * 2
    assert f"preloaded {library}" in next(tmp_path.glob(".rungwise/gpu/logs/*")).read_text()


def test_torchrun_joins_all_gpus_through_nccl(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(GPUS))
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    script = """
        torch.distributed.init_process_group("nccl" if device.IS_REAL else "gloo")
        ranks = torch.ones(1, device=f"{device.NAME}:{os.environ['LOCAL_RANK']}")
        torch.distributed.all_reduce(ranks)
        trial.report(step=1, loss=ranks.item())
        torch.distributed.destroy_process_group()
    """
    (status,) = search(script, 1, launcher=["-m", "torch.distributed.run"], gpus={"count": len(GPUS)})
    assert (status.reason, status.value) == ("Completed", len(GPUS))


@pytest.mark.skipif(not device.IS_REAL, reason="tests/integration has this with a stand-in for NVML")
def test_the_samples_show_the_work_and_the_memory():
    script = """
        device.take(0.3)
        matrix, end = torch.rand(4096, 4096, device="cuda"), time.monotonic() + 6
        while time.monotonic() < end:
            loss = (matrix @ matrix).mean().item()
        trial.report(loss=loss)
    """
    (gpu,) = search(script, 1)[0].gpus
    assert gpu.utilization > 0.3 and 0.3 <= gpu.peak_memory / gpu.memory < 0.6


def test_tune_works_from_a_process_that_has_started_cuda_and_holds_a_tensor_there():
    call = """
        import device, rungwise, torch

        weights = torch.arange(4.0, device=device.NAME)

        def objective(params):
            assert weights.device.type == device.NAME
            return (weights * params["x"]).sum().item()

        print(rungwise.tune(objective, {"x": [2, 3]}, trials=2, quiet=True).best.value)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(call)], capture_output=True, text=True, env=os.environ)
    assert done.stdout.split()[-1:] == ["12.0"], done.stderr
