"""nodes: trials of several pods."""

import pytest

from rungwise.api.report import parse_reports
from rungwise.backend import ApiError, Kind
from rungwise.controller.controller import WrongPod
from rungwise.pods.crash_log import Blame, crash
from tests.controller.training import Training, with_each_scheduler
from tests.controller.world import curve

LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.244.0.7]:31337"


def pods_of(world, index):
    first = world[index]["attempt"]["pod"]
    return [first, *(f"{first}-{rank}" for rank in range(1, world.tuning["spec"]["nodes"]))]


def send_from(world, pod, index, reports):
    address = world.tuning["metadata"]["uid"], world.trials[index]["metadata"]["uid"], world[index]["attempts"]
    return world.run(world.controller.report(world.caller(pod), *address, parse_reports(reports)))[0].action


def test_the_pods_are_told_how_to_find_each_other_and_form_a_kueue_group(world_of):
    container = {"name": "main", "image": "train", "args": ["--rank=$(trial.nodeRank)"]}
    world = world_of(nodes=3, gpus={"count": 2}, template={"spec": {"containers": [container]}})
    (service,) = world.store.list("Service")
    for rank, pod in enumerate(world.store.get(Kind.POD, name) for name in pods_of(world, 1)):
        metadata, spec, first = pod["metadata"], pod["spec"], pods_of(world, 1)[0]
        variables = {each["name"]: each["value"] for each in spec["containers"][0]["env"]}
        assert {name: value for name, value in variables.items() if name.startswith("PET_")} == {
            "PET_NNODES": "3",
            "PET_NODE_RANK": str(rank),
            "PET_NPROC_PER_NODE": "2",
            "PET_MASTER_ADDR": f"{first}.{service['metadata']['name']}",
            "PET_MASTER_PORT": "29500",
            "PET_RDZV_CONF": "timeout=8400,join_timeout=8400",
        }
        assert (spec["hostname"], spec["subdomain"]) == (metadata["name"], service["metadata"]["name"])
        assert spec["containers"][0]["args"] == [f"--rank={rank}"]
        assert metadata["labels"]["kueue.x-k8s.io/pod-group-name"] == first
        assert metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "3"
        assert metadata["annotations"]["kueue.x-k8s.io/retriable-in-group"] == "false"


@with_each_scheduler
def test_a_search_of_gangs_counts_every_gpu_and_leaves_none_held(world_of, scheduler):
    world = world_of(nodes=2, maxSteps=9, maxTrials=None, budget={"gpuTime": "40m"}, scheduler=scheduler)
    training = Training(world, saves=True)
    status = training.run_through_a_restart(lambda: len(world.trials) > 5)
    assert (world.outcome, status["warnings"], world.pods_with_a_gpu) == (("Succeeded", "BudgetSpent"), [], set())
    assert status["gpuSeconds"] == pytest.approx(training.gpu_seconds, rel=0.1) and status["trials"]["pruned"] > 3


def test_any_of_its_pods_may_report_and_a_prune_ends_them_all(world_of):
    world = world_of(nodes=2, maxSteps=9)
    assert send_from(world, pods_of(world, 0)[1], 0, curve([0.1])) == "continue"
    with pytest.raises(WrongPod):
        send_from(world, pods_of(world, 0)[1], 1, curve([0.1]))
    assert send_from(world, pods_of(world, 1)[1], 1, curve([0.9])) == "stop"
    world.settle()
    assert world.pods_with_a_gpu == set(pods_of(world, 0))


def test_a_trial_succeeds_only_when_all_its_pods_have(world_of):
    world = world_of(nodes=2, maxTrials=1)
    first, second = pods_of(world, 0)
    world.node.exit(first, 0)
    world.settle()
    assert world.phases == ["Running"]
    world.node.exit(second, 0, '{"rungwiseReports": [{"step": 1, "metrics": {"loss": 0.5}}]}')
    world.settle()
    assert (world.phases, world[0]["value"]) == (["Succeeded"], 0.5)


@pytest.mark.parametrize("delay", [-3, 0, 3], ids=["exits first", "together", "exits last"])
@pytest.mark.parametrize("source", ["http", "stdout"])
def test_the_reason_and_log_are_of_the_pod_at_fault(world_of, delay, source):
    world = world_of(nodes=3, maxTrials=1, metrics={"source": source})
    _, victim, culprit = pods_of(world, 0)  # The first hangs, as it does under NCCL.
    world.node.print(victim, LOST_PEER)
    world.node.print(culprit, "torch.OutOfMemoryError: CUDA out of memory.")
    for pod in (culprit, victim) if delay < 0 else (victim, culprit):
        if world.node.is_running(pod):
            world.node.exit(pod, 1)
        world.settle(abs(delay))
    world.settle()
    assert (world[0]["reason"], world[0]["message"][:6]) == ("GPUOutOfMemory", "Pod 2:")
    assert "CUDA" in world[0]["logTail"] and world.pods_with_a_gpu == set()


@pytest.mark.parametrize("is_away", [False, True], ids=["seen", "while the operator is down"])
def test_the_loss_of_one_pod_restores_all_from_the_checkpoint(world_of, is_away):
    world = world_of(nodes=2, maxTrials=1, maxSteps=9)
    world.report(0, 1, 0.5, saves=True)
    first, second = pods_of(world, 0)
    if is_away:
        world.kill_operator()
    world.node.delete(Kind.POD, second)
    world.node.print(first, LOST_PEER)
    world.node.exit(first, 1)
    world.settle()
    world.restart_operator()
    world.settle()
    assert (world[0]["attempts"], world[0]["disruptions"], world[0]["attempt"]["restoreFrom"]) == (2, 1, "saved-1")
    assert world.pods_with_a_gpu == set(pods_of(world, 0)) and world.phases == ["Running"]


def test_a_stall_ends_them_all(world_of):
    world = world_of(nodes=2, maxTrials=1, failurePolicy={"progressTimeout": "1m"})
    world.settle(90)
    assert (world[0]["reason"], world.pods_with_a_gpu) == ("Stalled", set())


def test_a_tunings_own_gangs_take_turns_and_waste_no_room(world_of, monkeypatch):
    monkeypatch.setattr("tests.controller.node.Node.room", 4)
    world = world_of(nodes=3, maxTrials=4, parallelism=3)
    began = world.loop.wall_time()
    Training(world, steps=9).run()
    assert world.phases == ["Succeeded"] * 4 and world.loop.wall_time() - began < 4 * 110


def test_a_half_placed_gang_lets_go_says_why_and_comes_back(world_of, monkeypatch):
    monkeypatch.setattr("tests.controller.node.Node.room", 1)
    world = world_of(nodes=2, maxTrials=2, failurePolicy={"maxDisruptions": 0, "maxFailedTrials": 0})
    world.settle(20)
    assert world[0]["reason"] == "GangIncomplete" and "Only 1 of its 2 pods had a node after 30s" in world[0]["message"]
    held = 0
    for _ in range(200):
        world.settle(10)
        held += any(map(world.node.is_running, world.pods_with_a_gpu))
    assert held < 50 and world.status["reason"] in ("GangIncomplete", "NoGPU")
    world.node.room = 2
    Training(world, steps=1).run()
    assert world.phases == ["Succeeded"] * 2


def test_a_quota_that_lets_only_some_pods_in_holds_none_for_long(world_of):
    world = world_of(nodes=2, maxTrials=1, suspend=True)

    def refuse_the_second(verb, manifest):
        if verb == "create" and manifest["metadata"].get("labels", {}).get("rungwise.dev/node-rank") == "1":
            raise ApiError(403, "exceeded quota: pods")

    world.fault = refuse_the_second
    world.edit(suspend=None)
    world.settle()
    assert world.status["reason"] == "QuotaExceeded"
    world.settle(21)
    assert world[0]["releases"] == 1 and not world.store.get(Kind.POD, world.trials[0]["metadata"]["name"] + "-1")
    world.fault = lambda *_: None
    Training(world, steps=1).run()
    assert (world.phases, world[0]["disruptions"]) == (["Succeeded"], 0)


@pytest.mark.parametrize(
    ("spec", "args", "error"),
    [
        ({}, ["--nnodes=2"], "Set nodes: 2"),
        ({"nodes": 2}, ["--standalone"], "--standalone"),
        ({"nodes": 2, "podReuse": {}}, [], "cannot be combined"),
    ],
)
def test_what_would_hang_is_refused(world_of, spec, args, error):
    container = {"name": "main", "image": "train", "command": ["torchrun", *args, "train.py"]}
    world = world_of(template={"spec": {"containers": [container]}}, **spec)
    assert world.status["reason"] == "InvalidSpec" and error in world.status["message"]


def test_pods_on_the_hosts_network_can_still_look_up_their_peer(world_of):
    template = {"spec": {"hostNetwork": True, "containers": [{"name": "main", "image": "train"}]}}
    pods = world_of(nodes=2, template=template).store.list(Kind.POD)
    assert {pod["spec"]["dnsPolicy"] for pod in pods} == {"ClusterFirstWithHostNet"}


@pytest.mark.parametrize(
    ("before", "is_victim"),
    [
        ("Watchdog caught collective operation timeout", True),
        ("c10::DistBackendError: watchdog thread terminated: CUDA error: device-side assert triggered", False),
        ("free(): invalid pointer", False),
    ],
)
def test_an_abort_is_put_down_to_a_peer_only_if_the_log_says_so(before, is_victim):
    log = f"{before}\napi.py:869] failed (exitcode: -6) local_rank: 0 (pid: 9)\nSignal 6 (SIGABRT) received by PID 9"
    assert (crash(log).blame is Blame.LOST_PEER) == is_victim


def test_a_pods_own_connection_error_ranks_above_a_lost_peer(world_of):
    world = world_of(nodes=2, maxTrials=1)
    first, second = pods_of(world, 0)
    world.node.print(second, 'File "loader.py", line 9', "ConnectionResetError: [Errno 104] Connection reset by peer")
    world.node.print(first, LOST_PEER)
    world.node.exit(first, 1)
    world.settle(1.1)
    world.node.exit(second, 1)
    world.settle(20)
    assert world[0]["message"].startswith("Pod 1:") and "loader.py" in world[0]["logTail"]


def test_the_service_is_created_only_when_it_is_missing(world_of):
    creates = []
    world = world_of(nodes=2, maxTrials=3, parallelism=1, suspend=True)
    world.fault = lambda verb, manifest: creates.append(manifest["kind"]) if verb == "create" else None
    world.edit(suspend=None)
    world.settle()
    world.complete(0, 0.5)
    assert creates.count("Service") == 1
    world.store.put(world.store.list("Service")[0], deleted=True)
    world.complete(1, 0.5)
    assert creates.count("Service") == 2
