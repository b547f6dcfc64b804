"""Reports from the processes that PyTorch starts."""

import os

import pytest

from tests.e2e.harness import TRAINER, tuning


def pytorch_tuning(name, script, *, launcher="python", memory="2Gi", **spec):
    main = {
        "image": TRAINER,
        "command": ["sh", "-c", f"printenv SCRIPT > /tmp/script.py && exec {launcher} /tmp/script.py"],
        "resources": {"requests": {"memory": "256Mi"}, "limits": {"memory": memory}},
    }
    return tuning(name, script, main=main, env={"OMP_NUM_THREADS": 1}, **spec)


def test_reports_count_from_a_forked_dataloader_worker(ns):
    script = """
        import torch
        import rungwise_trial as trial

        class Reporting(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                assert torch.utils.data.get_worker_info()
                trial.report(step=index + 2, loss=torch.tensor(4.0 - index, requires_grad=True))
                return index

        trial.report(step=1, loss=5)
        list(torch.utils.data.DataLoader(Reporting(), num_workers=1, multiprocessing_context="fork"))
    """
    ns.apply(pytorch_tuning("worker", script))
    ns.wait_finished("worker")
    [trial] = ns.trials()
    assert (trial["status"]["phase"], trial["status"]["curve"]) == ("Succeeded", "1:5 2:4 3:3 4:2 5:1")


def test_reports_count_once_from_two_ranks_and_a_stop_to_rank_0_ends_both(ns):
    script = """
        import torch
        import torch.distributed as dist
        import rungwise_trial as trial

        case = trial.params()["case"]
        dist.init_process_group("gloo")
        for step in range(1, 5):
            loss = torch.tensor(case["loss"] / 2)
            dist.all_reduce(loss)
            if dist.get_rank() in case["reporters"]:
                trial.report(loss=loss)
        dist.destroy_process_group()
    """
    cases = [{"reporters": [0, 1], "loss": 2}, {"reporters": [0], "loss": 3}]
    manifest = pytorch_tuning(
        "ranks",
        script,
        launcher="torchrun --nproc-per-node=2",
        parameters=[{"name": "case", "choice": cases}],
        initialPoints=[{"case": case} for case in cases],
        maxTrials=2,
        maxSteps=4,
        scheduler={"minSteps": 2},
    )
    ns.apply(manifest)
    ns.wait_finished("ranks", 240)
    statuses = [trial["status"] for trial in ns.trials()]
    assert [(status["phase"], status["curve"], status["rungs"][0]["of"]) for status in statuses] == [
        ("Succeeded", "1:2 2:2 3:2 4:2", 1),
        ("Pruned", "1:3 2:3", 2),
    ]
    assert not any(status.get("warnings") for status in statuses)
    ns.wait(lambda: not ns.list("Pod", trial=ns.trials()[1]["metadata"]["name"]))


def test_a_failure_under_torchrun_is_told_in_the_workers_words(ns):
    script = """
        import os, time
        import rungwise_trial as trial

        if os.environ["RANK"] == "0":
            time.sleep(600)
        if trial.params()["case"] == "crashes":
            os.abort()
        raise ValueError("no such optimizer")
    """
    grid = {"parameters": [{"name": "case", "choice": ["raises", "crashes"]}], "search": {"algorithm": "grid"}}
    ns.apply(pytorch_tuning("broken", script, launcher="torchrun --nproc-per-node=2", maxTrials=2, **grid))
    ns.wait_finished("broken", 240)
    assert {trial["spec"]["params"]["case"]: trial["status"]["message"] for trial in ns.trials()} == {
        "raises": "Exited with code 1: ValueError: no such optimizer",
        "crashes": "Exited with code 1: a torchrun worker ended (Signal 6 (SIGABRT) received), local_rank: 1",
    }


@pytest.mark.parametrize("gpus", [0, 1])
def test_holding_a_gpu_while_training_on_the_cpu_is_told(ns, gpus):
    ns.cluster.require_development()
    script = "import torch, rungwise_trial as trial; trial.report(loss=torch.ones(1))"
    ns.apply(pytorch_tuning("idle", script, gpus={"count": gpus}))
    status = ns.wait_finished("idle")["status"]
    assert ["holds a GPU, but trains on the CPU" in advice for advice in status["advice"]] == [True] * gpus
    assert status["warnings"] == []


@pytest.mark.real_gpu
@pytest.mark.exclusive
@pytest.mark.timeout(3600)
@pytest.mark.skipif(
    not os.environ.get("RUNGWISE_TEST_REAL_GPU"),
    reason="needs a real GPU: set RUNGWISE_TEST_REAL_GPU=1, RUNGWISE_TEST_KUBECONFIG and RUNGWISE_TEST_TRAINER_IMAGE",
)
def test_each_of_50_trials_finds_the_gpu_memory_free(ns):
    # Odd trials are pruned while they hold the memory and even ones end by themselves, so both handovers are tried.
    script = """
        import os, time
        import torch
        import rungwise_trial as trial

        free, total = torch.cuda.mem_get_info()
        held = torch.ones(int(total * 0.7), dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        try:
            trial.report(step=1, loss=int(os.environ["INDEX"]) % 2, free=free / total)
        except trial.Stopped:
            time.sleep(3600)
        trial.report(step=2, loss=0)
    """
    manifest = pytorch_tuning("memory", script, memory="8Gi", maxTrials=50, maxSteps=2, gpus={"count": 1})
    container = manifest["spec"]["template"]["spec"]["containers"][0]
    container["env"].append({"name": "INDEX", "value": "$(trial.index)"})
    ns.apply(manifest)
    ns.wait_finished("memory", 3500)
    statuses = [trial["status"] for trial in ns.trials()]
    assert [status["phase"] for status in statuses] == ["Succeeded", "Pruned"] * 25
    assert min(status["metrics"]["free"] for status in statuses) > 0.8
