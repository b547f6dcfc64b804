"""The operator, and the API server, may go away at any time."""

import re

import pytest

from tests.e2e.cases import phases, script, wait_succeeded
from tests.e2e.chaos import Chaos
from tests.e2e.harness import SYSTEM, run, tuning, wait
from tests.e2e.held import HELD_SCRIPT, HOLD, held_pods, release

pytestmark = pytest.mark.exclusive


def test_nothing_is_lost_or_counted_twice_while_the_operator_is_away(ns, cluster):
    printer = HOLD + "print('loss=3'); print('loss=2'); hold(); print('loss=1')"
    ns.apply(tuning("printer", printer, metrics={"source": "stdout"}))
    ns.apply(tuning("patient", HELD_SCRIPT))
    ns.apply(tuning("hasty", HELD_SCRIPT, env={"RUNGWISE_WAIT_SECONDS": 1, "RUNGWISE_EXIT_WAIT_SECONDS": 1}))
    ns.apply(tuning("reused", HELD_SCRIPT, podReuse={}))
    ns.apply(tuning("robbed", script("time.sleep(600 * (attempt == 1)); trial.report(loss=1)")))
    pods = {name: held_pods(ns, name, 1)[0] for name in ("printer", "patient", "hasty", "reused")}
    ns.wait(lambda: ns.trials("printer")[0]["status"]["step"] == 2)
    ns.wait(lambda: ns.trials("robbed")[0]["status"]["phase"] == "Running")

    with cluster.operator_down():
        for pod in pods.values():
            release(ns, pod)
        ns.delete("Pod", ns.pods("robbed")[0]["metadata"]["name"])
        ns.wait(lambda: ns.pods("hasty")[0]["status"]["phase"] == "Succeeded" and not ns.pods("robbed"))

    found = {}
    for name in (*pods, "robbed"):
        wait_succeeded(ns, name)
        (trial,) = ns.trials(name)
        found[name] = trial["status"]["curve"], trial["status"]["attempts"]
    assert found == dict.fromkeys(pods, ("1:0.5 2:0.25", 1)) | {"printer": ("1:3 2:2 3:1", 1), "robbed": ("1:1", 2)}


def test_an_outage_of_the_api_server_longer_than_the_lease_kills_no_trial(ns, cluster):
    body = """
        for step in range(1, 100000):
            trial.report(step=step, loss=1 / step)
            print("holding", step)
            if os.path.exists("/dev/shm/go"):
                break
            time.sleep(0.2)
    """
    ns.apply(tuning("outage", script(body), failurePolicy={"progressTimeout": "10s"}))
    (pod,) = held_pods(ns, "outage", 1)
    before = cluster.leader()
    probe = cluster.node_command("net", "curl", "-s", f"http://{before['status']['podIP']}:9090/metrics")

    with cluster.api_server_down():
        wait(lambda: "rungwise_leader 0.0" in run(*probe).stdout)

    after = cluster.leader()
    assert (
        after["status"]["containerStatuses"][0]["restartCount"]
        == before["status"]["containerStatuses"][0]["restartCount"]
    )
    release(ns, pod)
    wait_succeeded(ns, "outage")
    status = ns.trials("outage")[0]["status"]
    assert (status["attempts"], status["step"]) == (1, int(status["logTail"].split("holding")[-1].split()[0]))


@pytest.mark.slow
def test_throttling_by_the_api_server_only_delays_a_run(ns, cluster):
    def flow_control(kind, **spec):
        return {
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": ns.name},
            "spec": spec,
        }

    no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    operator = {"kind": "ServiceAccount", "serviceAccount": {"namespace": SYSTEM, "name": "rungwise"}}
    trials = {
        "verbs": ["*"],
        "apiGroups": ["rungwise.dev"],
        "resources": ["tuningtrials/status"],
        "namespaces": [ns.name],
    }
    rules = [{"subjects": [operator], "resourceRules": [trials]}]
    gated = {"schedulingGates": [{"name": "example.com/never"}]}
    ns.apply(tuning("throttled", "", maxTrials=8, parallelism=8, pod=gated))
    ns.wait(lambda: len(ns.pods()) == 8)

    def refusals():
        return cluster.operator_metrics().value("rungwise_api_requests_total", code="429") or 0

    def suspend_and_resume():
        """Each change makes all eight Trials be written at once."""
        for suspend, phase in ((True, "Paused"), (False, "Pending")):
            ns.patch("Tuning", "throttled", {"spec": {"suspend": suspend}})
            ns.wait(lambda phase=phase: phases(ns, "throttled") == [phase] * 8)
        return refusals() > before

    before = refusals()
    try:
        ns.apply(flow_control("PriorityLevelConfiguration", type="Limited", limited=no_seats))
        ns.apply(
            flow_control(
                "FlowSchema", priorityLevelConfiguration={"name": ns.name}, matchingPrecedence=100, rules=rules
            )
        )
        ns.wait(suspend_and_resume)
    finally:
        ns.delete("FlowSchema", ns.name)
        ns.delete("PriorityLevelConfiguration", ns.name)
    assert {trial["status"]["disruptions"] for trial in ns.trials()} == {0}


@pytest.mark.slow
def test_a_watch_that_goes_silent_is_noticed_and_replaced(ns, cluster):
    def on_node(*command, **options):
        return run(*cluster.node_command("exec", *command), **options).stdout

    address = cluster.leader()["status"]["podIP"]

    def quiet_ports():
        """On a watch the operator only listens; aiohttp uses the other connections within 15 s, or closes them."""
        listing = on_node("ss", "-Htin", "state", "established", f"sport = :6443 and dst {address}")
        found = re.findall(rf"{re.escape(address)}\]?:(\d+)\s.*?lastrcv:(\d+)", listing, re.DOTALL)
        ports = [port for port, milliseconds in found if int(milliseconds) > 16_000]
        return len(ports) == 3 and ", ".join(ports)

    rule = f"ip daddr {address} tcp dport {{ {wait(quiet_ports)} }} drop"
    chain = f"chain out {{ type filter hook output priority 0; {rule}; }}"
    on_node("nft", "-f", "-", input=f"table ip silence {{\n{chain}\n}}\n")
    try:
        ns.apply(tuning("unheard", script("trial.report(loss=1)")))
        wait_succeeded(ns, "unheard")
    finally:
        on_node("nft", "delete", "table", "ip", "silence")


@pytest.mark.slow
def test_liveness_fails_when_the_operator_cannot_watch(cluster):
    health = cluster.node_command("net", "curl", "-s", f"http://{cluster.leader()['status']['podIP']}:9090/healthz")
    assert run(*health).stdout == "ok"
    cluster.release_changed = True
    cluster.api.patch(None, "ClusterRole", f"rungwise:{SYSTEM}:tunings", {"rules": []})
    wait(lambda: "cannot list" in run(*health, check=False).stdout, timeout=260)


@pytest.mark.slow
def test_a_short_chaos_run(ns):
    assert Chaos(ns, seed=1, trials=24, operator_kills=3, api_restarts=1, pod_deletions=5).run() == []


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("size", [{"nodes": 2}, {"gpus": {"trialsPerGpu": 2}}], ids=["gang", "shared"])
@pytest.mark.slow
def test_a_short_chaos_run_of_another_size(ns, size):
    assert Chaos(ns, seed=2, trials=24, operator_kills=3, api_restarts=1, pod_deletions=5, size=size).run() == []
