"""`run --local` on a full disk. A pod is the one place where any user can have a small disk."""

import json

from tests.e2e.harness import tuning

TRIAL = """
import os, time, rungwise_trial as trial
trial.report(step=1, loss=1)
if not os.path.exists("/tmp/filled"):
    open("/tmp/filled", "w").close()
    with open("/small/filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))  # Until this crashes the trial.
print("x" * 100_000)
trial.report(step=2, loss=trial.params()["x"])
"""


def test_a_local_run_says_that_the_disk_is_full_fails_no_trial_and_carries_on(ns, cluster):
    main = {"command": ["python", "-c", TRIAL], "env": None}
    local = tuning("full", "", main=main, maxTrials=3, parallelism=2, failurePolicy={"maxFailedTrials": 0})
    shell = "printenv MANIFEST | rungwise run - --dir /small/results && rungwise trials --dir /small/results"
    main = {
        "image": cluster.leader()["spec"]["containers"][0]["image"],
        "command": ["sh", "-c", shell],
        "workingDir": "/tmp",
        "resources": None,
        "volumeMounts": [{"name": "small", "mountPath": "/small"}],
    }
    pod = {
        "restartPolicy": "Never",
        "volumes": [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}],
    }
    template = tuning("unused", "", env={"MANIFEST": json.dumps(local)}, main=main, pod=pod)["spec"]["template"]
    runner = ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "runner"}, **template})

    ns.wait(lambda: "is full. Nothing is lost" in ns.logs(runner))
    ns.exec(runner, "rm", "/small/filler")
    ns.wait(lambda: ns.get("Pod", "runner")["status"]["phase"] in ("Succeeded", "Failed"))
    assert ns.get("Pod", "runner")["status"]["phase"] == "Succeeded"
    assert ns.logs(runner).rpartition("TRIAL")[2].count("Succeeded") == 3, ns.logs(runner)
