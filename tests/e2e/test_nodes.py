"""Two real nodes, whose GPUs a device plugin hands out by id."""

import pytest
import yaml

from tests.e2e.cases import in_order, script, wait_blocked, wait_succeeded
from tests.e2e.examples import example
from tests.e2e.harness import ROOT, run, tuning, wait

pytestmark = pytest.mark.exclusive
GPU = {"gpus": {"count": 1}}
NODE_LABEL = "rungwise.dev/development-node"


class Nodes:
    def __init__(self, cluster):
        self._cluster = cluster

    def command(self, *words):
        run(*self._cluster.node_command(*words))

    def get(self, number):
        return next(iter(self._cluster.api.list(None, "Node", {NODE_LABEL: str(number)})), None)

    def name(self, number):
        return self.get(number)["metadata"]["name"]

    def set_gpus(self, node, state, which="all"):
        self.command("--node", node, "gpu", which, state)

    def wait_for_gpus(self, node, count):
        wait(lambda: self.get(node)["status"]["allocatable"]["nvidia.com/gpu"] == str(count))


@pytest.fixture(scope="module")
def second_node(session_cluster):
    session_cluster.require_development()
    nodes = Nodes(session_cluster)
    had_two = nodes.get(2) is not None
    yield nodes
    nodes.command("second-node", *(["start"] if had_two else ["remove"]))


@pytest.fixture
def nodes(second_node):
    second_node.command("second-node", "start", "toolbox", "operator")
    yield second_node
    second_node.set_gpus(1, "healthy")
    second_node.wait_for_gpus(1, 4)


@pytest.fixture
def claim(ns):
    """From the default StorageClass, as the example asks for it."""
    return ns.apply(yaml.safe_load((ROOT / "examples/checkpoints-claim.yaml").read_text()))["metadata"]["name"]


@pytest.mark.parametrize("reuse", [None, {}], ids=["own-pod", "podReuse"])
def test_nodes_that_reject_pods_are_named_cost_nothing_and_are_steered_around(nodes, ns, reuse):
    for node in (1, 2):
        nodes.set_gpus(node, "failing")
    strict = {"maxFailedTrials": 0, "maxDisruptions": 0}
    options = {"maxTrials": 6, "parallelism": 2, "failurePolicy": strict, "podReuse": reuse, **GPU}
    ns.apply(tuning("sick", script("trial.report(loss=1)"), **options))
    message = wait_blocked(ns, "sick", "NodeRejected")["message"]
    assert "rejected the pod. UnexpectedAdmissionError" in message
    assert "fallen off the bus" in message
    ns.wait(lambda: ns.trials()[0]["status"]["rejection"]["times"] >= 3)
    assert len(ns.trials()) == 2

    nodes.set_gpus(2, "healthy")
    assert wait_succeeded(ns, "sick", 200)["trials"]["succeeded"] == 6
    for trial in ns.trials():
        status = trial["status"]
        assert (status["attempt"]["node"], status["disruptions"], status["retriesUsed"]) == (nodes.name(2), 0, 0)


RESUMING = """
    from pathlib import Path

    done = int(Path(trial.restore_from(), "step").read_text()) if trial.restore_from() else 0
    for step in range(done + 1, 5):
        saved = trial.save_checkpoint(step, lambda folder: Path(folder, "step").write_text(str(step)))
        trial.report(step=step, loss=1 / step, checkpoint=saved)
        if step == 2:
            time.sleep(600)
"""


def cut_the_power(nodes, ns):
    nodes.command("second-node", "stop")
    return "DeletionByTaintManager"


def drain(nodes, ns):
    ns.kubectl("drain", nodes.name(2), "--force", "--ignore-daemonsets", "--delete-emptydir-data")
    return "EvictionByEvictionAPI"


def preempt(nodes, ns):
    ns.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": ns.name}, "value": 9})
    pod = {"priorityClassName": ns.name, "nodeSelector": {NODE_LABEL: "2"}, "terminationGracePeriodSeconds": 0}
    main = {"resources": {"limits": {"nvidia.com/gpu": 4}}}
    template = tuning("unused", "import time; time.sleep(600)", main=main, pod=pod)["spec"]["template"]
    wait(lambda: ns.kubectl("run", "probe", "--image=none", "--dry-run=server", _with_class(ns), check=False).stdout)
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, **template})
    ns.delete("PriorityClass", ns.name)
    return "PreemptionByScheduler"


def _with_class(ns):
    return f'--overrides={{"spec": {{"priorityClassName": "{ns.name}"}}}}'


@pytest.mark.parametrize("disrupt", [drain, preempt, pytest.param(cut_the_power, marks=pytest.mark.slow)])
def test_a_disrupted_trial_finishes_on_the_other_node_from_its_checkpoint(nodes, ns, claim, disrupt):
    second = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": NODE_LABEL, "operator": "In", "values": ["2"]}]},
    }
    pod = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [second]}},
        "terminationGracePeriodSeconds": 2,
        # Kubernetes' own default is to wait five minutes for a silent node.
        "tolerations": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 1}],
    }
    ns.apply(tuning("moved", script(RESUMING), pod=pod, maxSteps=4, checkpoints={"claimName": claim}, **GPU))
    ns.wait(lambda: ns.trials()[0]["status"]["restorePoint"]["step"] == 2)
    cause = disrupt(nodes, ns)
    wait_succeeded(ns, "moved", 200)

    status = ns.trials()[0]["status"]
    runs = [(each["node"], each["reason"]) for each in status["runs"]]
    assert runs == [(nodes.name(2), "Disrupted"), (nodes.name(1), "Completed")]
    assert (status["attempt"]["restoreStep"], status["stepsUsed"], status["value"]) == (2, 4, 0.25)
    assert any(cause in event["message"] for event in ns.events() if event["reason"] == "TrialRetrying")
    if disrupt is cut_the_power:  # Its kubelet ends the old pod when it is back.
        nodes.command("second-node", "start", "toolbox")
        ns.wait(lambda: not ns.pods())


HOLDING = """
    import fcntl

    device = os.environ["NVIDIA_VISIBLE_DEVICES"]
    lock = open(f"/locks/{device}", "a")
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Fails if any live process holds the device.
    print(trial.name(), file=lock, flush=True)
    # A worker that holds the device too, and outlives its parent if it is let.
    subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 600"], pass_fds=[lock.fileno()], start_new_session=True)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        for step in (1, 3):
            trial.report(step=step, loss=trial.params()["x"])
    except trial.Stopped:
        time.sleep(600)
"""


@pytest.mark.parametrize(
    "reuse", [pytest.param(None, marks=pytest.mark.slow), {"trialsPerPod": 3}], ids=["own-pod", "podReuse"]
)
def test_no_two_live_processes_hold_one_device(nodes, ns, reuse):
    for node in (1, 2):
        nodes.set_gpus(node, "unhealthy")
        nodes.set_gpus(node, "healthy", which=node)
        nodes.wait_for_gpus(node, 1)
    locks = ns.claim("locks", mode=0o777)
    main = {"volumeMounts": [{"name": "locks", "mountPath": "/locks"}]}
    volume = {"name": "locks", "persistentVolumeClaim": {"claimName": locks.name}}
    pod = {"volumes": [volume], "terminationGracePeriodSeconds": 2}
    options = {"maxSteps": 3, "parallelism": 2, "podReuse": reuse, **in_order([n / 10 for n in range(8)]), **GPU}
    ns.apply(tuning("held", script(HOLDING), main=main, pod=pod, **options))
    counts = wait_succeeded(ns, "held")["trials"]

    assert counts["failed"] == 0
    assert counts["pruned"] >= 4
    holders = {file.name: file.read_text().split() for file in locks.folder.iterdir()}
    assert holders.keys() == {f"GPU-{nodes.name(node)}-{node}" for node in (1, 2)}
    assert sum(map(len, holders.values())) == 8


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_ddp_across_both_nodes_is_tuned_through_the_loss_of_a_pod_and_a_kill_of_the_operator(nodes, ns, claim):
    nodes.command("second-node", "start", "trainer")
    rates = [{"lr": rate, "width": 128} for rate in (0.003, 0.0001)]
    manifest = example("ddp", constants={"epochs": 81}, maxSteps=81, maxTrials=2, initialPoints=rates)
    selector = {"matchLabels": {"rungwise.dev/tuning": "ddp"}}
    apart = [{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]
    manifest["spec"]["template"]["spec"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
    }
    ns.apply(manifest)
    ns.wait(lambda: ns.trials()[0]["status"]["step"] >= 3, 300)
    assert {pod["spec"]["nodeName"] for pod in ns.pods()} == {nodes.name(1), nodes.name(2)}
    ns.delete("Pod", ns.trials()[0]["status"]["attempt"]["pod"] + "-1")
    ns.wait(lambda: ns.trials()[0]["status"]["attempts"] == 2, 120)
    ns.cluster.kill_operator()
    status = wait_succeeded(ns, "ddp", 600)
    winner, loser = (trial["status"] for trial in ns.trials())
    assert (winner["step"], winner["disruptions"], winner["attempt"]["restoreStep"] >= 3) == (81, 1, True)
    assert "ranks=2" in winner["logTail"] and status["best"]["value"] > 0.8
    assert (loser["reason"], winner["attempt"]["gpus"], status["warnings"]) == ("BelowCutoff", 2, [])
    ns.wait(lambda: not ns.pods())
