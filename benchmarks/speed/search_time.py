"""How long one GPU is held for a whole search: the same PyTorch points, each stopped at the same step."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from statistics import median
from typing import Any

from benchmarks.speed.rows import Row
from benchmarks.speed.search_points import POINTS, STOPS
from tests.e2e.harness import ROOT, TRAINER, Namespace, tuning

ROUNDS = 5
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# The trainer's own loop. A NaN is the one way to have a trial pruned at a step of our choosing.
TRIAL = """
import torch, train
import rungwise_trial as trial

params, report = trial.params(train.DEFAULTS), trial.report
trial.report = lambda step, accuracy, **others: report(
    step=step, accuracy=float("nan") if step == params["stop"] < params["epochs"] else accuracy, **others
)
train.main()
"""


def measure(ns: Namespace) -> Iterator[Row]:
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"run.py": TRIAL}})
    rounds = [
        (_held(ns, f"reused-{turn}", {}), _floor(), _ray("reused"), _held(ns, f"fresh-{turn}", None), _ray("fresh"))
        for turn in range(ROUNDS)
    ]
    print(*rounds, sep="\n", file=sys.stderr)
    reused, floor, ray_reused, fresh, ray = map(median, zip(*rounds, strict=True))
    what = "GPU held for 12 trials, with podReuse"
    yield Row(what, reused, "s", "a loop in one process", floor, at_most=1.15)
    yield Row(what, reused, "s", "Ray, reuse_actors", ray_reused, at_most=0.95)
    yield Row(what, reused, "s", "Ray, new process", ray, at_most=0.35)
    yield Row("GPU held for 12 trials, a new pod for each", fresh, "s", "Ray, new process", ray, at_most=0.9)


def _held(ns: Namespace, name: str, reuse: dict[str, Any] | None) -> float:
    """From the first attempt's beginning to the last trial's end. Each trial asks for all GPUs, to run alone."""
    main = {
        "image": TRAINER,
        "command": ["python", "/code/run.py"],
        "env": [{"name": key, "value": value} for key, value in (ONE_THREAD | {"PYTHONPATH": "trainer-image"}).items()],
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        "resources": {"limits": {"memory": "2Gi"}},
    }
    search = {
        "objective": {"metric": "accuracy", "mode": "max"},
        "parameters": [{"name": "lr", "float": {"min": 0, "max": 1}}, {"name": "stop", "int": {"min": 1, "max": 27}}],
        "initialPoints": POINTS,
        "maxTrials": len(POINTS),
        "maxSteps": 27,
        "scheduler": {"algorithm": "none"},
    }
    pod = {"volumes": [{"name": "code", "configMap": {"name": "code"}}]}
    ns.apply(tuning(name, "", main=main, pod=pod, podReuse=reuse, gpus={"count": 4}, **search))
    ns.kubectl("wait", "--for=condition=Complete", f"tuning/{name}", "--timeout=600s")
    ns.wait(lambda: not ns.pods())
    statuses = [trial["status"] for trial in ns.trials(name)]
    assert [each["step"] for each in statuses] == list(STOPS)
    first, last = statuses[0]["attempt"]["createdAt"], statuses[-1]["finishedAt"]
    return (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds()


def _floor() -> float:
    began = time.monotonic()
    _run("-m", "benchmarks.speed.search_points")
    return time.monotonic() - began


def _ray(mode: str) -> float:
    return float(_run("-m", "benchmarks.speed.ray_search", mode).splitlines()[-1])


def _run(*arguments: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=True
    ).stdout
