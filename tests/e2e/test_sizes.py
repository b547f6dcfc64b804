"""Trials of several pods, and several trials to a GPU. test_nodes.py has those that need two nodes."""

import pytest

from tests.e2e.cases import in_order, script, wait_succeeded
from tests.e2e.harness import tuning

MEET = script("""
    import socket
    rank = int(os.environ["PET_NODE_RANK"])
    address = os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])
    print("rank", rank)
    if rank == 0:
        assert socket.create_server(("", address[1])).accept()[0].recv(1), "Connection closed by peer"
        sys.exit()
    while True:
        try:
            peer = socket.create_connection(address, 1)
            break
        except OSError:
            time.sleep(0.1)
    trial.report(step=1, loss=trial.params()["x"])
    assert index != 2, "the real cause"
    trial.report(step=3, loss=trial.params()["x"])
    peer.send(b"!")
""")


def test_a_gang_meets_reports_from_any_pod_and_ends_together(ns):
    ns.apply(tuning("gang", MEET, nodes=2, maxSteps=3, **in_order([0.5, 0.9, 0.1])))
    wait_succeeded(ns, "gang")
    good, pruned, failed = (trial["status"] for trial in ns.trials())
    assert (good["reason"], pruned["reason"], good["logTail"]) == ("Completed", "BelowCutoff", "rank 0\n")
    assert failed["message"] == "Pod 1: Exited with code 1: AssertionError: the real cause"
    ns.wait(lambda: {pod["status"]["phase"] for pod in ns.pods()} <= {"Failed"})


@pytest.mark.exclusive
@pytest.mark.slow
def test_two_tunings_whose_gangs_each_need_most_of_the_gpus_both_finish(ns):
    def placed():
        return [pod for pod in ns.pods() if pod["spec"].get("nodeName")]

    gpus = sum(int(node["status"]["allocatable"]["nvidia.com/gpu"]) for node in ns.cluster.api.list(None, "Node"))
    options = {
        "nodes": 3,
        "acceptWarnings": ["NotJoined"],
        "gpus": {"count": gpus // 4},
        "failurePolicy": {"placementTimeout": "5s", "maxDisruptions": 0},
    }
    # Gates let the test place them in the worst order: each gets half.
    gated = {"schedulingGates": [{"name": "example.com/test"}]}
    for name in ("one", "two"):
        ns.apply(tuning(name, script("trial.report(loss=1); time.sleep(8)"), pod=gated, **options))
    pods = ns.wait(lambda: len(ns.pods()) == 6 and ns.pods())
    for count, ranks in ((4, "01"), (4, "2")):
        for pod in (pod for pod in pods if pod["metadata"]["labels"]["rungwise.dev/node-rank"] in ranks):
            ns.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})
        ns.wait(lambda count=count: len(placed()) == count)
    ns.wait(lambda: any(trial["status"].get("releases") for trial in ns.trials()))
    for name in ("one", "two"):
        ns.apply(tuning(name, script("trial.report(loss=1); time.sleep(8)"), **options))
    assert [wait_succeeded(ns, name)["trials"]["succeeded"] for name in ("one", "two")] == [1, 1]


def test_four_trials_share_one_gpu_and_one_that_runs_out_of_memory_runs_again_alone(ns):
    body = """
        import glob
        open(f"/tmp/here-{index}", "w").close()
        while attempt == 1 and len(glob.glob("/tmp/here-*")) < 4:
            time.sleep(0.01)
        assert not hasattr(json, "mark") and json.load(open(os.environ["RUNGWISE_PARAMS_FILE"])) == trial.params()
        json.mark = print("trial", index)
        if (index, attempt) == (1, 1):
            hoard = [b"x" * 2**20 for _ in range(1000)]
        trial.report(loss=index)
        sys.exit(3 * (index == 2))
    """
    ns.apply(tuning("shared", script(body), maxTrials=4, parallelism=4, gpus={"trialsPerGpu": 4}))
    wait_succeeded(ns, "shared")
    statuses = [trial["status"] for trial in ns.trials()]
    assert [each["reason"] for each in statuses] == ["Completed", "Completed", "Error", "Completed"]
    assert [each["logTail"] for each in statuses] == [f"trial {index}\n" for index in range(4)]
    assert (statuses[1]["runs"][0]["reason"], statuses[1]["runsAlone"]) == ("OutOfMemory", True)
    assert statuses[1]["attempt"]["pod"] != statuses[0]["attempt"]["pod"]
    ns.wait(lambda: not ns.pods())


def test_the_next_pod_finds_what_a_trial_compiled(ns):
    source = """
from pathlib import Path
kernel = Path(trial._caches.inductor_folder(), "ab", "kernel")
was_there = kernel.exists()
kernel.parent.mkdir(parents=True, exist_ok=True)
kernel.write_text("code")
trial.report(loss=float(was_there))
"""
    ns.claim("data")
    ns.apply(tuning("cached", script(source), maxTrials=2, parallelism=1, checkpoints={"claimName": "data"}))
    wait_succeeded(ns, "cached")
    assert [each["status"]["value"] for each in ns.trials("cached")] == [0, 1]
