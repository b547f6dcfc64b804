"""podReuse on the cluster. That no process, memory or state leaks is tested on the supervisor itself."""

import json
from collections import Counter

from tests.e2e.cases import by_case, cases, outcomes, script, wait_succeeded
from tests.e2e.harness import run, tuning
from tests.e2e.test_checkpoints import SAVING


def test_trials_share_a_pod_but_keep_their_own_outcomes(ns):
    body = """
        import wave
        print(json.dumps([sys.argv[1:], os.environ["CASE"], hasattr(wave, "left_behind")]))
        wave.left_behind = True
        if case == "error":
            sys.exit(3)
        if case == "memory":
            hoard = [bytearray(b"x" * 2**25) for _ in range(100)]
        try:
            trial.report(step=1, loss=9 if case == "loses" else 1)
        except trial.Stopped:
            time.sleep(600)
        trial.report(step=9, loss=1)
    """
    names = ["first", "error", "loses", "fourth", "memory", "sixth", "seventh"]
    options = {
        "args": ["--case=$(params.case)"],
        "env": {"CASE": "$(params.case)"},
        "initialPoints": [{"case": name} for name in names],
        "podReuse": {"trialsPerPod": 4, "preload": ["wave"]},
    }
    ns.apply(cases("shared", body, names, parallelism=1, maxSteps=9, **options))
    wait_succeeded(ns, "shared")

    trials = by_case(ns, "shared")
    assert outcomes(trials) == dict.fromkeys(names, ("Succeeded", "Completed")) | {
        "error": ("Failed", "Error"),
        "loses": ("Pruned", "BelowCutoff"),
        "memory": ("Failed", "OutOfMemory"),
    }
    for name, status in trials.items():
        assert json.loads(status["logTail"].splitlines()[0]) == [[f"--case={name}"], name, False]
    assert trials["error"]["exitCode"] == 3
    # Replaced after trialsPerPod, and again after the OOM kill.
    assert list(Counter(trials[name]["attempt"]["pod"] for name in names).values()) == [4, 1, 2]
    ns.wait(lambda: not ns.pods())


def test_a_trial_that_hangs_leaves_its_pod_to_the_next(ns):
    # Apart from the test above: on a busy machine, filling the memory can take longer than this timeout.
    body = """
        if case == "hangs":
            time.sleep(600)
        trial.report(loss=1)
    """
    names, policy = ["hangs", "next"], {"progressTimeout": "8s"}
    points = [{"case": name} for name in names]
    ns.apply(cases("hung", body, names, parallelism=1, podReuse={}, initialPoints=points, failurePolicy=policy))
    wait_succeeded(ns, "hung")

    trials = by_case(ns, "hung")
    assert outcomes(trials) == {"hangs": ("Failed", "Stalled"), "next": ("Succeeded", "Completed")}
    assert trials["hangs"]["attempt"]["pod"] == trials["next"]["attempt"]["pod"]


def test_pbt_runs_in_reused_pods_with_a_population_above_parallelism(ns):
    scheduler = {"algorithm": "pbt", "population": 4}
    options = {"checkpoints": {"claimName": ns.claim().name}, "podReuse": {}}
    ns.apply(tuning("pbt", script(SAVING), scheduler=scheduler, maxSteps=3, maxTrials=8, **options))
    status = wait_succeeded(ns, "pbt")

    trials = ns.trials("pbt")
    assert (status["trials"]["succeeded"], status["trials"]["pruned"], status["stepsUsed"]) == (4, 2, 4 * 3)
    assert [trial["spec"]["parent"]["step"] for trial in trials[4:]] == [1, 2]
    assert len({trial["status"]["attempt"]["pod"] for trial in trials}) == 1


def test_a_preload_that_cannot_be_imported_is_named(ns):
    ns.apply(tuning("preload", "", podReuse={"preload": ["torhc"]}))
    assert "torhc" in ns.wait_finished("preload")["status"]["message"]
    assert ns.trials()[0]["status"]["reason"] == "StartFailed"


def test_a_pod_that_never_starts_is_not_given_another_attempt(ns):
    absent = {"image": "localhost/absent", "imagePullPolicy": "Never"}
    policy = {"startTimeout": "3s", "retries": 1}
    ns.apply(tuning("unstarted", "", main=absent, podReuse={}, maxTrials=2, failurePolicy=policy))
    ns.wait_finished("unstarted")

    for trial in ns.trials():
        status = trial["status"]
        assert (status["reason"], status["attempt"]["pod"]) == ("StartFailed", f"{trial['metadata']['name']}-2")
    ns.wait(lambda: not ns.pods())


def test_a_trial_whose_whole_container_is_killed_has_its_own_log_and_reason(ns):
    """As cgroup v2 does when any process in it runs out of memory."""
    body = """
        print("I am", case)
        trial.report(step=1, loss=1)
        time.sleep(600 if case == "killed" else 0)
    """
    names = ["before", "killed", "after"]
    points = [{"case": name} for name in names]
    ns.apply(cases("whole", body, names, parallelism=1, initialPoints=points, podReuse={}))
    pod = ns.wait(lambda: (status := by_case(ns, "whole")["killed"])["step"] and status["attempt"]["pod"])
    container = ns.wait(lambda: ns.get("Pod", pod)["status"]["containerStatuses"][0]["containerID"])
    run(*ns.cluster.node_command("kill-container", container.split("://")[1]))
    wait_succeeded(ns, "whole")

    trials = by_case(ns, "whole")
    assert trials["before"]["attempt"]["pod"] == pod
    assert [trials[name]["reason"] for name in names] == ["Completed", "OutOfMemory", "Completed"]
    assert [trials[name]["logTail"] for name in names] == [f"I am {name}\n" for name in names]
