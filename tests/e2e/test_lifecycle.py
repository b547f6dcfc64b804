"""What users do to a Tuning while it runs, and after."""

import shlex

from tests import pages
from tests.e2e.cases import in_order, phases, script, wait_succeeded
from tests.e2e.harness import condition, tuning
from tests.e2e.held import HELD_SCRIPT, held_pods, release

QUICK = script("trial.report(loss=trial.params()['x'])")


def edit(ns, name, **spec):
    ns.patch("Tuning", name, {"spec": spec})


def test_suspend_frees_pods_and_a_handler_gets_its_grace_period_to_save(ns):
    body = """
        def save_and_leave(*_):
            time.sleep(1)
            trial.report(step=1, checkpoint="s3://bucket/1")

        signal.signal(signal.SIGTERM, save_and_leave)
        if trial.restore_from():
            print("restored", trial.restore_from())
            trial.report(step=2, loss=0.25)
        else:
            trial.report(step=1, loss=0.5)
            print("holding")
            time.sleep(600)
    """
    ns.apply(tuning("nap", script(body)))
    held_pods(ns, "nap", 1)
    edit(ns, "nap", suspend=True)
    ns.wait(lambda: condition(ns.tuning("nap"), "Suspended")["status"] == "True" and not ns.pods())
    assert phases(ns, "nap") == ["Paused"]

    edit(ns, "nap", suspend=False)
    wait_succeeded(ns, "nap")
    status = ns.trials("nap")[0]["status"]
    assert (status["curve"], status["logTail"], status["disruptions"]) == (
        "1:0.5 2:0.25",
        "restored s3://bucket/1\n",
        0,
    )


def test_stop_retry_parallelism_and_deleting_a_trial(ns):
    ns.apply(tuning("hands-on", HELD_SCRIPT, maxTrials=3))
    held_pods(ns, "hands-on", 1)
    edit(ns, "hands-on", parallelism=3)
    held_pods(ns, "hands-on", 3)
    stopped, deleted, _ = (trial["metadata"]["name"] for trial in ns.trials())
    ns.patch("TuningTrial", stopped, {"spec": {"stop": True}})
    ns.delete("TuningTrial", deleted)
    release(ns, *held_pods(ns, "hands-on", 1))
    wait_succeeded(ns, "hands-on")
    assert [(trial["spec"]["index"], trial["status"]["reason"]) for trial in ns.trials()] == [
        (0, "Stopped"),
        (2, "Completed"),
    ]

    ns.patch("TuningTrial", stopped, {"spec": {"stop": None, "retry": 1}})
    release(ns, *held_pods(ns, "hands-on", 1))
    ns.wait(lambda: ns.tuning("hands-on")["status"]["trials"]["succeeded"] == 2)
    assert ns.trials()[0]["status"]["attempts"] == 2


def test_applying_again_changes_nothing_and_raising_max_trials_carries_on(ns):
    name = "a." + "very-long-" * 25 + "x"
    manifest = tuning(name, QUICK)
    ns.apply(manifest)
    before = wait_succeeded(ns, name)
    assert ns.apply(manifest)["status"] == before
    first = ns.trials()[0]

    edit(ns, name, maxTrials=2)
    assert wait_succeeded(ns, name)["trials"]["succeeded"] == 2
    assert ns.trials()[0] == first


def test_deleting_a_tuning_removes_everything_and_its_name_can_be_used_again(ns):
    ns.apply(tuning("again", HELD_SCRIPT, maxTrials=2, parallelism=2))
    old = {pod["metadata"]["name"] for pod in held_pods(ns, "again", 2)}
    ns.delete("Tuning", "again")
    ns.apply(tuning("again", QUICK))
    assert wait_succeeded(ns, "again")["trials"] == dict.fromkeys(
        ["pending", "running", "paused", "pruned", "failed", "cancelled"], 0
    ) | {"succeeded": 1}
    ns.wait(lambda: len(ns.trials()) == 1 and not old & {pod["metadata"]["name"] for pod in ns.pods()})


def test_the_commands_on_the_failures_page_work(ns):
    ns.apply(tuning("manual", HELD_SCRIPT))
    trial = ns.wait(lambda: ns.trials()[0])["metadata"]["name"]
    for line in "".join(pages.blocks("failures", "sh")).splitlines():
        ns.kubectl(*shlex.split(line.replace("tt NAME", f"tt {trial}").replace("NAME", "manual"), comments=True)[1:])
    ns.wait(lambda: ns.trials()[0]["status"]["reason"] == "Stopped")


def test_meeting_the_target_ends_the_tuning(ns):
    body = """
        for step in range(1, 6000 if index == 0 else 10):
            trial.report(step=step, loss=trial.params()["x"])
            time.sleep(0.1)
        print("saved the model")
    """
    objective = {"metric": "loss", "mode": "min", "target": 0.2}
    ns.apply(tuning("goal", script(body), objective=objective, parallelism=2, **in_order([0.9, 0.1, 0.5, 0.6])))
    status = wait_succeeded(ns, "goal")
    assert (status["reason"], status["best"]["value"]) == ("TargetReached", 0.1)
    assert phases(ns, "goal") == ["Cancelled", "Succeeded"]
    assert (ns.trials()[1]["status"]["logTail"], status["warnings"]) == ("saved the model\n", [])


def test_a_tuning_times_out_carries_on_outlives_its_trials_and_expires(ns):
    ns.apply(tuning("brief", HELD_SCRIPT, maxTrials=5))
    held_pods(ns, "brief", 1)
    edit(ns, "brief", timeout="8s")
    status = wait_succeeded(ns, "brief")
    assert (status["reason"], status["best"]["provisional"]) == ("TimedOut", True)
    assert phases(ns, "brief") == ["Cancelled"]

    edit(ns, "brief", timeout="1h", maxTrials=1)
    ns.wait(lambda: ns.trials()[0]["status"]["attempts"] == 2)
    release(ns, *held_pods(ns, "brief", 1))
    status = wait_succeeded(ns, "brief")
    assert phases(ns, "brief") == ["Succeeded"]

    ns.delete("TuningTrial")
    kept = ns.wait(lambda: (now := ns.tuning("brief")["status"])["best"]["trialDeleted"] and now)
    assert kept == status | {"best": status["best"] | {"trialDeleted": True}}

    edit(ns, "brief", ttlAfterFinished="2s")
    ns.wait(lambda: not ns.get("Tuning", "brief") and not ns.trials() and not ns.pods())


def test_replacement_policy_gone_waits_for_the_old_pod(ns):
    body = """
        def linger(*_):
            time.sleep(3)
            sys.exit(0)

        signal.signal(signal.SIGTERM, linger)
        print("holding")
        time.sleep(600)
    """
    ns.apply(tuning("gone", script(body), maxTrials=2, replacementPolicy="Gone"))
    held_pods(ns, "gone", 1)
    ns.patch("TuningTrial", ns.trials()[0]["metadata"]["name"], {"spec": {"stop": True}})
    successor = ns.wait(lambda: ns.trials()[1])
    others = [pod for pod in ns.pods() if not pod["metadata"]["name"].startswith(successor["metadata"]["name"])]
    assert all(pod["status"]["phase"] != "Running" for pod in others)
