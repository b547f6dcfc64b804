"""Every way for a trial to die leaves its cause."""

import pytest

from tests.e2e.cases import by_case, cases, outcomes, phases, script, wait_blocked, wait_succeeded
from tests.e2e.harness import TOOLBOX, condition, tuning, wait
from tests.e2e.held import HOLD, held_pods

LENIENT = {"maxFailedTrials": 100}


def test_each_failure_has_its_reason_and_evidence(ns):
    body = """
        if case == "error" or (case == "flaky" and attempt == 1):
            print("about to fail")
            sys.exit(3)
        if case == "memory":
            hoard = [bytearray(b"x" * 2**25) for _ in range(100)]
        if case == "gpu-memory":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        trial.report({"lss" if case == "misspelt" else "loss": 0.5})
    """
    names = ["error", "flaky", "memory", "gpu-memory", "misspelt", "fine"]
    ns.apply(cases("deaths", body, names, failurePolicy=LENIENT | {"retries": 1}))
    wait_succeeded(ns, "deaths")

    trials = by_case(ns, "deaths")
    assert outcomes(trials) == {
        "error": ("Failed", "Error"),
        "flaky": ("Succeeded", "Completed"),
        "memory": ("Failed", "OutOfMemory"),
        "gpu-memory": ("Failed", "GPUOutOfMemory"),
        "misspelt": ("Failed", "NoObjective"),
        "fine": ("Succeeded", "Completed"),
    }
    assert [trials[name]["attempts"] for name in names] == [2, 2, 1, 1, 1, 1]
    assert (trials["error"]["exitCode"], trials["error"]["logTail"]) == (3, "about to fail\n")
    assert 'limit of 256Mi, with {"case":"memory"}' in trials["memory"]["message"]
    assert "these did: lss" in trials["misspelt"]["message"]
    ns.wait(lambda: [pod["status"]["phase"] in ("Failed", "Succeeded") for pod in ns.pods()] == [True] * 3)
    assert {pod["metadata"]["name"] for pod in ns.pods()} < {trials[name]["attempt"]["pod"] for name in names}


def test_a_hung_trial_is_retried_then_failed_with_its_stacks(ns):
    body = """
        def stuck_in_the_loader():
            time.sleep(600)

        if case == "hangs":
            trial.report(step=1, loss=1)
        stuck_in_the_loader()
    """
    policy = LENIENT | {"progressTimeout": "8s", "retries": 1}
    ns.apply(cases("hung", body, ["hangs", "never-reports"], failurePolicy=policy))
    ns.wait_finished("hung")
    for status in by_case(ns, "hung").values():
        assert (status["phase"], status["reason"], status["attempts"]) == ("Failed", "Stalled", 2)
        assert "stuck_in_the_loader" in status["logTail"]
    ns.wait(lambda: not ns.pods())


def test_a_timeout_is_learned_from_healthy_trials_and_no_memory_limit_is_advice(ns):
    body = """
        trial.report(step=1, loss=1)
        time.sleep(600 if (index, attempt) == (1, 1) else 0)
        trial.report(step=2, loss=1)
    """
    no_limit = {"resources": None}
    ns.apply(tuning("learns", script(body), maxTrials=2, main=no_limit, failurePolicy={"minProgressTimeout": "5s"}))
    status = wait_succeeded(ns, "learns", timeout=200)
    slow = ns.trials("learns")[1]["status"]
    assert ([run["reason"] for run in slow["runs"]], slow["allowedSilence"] >= 50) == (["Stalled", "Completed"], True)
    assert status["progressTimeout"]
    assert "no memory limit" in status["advice"][0]


def test_failures_before_training_carry_their_log(ns):
    init = {"name": "fetch", "image": TOOLBOX, "command": ["sh", "-c", "echo no such dataset; exit 4"]}
    ns.apply(tuning("init", "", pod={"initContainers": [init]}))
    ns.apply(tuning("command", "", main={"command": ["pyhton"]}))
    ns.apply(
        tuning(
            "slow-start",
            "",
            main={"image": "localhost/absent", "imagePullPolicy": "Never"},
            failurePolicy={"startTimeout": "5s"},
        )
    )
    ns.apply(tuning("too-long", HOLD + "hold()", failurePolicy={"trialTimeout": "3s", "retries": 3}))
    found = {}
    for name in ("init", "command", "slow-start", "too-long"):
        assert condition(ns.wait_finished(name), "Failed")["reason"] == "NoResult"
        found[name] = ns.trials(name)[0]["status"]
    assert [status["reason"] for status in found.values()] == ["StartFailed"] * 3 + ["TimedOut"]
    assert (found["init"]["exitCode"], found["init"]["logTail"]) == (4, "no such dataset\n")
    assert "pyhton" in found["command"]["message"]
    assert "within 5s" in found["slow-start"]["message"]
    assert found["too-long"]["attempts"] == 1


def test_a_broken_script_fails_the_tuning_early_and_a_fix_starts_it_again(ns):
    broken = tuning("broken", "import torhc", maxTrials=8)
    ns.apply(broken)
    status = ns.wait_finished("broken")["status"]
    assert (status["phase"], status["reason"], status["trials"]["failed"]) == ("Failed", "TooManyFailures", 5)
    assert "No module named 'torhc'" in status["message"]

    ns.apply(tuning("broken", script("trial.report(loss=1)"), maxTrials=8, parallelism=3))
    wait_succeeded(ns, "broken")
    assert phases(ns, "broken") == ["Failed"] * 5 + ["Succeeded"] * 8
    assert len({trial["status"]["revision"] for trial in ns.trials("broken")}) == 2


def test_repairing_a_misspelt_metric_starts_the_search_afresh(ns):
    source = script("trial.report(val_loss=1)")
    ns.apply(tuning("typo", source))
    assert "Did you mean 'val_loss'?" in ns.wait_finished("typo")["status"]["message"]
    ns.apply(tuning("typo", source, objective={"metric": "val_loss", "mode": "min"}))
    assert wait_succeeded(ns, "typo")["specLocked"]
    assert phases(ns, "typo") == ["Failed", "Succeeded"]


def test_eviction_and_deletion_rerun_the_trial_up_to_a_cap(ns):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Exit 0 must not pass for success.
        trial.report(step=1, loss=attempt)
        print("holding")
        time.sleep(600)
    """
    ns.apply(tuning("spot", script(body), maxSteps=9, failurePolicy={"maxDisruptions": 2}))
    for attempt in (1, 2, 3):
        ns.wait(lambda attempt=attempt: ns.trials("spot")[0]["status"]["value"] == attempt)
        name = held_pods(ns, "spot", 1)[0]["metadata"]["name"]
        if attempt == 2:
            ns.delete("Pod", name)
        else:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            ns.api.request("POST", ns.api.path("Pod", ns.name, f"{name}/eviction"), eviction)
    ns.wait_finished("spot")

    (trial,) = ns.trials("spot")
    status = trial["status"]
    assert (status["phase"], status["reason"], status["attempts"], status["retriesUsed"]) == (
        "Failed",
        "Disrupted",
        3,
        0,
    )
    assert "EvictionByEvictionAPI" in status["message"]
    assert [rung["value"] for rung in status["rungs"]] == [1]


@pytest.mark.parametrize("source", ["eviction", "kill"])
def test_a_trial_that_closes_because_it_was_asked_to_end_runs_again(ns, source):
    body = """
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
        trial.report(step=1, loss=attempt)
        print("holding", os.getpid())
        while attempt == 1 and not asked:
            time.sleep(0.05)
        trial.finish(loss=attempt)
    """
    ns.apply(tuning("spot", script(body)))
    (pod,) = held_pods(ns, "spot", 1)
    name = pod["metadata"]["name"]
    if source == "kill":
        ns.exec(pod, "sh", "-c", f"kill {ns.logs(name).split()[-1]}")
    else:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        ns.api.request("POST", ns.api.path("Pod", ns.name, f"{name}/eviction"), eviction)
    status = ns.wait_finished("spot")["status"]
    assert (status["best"]["value"], status["best"]["provisional"], status["warnings"]) == (2, False, [])


@pytest.fixture
def lost_node(ns):
    """A node with no kubelet behind it. The taint keeps other tests' pods away."""
    taint = {"key": "rungwise.dev/test", "effect": "NoSchedule"}
    ns.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": ns.name}, "spec": {"taints": [taint]}})
    yield ns.name
    ns.delete("Tuning")
    ns.delete("Node", ns.name)
    ns.delete("Pod", gracePeriodSeconds=0)


def test_a_trial_on_a_lost_node_runs_again_while_its_old_pod_hangs_in_terminating(ns, lost_node):
    ns.apply(tuning("lost", "", pod={"nodeName": lost_node, "terminationGracePeriodSeconds": 1}))
    old = ns.wait(lambda: ns.pods()[0])["metadata"]["name"]
    ns.patch("Node", lost_node, {"spec": {"taints": [{"key": "rungwise.dev/test", "effect": "NoExecute"}]}})
    wait(lambda: ns.trials("lost")[0]["status"]["attempts"] >= 2, explain=ns.describe)
    assert "deletionTimestamp" in ns.get("Pod", old)["metadata"]
    assert ns.trials("lost")[0]["status"]["disruptions"] >= 1


@pytest.mark.slow
def test_under_replacement_policy_gone_a_pod_that_hangs_in_terminating_is_named_and_waited_for(ns, lost_node):
    stuck = {"nodeName": lost_node, "terminationGracePeriodSeconds": 1}
    ns.apply(tuning("stuck", "", pod=stuck, maxTrials=2, replacementPolicy="Gone"))
    old = ns.wait(lambda: ns.pods()[0])["metadata"]["name"]
    ns.patch("TuningTrial", ns.trials()[0]["metadata"]["name"], {"spec": {"stop": True}})
    assert old in wait_blocked(ns, "stuck", "PodTerminating")["message"]
    assert phases(ns, "stuck") == ["Cancelled"]

    ns.delete("Pod", old, gracePeriodSeconds=0)
    ns.wait(lambda: ns.trials()[1] and ns.tuning("stuck")["status"]["reason"] != "PodTerminating")


def test_a_gated_pod_that_a_queue_deletes_is_made_again(ns):
    """Kueue holds pods with a scheduling gate, and preempts by deleting them."""
    ns.apply(tuning("queued", script("trial.report(loss=1)"), pod={"schedulingGates": [{"name": "example.com/queue"}]}))
    assert "example.com/queue" in wait_blocked(ns, "queued", "SchedulingGated")["message"]
    ns.delete("Pod", ns.pods()[0]["metadata"]["name"])
    second = ns.wait(lambda: next(filter(lambda pod: pod["metadata"]["name"].endswith("-2"), ns.pods()), None))
    ns.patch("Pod", second["metadata"]["name"], {"spec": {"schedulingGates": None}})
    assert wait_succeeded(ns, "queued")["trials"]["failed"] == 0
