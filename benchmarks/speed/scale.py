"""Many trials and many Tunings on the real API server, etcd and operator, with simulated pods."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.speed.meter import Meter, memory_mib, usage
from benchmarks.speed.rows import Row
from tests.e2e.harness import ROOT, SYSTEM, Namespace, run, tuning

AT_ONCE = 1000
TUNINGS = 100
TRIALS_EACH = 6
FLOODERS = 100
FLOOD_SECONDS = 20
WRITE_BUDGET = 50


@dataclass(frozen=True)
class _Run:
    finished: int
    seconds: float
    cpu_ms_per_trial: float
    peak_mib: float
    tuning_kib: float
    restart_seconds: float


def measure_many_trials(ns: Namespace, trials: int) -> Iterator[Row]:
    small = _one_tuning(ns, "small", AT_ONCE)
    ns.delete("Tuning", "small")
    ns.wait(lambda: not ns.api.request("GET", ns.api.path("TuningTrial", ns.name), limit=1)["items"], 600)
    large = _one_tuning(ns, "large", trials)
    what = f"{trials:,} trials, {AT_ONCE:,} at once"
    yield Row(f"{what}: succeeded or pruned", large.finished, "", at_least=trials)
    yield Row(f"{what}: time", large.seconds, "s")
    yield Row(
        f"{what}: CPU per trial",
        large.cpu_ms_per_trial,
        "ms",
        f"{AT_ONCE:,} trials",
        small.cpu_ms_per_trial,
        at_most=1.5,
    )
    yield Row(f"{what}: peak memory", large.peak_mib, "MiB", at_most=512)
    yield Row(f"{what}: size of the Tuning", large.tuning_kib, "KiB", at_most=32)
    yield Row(f"{what}: from kill -9 to a served report", large.restart_seconds, "s", at_most=30)


def measure_many_tunings(ns: Namespace) -> Iterator[Row]:
    def finished_trials() -> list[int]:
        counts = [each.get("status", {}).get("trials", {}) for each in ns.list("Tuning")]
        return [count.get("succeeded", 0) + count.get("pruned", 0) for count in counts]

    with _kubelets(ns, f"--at-once={TUNINGS}", f"--total={TUNINGS}"):
        for number in range(TUNINGS):
            ns.apply(_simulated(ns, f"one-of-many-{number}", maxTrials=TRIALS_EACH))
        ns.kubectl("wait", "--for=condition=Complete", "tunings", "--all", "--timeout=600s")
        # From the Trials, since so many Tunings take turns to write their counts.
        trials = sorted(ns.list("TuningTrial"), key=lambda each: each["status"]["finishedAt"])
        first_half = Counter(each["metadata"]["labels"]["rungwise.dev/tuning"] for each in trials[: len(trials) // 2])
        slowest = min(first_half[each["metadata"]["name"]] for each in ns.list("Tuning"))
        yield Row(
            f"{TUNINGS} Tunings of {TRIALS_EACH} trials, half way: the slowest has finished", slowest, "", at_least=1
        )
        yield Row(f"{TUNINGS} Tunings: complete", finished_trials().count(TRIALS_EACH), "", at_least=TUNINGS)

    with _kubelets(ns, f"--at-once={FLOODERS}", f"--total={FLOODERS}", "--flood") as kubelets:
        ns.apply(_simulated(ns, "flood", maxTrials=FLOODERS, parallelism=FLOODERS, maxSteps=None))
        _arrival(kubelets, FLOODERS)
        time.sleep(8)  # First reports go ahead of the budget, and the others then wait for that.
        meter, began = Meter(ns.cluster), time.monotonic()
        time.sleep(FLOOD_SECONDS)
        rate = meter.since_start().trial_writes / (time.monotonic() - began)
        what = f"Report writes, {FLOODERS} trials that ignore pacing"
        yield Row(what, rate, "/s", "budget", WRITE_BUDGET, at_most=1.05)
        ns.delete("Tuning", "flood")


def _one_tuning(ns: Namespace, name: str, trials: int) -> _Run:
    """With one kill -9 when the last trials are running. What the restart costs counts toward the CPU per trial."""
    cluster = ns.cluster
    cluster.restart_operator()
    with _kubelets(ns, f"--at-once={AT_ONCE}", f"--total={trials}", f"--hold={AT_ONCE}") as kubelets:
        meter, began = Meter(cluster), time.monotonic()
        ns.apply(_simulated(ns, name, maxTrials=trials, parallelism=AT_ONCE))
        last = _arrival(kubelets, trials)
        cpu, peak = meter.since_start().cpu_seconds, memory_mib(cluster, "VmHWM")

        killed = time.monotonic()
        cluster.kill_operator()
        report = ["curl", "-fsm2", "-H", f"Authorization: Bearer {last['token']}", "-d", "[]", last["url"]]
        ns.wait(lambda: run(*cluster.node_command("net", *report), check=False).returncode == 0, 300)
        restart = time.monotonic() - killed

        print("go", file=kubelets.stdin, flush=True)
        ns.kubectl("wait", "--for=condition=Complete", f"tuning/{name}", "--timeout=900s")
        seconds, cpu = time.monotonic() - began, cpu + usage(cluster).cpu_seconds
    stored = ns.api.text("GET", ns.api.path("Tuning", ns.name, name), pretty="false")
    counts = json.loads(stored)["status"]["trials"]
    peak = max(peak, memory_mib(cluster, "VmHWM"))
    return _Run(counts["succeeded"] + counts["pruned"], seconds, cpu * 1000 / trials, peak, len(stored) / 1024, restart)


def _simulated(ns: Namespace, name: str, **spec: Any) -> Any:
    pod = {"nodeName": ns.name, "tolerations": [{"operator": "Exists"}]}
    # The stand-in holds trials silent on purpose.
    return tuning(name, "", pod=pod, **{"maxSteps": 27, "failurePolicy": {"progressTimeout": "2h"}} | spec)


def _arrival(kubelets: "subprocess.Popen[str]", count: int) -> Any:
    assert kubelets.stdout is not None
    return next(note for note in map(json.loads, kubelets.stdout) if note["arrived"] == count)


@contextlib.contextmanager
def _kubelets(ns: Namespace, *options: str) -> Iterator["subprocess.Popen[str]"]:
    def address(namespace: str, name: str) -> str:
        return str(ns.api.get(namespace, "Service", name)["spec"]["clusterIP"])

    taint = {"key": "rungwise.dev/simulated", "effect": "NoSchedule"}
    ns.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": ns.name}, "spec": {"taints": [taint]}})
    places = [
        f"--kubeconfig={ns.cluster.kubeconfig}",
        f"--api=https://{address('default', 'kubernetes')}",
        f"--operator=http://{address(SYSTEM, 'rungwise')}:8080",
        f"--namespace={ns.name}",
    ]
    command = ns.cluster.node_command("net", sys.executable, "-m", "benchmarks.speed.kubelets", *places, *options)
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            ns.delete("Pod", gracePeriodSeconds=0)  # Nothing runs in them.
            ns.delete("Node", ns.name)
