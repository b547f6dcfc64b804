"""The main job: trials in pods, pruning by deletion, and a winner."""

import json
from itertools import accumulate

import pytest

from tests.e2e.cases import in_order, phases, script, wait_succeeded
from tests.e2e.harness import TOOLBOX, run, tuning
from tests.e2e.held import HELD_SCRIPT, held_pods, release


def test_asha_prunes_losers_and_names_the_winner(ns, cluster):
    body = """
        for step in range(1, 10):
            print("training step", step)
            trial.report(step=step, loss=trial.params()["x"] + 1 / step)
        print("after the loop")
    """
    ns.apply(tuning("asha", script(body), maxSteps=9, **in_order([0.5, 0.9, 0.25, 0.75])))
    ns.kubectl("wait", "--for=condition=Complete", "tuning/asha", "--timeout=120s")

    status, trials = ns.tuning("asha")["status"], ns.trials("asha")
    assert phases(ns, "asha") == ["Succeeded", "Pruned", "Succeeded", "Pruned"]
    winner, loser = trials[2], trials[1]["status"]
    assert status["best"] == {
        "trial": winner["metadata"]["name"],
        "value": 0.25 + 1 / 9,
        "step": 9,
        "params": {"x": 0.25},
        "provisional": False,
    }
    assert "after the loop" in winner["status"]["logTail"]
    assert winner["status"]["exitCode"] == 0
    assert loser["message"] == "Pruned at step 1: loss 1.9 ranks 2 of 2; only the best continues (cut-off 1.5)."
    assert "training step 1" in loser["logTail"]
    assert (status["stepsUsed"], status["stepsSaved"]) == (20, 16)
    assert [(rung["step"], rung["trials"], rung["passed"]) for rung in status["rungs"]] == [(1, 4, 2), (3, 2, 2)]
    assert ns.kubectl("get", "tunings", "--no-headers").stdout.split()[:6] == ["asha", "Succeeded", "0", "2", "2", "0"]
    assert '{"x":0.25}' in ns.kubectl("get", "trials", "-o", "wide").stdout
    assert cluster.tuning_metrics().value("rungwise_prunes_total", namespace=ns.name) == 2
    told = [event["reason"] for event in ns.events() if event["involvedObject"]["kind"] == "Tuning"]
    assert {"TrialPruned", "NewBest"} <= set(told)
    assert len(told) < 12
    ns.wait(lambda: not ns.pods())


def test_a_pruned_pod_takes_its_whole_process_tree_with_it(ns, cluster):
    body = """
        import urllib.request
        if index == 1:
            marker = ["sh", "-c", "sleep 600; echo " + trial.name()]
            subprocess.Popen(marker)
            subprocess.Popen(["sh", "-c", 'setsid "$@" &', "-", *marker])
            print("holding")
            while not os.path.exists("/dev/shm/go"):
                time.sleep(0.1)
        token = open(os.environ["RUNGWISE_TOKEN_FILE"]).read()
        body = json.dumps({"step": 1, "metrics": {"loss": index}}).encode()
        request = urllib.request.Request(os.environ["RUNGWISE_REPORT_URL"], body, {"Authorization": "Bearer " + token})
        urllib.request.urlopen(request)
        time.sleep(600 * index)  # Deaf to the verdict, and with no signal handler.
    """
    ns.apply(tuning("tree", script(body), maxSteps=9, maxTrials=2, pod={"terminationGracePeriodSeconds": 600}))
    (pod,) = held_pods(ns, "tree", 1)
    name = pod["metadata"]["labels"]["rungwise.dev/trial"]

    def processes():
        listing = run(*cluster.node_command("exec", "sh", "-c", "cat /proc/[0-9]*/cmdline; true"), errors="replace")
        return listing.stdout.count(f"echo {name}")

    ns.wait(lambda: processes() == 2)
    release(ns, pod)
    ns.wait(lambda: not ns.pods() and processes() == 0)
    assert phases(ns, "tree") == ["Succeeded", "Pruned"]


def test_parameters_arrive_as_documented(ns):
    body = """
        names = "MOMENTUM", "LABEL", "RUNGWISE_PARAMS", "RUNGWISE_DECISION_STEPS"
        seen, shm = {name: os.environ.get(name) for name in names}, os.statvfs("/dev/shm")
        seen |= {"argv": sys.argv[2:], "file": open(sys.argv[1]).read(), "shm": shm.f_blocks * shm.f_frsize}
        print(json.dumps(seen))
        trial.report(step=27, loss=1)
    """
    parameters = [
        {"name": "lr", "float": {"min": "1e-5", "max": 1e-5}},
        {"name": "model.num-heads", "int": {"min": 4, "max": 4}},
        {"name": "optimizer", "choice": ["adam", "sgd"]},
        {"name": "momentum", "float": {"min": 0, "max": 0.9, "step": 0.1}, "when": "optimizer == 'sgd'"},
        {"name": "model.width", "expression": "model.num-heads * 16"},
        {"name": "amp", "choice": [True, False]},
        {"name": "sizes", "value": [1, 2], "hidden": True},
        {"name": "label", "value": "$(HOME) $$ é", "hidden": True},
    ]
    args = ["$(trial.paramsFile)", "$(params.*)", "m=$(params.momentum)", "$(flags.amp)", "$(items.sizes)"]
    manifest = tuning(
        "params",
        script(body),
        args=[*args, "$(params.sizes)/$(trial.index)/$(trial.maxSteps)", "$$(params.lr)"],
        env={"MOMENTUM": "$(params.momentum)", "LABEL": "$(params.label)"},
        parameters=parameters,
        initialPoints=[{"optimizer": "sgd", "momentum": 0.3, "amp": True}, {"optimizer": "adam", "amp": False}],
        maxSteps=27,
        maxTrials=2,
        parallelism=2,
        sharedMemory="100Mi",
    )
    ns.apply(manifest)
    wait_succeeded(ns, "params")

    sgd, adam = (json.loads(trial["status"]["logTail"]) for trial in ns.trials("params"))
    common = ["--lr=1.0e-05", "--model.num-heads=4"]
    assert sgd["argv"] == [
        *[*common, "--optimizer=sgd", "--momentum=0.3", "--model.width=64", "--amp=true"],
        *["m=0.3", "--amp", "1", "2", "[1,2]/0/27", "$(params.lr)"],
    ]
    assert adam["argv"] == [
        *[*common, "--optimizer=adam", "--model.width=64", "--amp=false"],
        *["1", "2", "[1,2]/1/27", "$(params.lr)"],
    ]
    assert (sgd["MOMENTUM"], adam["MOMENTUM"], sgd["LABEL"]) == ("0.3", None, "$(HOME) $$ é")
    rest = {"lr": 1e-5, "optimizer": "adam", "amp": False, "sizes": [1, 2], "label": "$(HOME) $$ é"}
    assert json.loads(adam["RUNGWISE_PARAMS"]) == {"model.num-heads": 4, "model.width": 64, **rest}
    assert json.loads(adam["file"]) == {"model": {"num-heads": 4, "width": 64}, **rest}
    assert (adam["RUNGWISE_DECISION_STEPS"], adam["shm"]) == ("3,9,27", 100 << 20)


def test_warm_start_finds_what_fits_and_says_what_it_could_not_use(ns):
    quick = script("trial.report(loss=trial.params()['x'])")
    ns.apply(tuning("earlier", quick))
    wait_succeeded(ns, "earlier")
    ns.apply(tuning("later", quick, warmStart={"tunings": ["*", "missing"]}, search={}))
    status = wait_succeeded(ns, "later")
    assert status["warnings"] == ["warmStart: there is no earlier Tuning 'missing' in this namespace."]
    assert [(each["tuning"], "trust" in each) for each in status["warmStart"]] == [
        ("missing", False),
        ("earlier", True),
    ]
    assert status["sampler"] == "auto"


def test_a_sidecar_that_never_exits_keeps_no_trial_alive(ns):
    manifest = tuning("mesh", HELD_SCRIPT, container="main")
    proxy = {"name": "proxy", "image": TOOLBOX, "command": ["sleep", "600"]}
    manifest["spec"]["template"]["spec"]["containers"].insert(0, proxy)
    ns.apply(manifest)
    ns.wait(lambda: "holding" in ns.logs(ns.pods()[0], "main"))
    release(ns, ns.pods()[0])
    assert wait_succeeded(ns, "mesh")["best"]["value"] == 0.25
    ns.wait(lambda: not ns.pods())


@pytest.mark.exclusive
def test_no_more_trials_run_than_there_are_gpus(ns):
    body = """
        began = time.time()
        trial.report(step=1, loss=1)
        while index < 6 and not os.path.exists("/dev/shm/go"):
            print("holding")
            time.sleep(0.2)
        print(began, time.time())
    """
    ns.apply(tuning("gpus", script(body), gpus=None, parallelism=6, maxTrials=8))
    first = held_pods(ns, "gpus", 4)
    ns.wait(lambda: "NoGPU" in ns.tuning("gpus")["status"]["message"])
    assert ns.tuning("gpus")["status"]["reason"] == "TrialsRunning"
    for pod in first:
        assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
        release(ns, pod)
    ns.wait(lambda: phases(ns, "gpus").count("Succeeded") == 6)
    for pod in held_pods(ns, "gpus", 2):
        release(ns, pod)
    status = wait_succeeded(ns, "gpus")

    spans = [[float(word) for word in trial["status"]["logTail"].split()[-2:]] for trial in ns.trials("gpus")]
    changes = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    assert max(accumulate(change for _, change in changes)) == 4
    assert status["trials"]["succeeded"] == 8
    assert status["gpuSeconds"] > 0
