"""How long a GPU idles from one trial's last instruction to the next one's first."""

import copy
import json
import re
import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any

from benchmarks.speed.meter import Meter
from benchmarks.speed.rows import Row
from tests.e2e.harness import TRAINER, Namespace, program, tuning

TRIALS = 16
# Long enough for the pod to show as Running; uneven, so that ends do not fall in step with the kubelet's 1 s poll.
SCRIPT = """
import time
print("began", time.time())
import random, sys
import rungwise_trial as trial
trial.report(step=0, loss=9)
time.sleep(2 + random.random())
print("ended", time.time())
trial.report(step=int(sys.argv[1]), loss=int(sys.argv[2]))
"""
TORCH_SCRIPT = """
import time, torch
import rungwise_trial as trial
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters())
print("began", time.time())
model(torch.ones(8)).backward()
optimizer.step()
print("ended", time.time())
trial.report(step=1, loss=1)
"""


def measure_prunes(ns: Namespace, ray: dict[str, float]) -> Iterator[Row]:
    meter = Meter(ns.cluster)
    pruned, pod = _operator_gap(ns, "pruned", step=1)
    writes = meter.since_start()
    yield Row("GPU idle after a prune", pruned, "s", "Ray, new process", ray["gap"], at_most=0.5)
    yield Row("GPU idle after a prune", pruned, "s", "bare script", _bare_gap(ns, pod, prune=True), at_most=1.25)
    yield Row("API writes per trial beyond its reports", (writes.api_writes - writes.requests) / TRIALS, "", at_most=12)


def measure_ends(ns: Namespace, ray: dict[str, float]) -> Iterator[Row]:
    ended, pod = _operator_gap(ns, "ended", step=9)
    yield Row("GPU idle after a normal end", ended, "s", "bare script", _bare_gap(ns, pod, prune=False), at_most=1.1)
    reused = _reuse_gap(ns)
    what = "GPU idle with podReuse, to PyTorch's first step"
    yield Row(what, reused, "s", "Ray, new process", ray["torch_gap"], at_most=0.1)
    yield Row(what, reused, "s", "Ray, reuse_actors", ray["torch_gap_reused"])


def _median_gap(logs: list[str]) -> float:
    spans = [dict(re.findall(r"^(began|ended) (\S+)", log, re.MULTILINE)) for log in logs]
    # The first trial passes every rung, so its end is left out.
    return median(float(later["began"]) - float(earlier["ended"]) for earlier, later in pairwise(spans[1:]))


def _gap_of(ns: Namespace, name: str) -> float:
    ns.kubectl("wait", "--for=condition=Complete", f"tuning/{name}", "--timeout=600s")
    gap = _median_gap([trial["status"]["logTail"] for trial in ns.trials(name)])
    ns.wait(lambda: not ns.pods())
    return gap


def _operator_gap(ns: Namespace, name: str, step: int) -> tuple[float, dict[str, Any]]:
    """All four GPUs go to each trial, so that a successor has to wait for them."""
    ns.apply(tuning(name, SCRIPT, args=[str(step), "$(trial.index)"], maxSteps=9, maxTrials=TRIALS, gpus={"count": 4}))
    pod = ns.wait(lambda: ns.pods(name)[0])
    return _gap_of(ns, name), pod


def _reuse_gap(ns: Namespace) -> float:
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"run.py": TORCH_SCRIPT}})
    main = {
        "image": TRAINER,
        "command": ["python", "-u", "/code/run.py"],
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        "resources": {"limits": {"memory": "2Gi"}},
    }
    pod = {"volumes": [{"name": "code", "configMap": {"name": "code"}}]}
    ns.apply(tuning("reused", "", main=main, pod=pod, podReuse={}, maxTrials=TRIALS, gpus={"count": 4}))
    return _gap_of(ns, "reused")


def _bare_gap(ns: Namespace, model: dict[str, Any], prune: bool) -> float:
    """The operator's very pod, deleted and created by a loop that stores nothing."""
    spec = copy.deepcopy(model["spec"])
    spec.pop("nodeName", None)
    container = spec["containers"][0]
    container["env"] = [variable for variable in container["env"] if variable["name"] != "RUNGWISE_REPORT_URL"]
    command = [program("kubectl"), "get", "pods", "-n", ns.name, "--watch", "-o", "jsonpath={@}{'\\n'}"]
    logs = []
    with subprocess.Popen(command, env=ns.cluster.env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            for number in range(TRIALS):
                name = f"bare-{int(prune)}-{number}"
                metadata = {"name": name, "annotations": model["metadata"]["annotations"]}
                ns.api.request("POST", ns.api.path("Pod", ns.name), {"metadata": metadata, "spec": spec})
                _await_state(watch, name, "running" if prune else "terminated")
                logs.append(_follow_until_ended(ns, name) if prune else ns.logs(name))
                ns.delete("Pod", name)
        finally:
            watch.terminate()
    ns.wait(lambda: not ns.pods())
    time.sleep(1)
    return _median_gap(logs)


def _await_state(watch: "subprocess.Popen[str]", name: str, state: str) -> None:
    assert watch.stdout is not None
    for pod in map(json.loads, watch.stdout):
        states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
        if pod["metadata"]["name"] == name and states and (state in states[0] or "terminated" in states[0]):
            return
    raise RuntimeError("kubectl stopped watching")


def _follow_until_ended(ns: Namespace, name: str) -> str:
    log = ""
    for line in ns.api.lines(ns.api.path("Pod", ns.name, f"{name}/log"), follow="true"):
        log += line
        if line.startswith("ended"):
            break
    return log
