"""What finished Tunings cost the operator. Their Trials are copies of a real one, stored directly."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from benchmarks.speed.meter import memory_mib
from benchmarks.speed.rows import Row
from tests.e2e.harness import SYSTEM, Namespace, run, tuning

TUNINGS = 100
_TRAINS = """
import rungwise_trial as trial
for step in range(1, 28):
    print(f"epoch {step}: loss {1 / step:.4f}")
    trial.report(step=step, loss=1 / step)
"""
_WAITS = """
import json, os, time
print(json.dumps([os.environ["RUNGWISE_REPORT_URL"], open(os.environ["RUNGWISE_TOKEN_FILE"]).read()]))
time.sleep(7200)
"""


def measure(ns: Namespace, count: int) -> Iterator[Row]:
    ns.apply(tuning("live", _WAITS))
    url, token = json.loads(ns.wait(lambda: ns.logs(ns.pods()[0])))
    without = _restart_seconds(ns, url, token)

    ns.apply(tuning("model", _TRAINS, maxSteps=27))
    ns.kubectl("wait", "--for=condition=Complete", "tuning/model")
    model, (trial,) = ns.tuning("model"), ns.trials("model")
    with ns.cluster.operator_down(), ThreadPoolExecutor(12) as pool:
        for number in range(TUNINGS):
            owner = _store(ns, model, {"name": f"old-{number}"})["metadata"]
            list(pool.map(partial(_store_trial, ns, trial, owner), range(count // TUNINGS)))
    what = f"{count:,} finished Trials"
    seconds = _restart_seconds(ns, url, token)
    yield Row(f"{what}: from kill -9 to a served report", seconds, "s", "none", without, at_most=1.5)
    # Memory is read once the operator has looked through them all for retries.
    ns.wait(lambda: _trial_lists(ns) >= count / 500, 600)
    yield Row(f"{what}: peak memory", memory_mib(ns.cluster, "VmHWM"), "MiB", at_most=300)


def _trial_lists(ns: Namespace) -> float:
    labels = {"method": "GET", "resource": "tuningtrials"}
    return ns.cluster.operator_metrics().value("rungwise_api_requests_total", **labels) or 0


def _store_trial(ns: Namespace, model: Any, owner: Any, index: int) -> None:
    reference = model["metadata"]["ownerReferences"][0] | {"name": owner["name"], "uid": owner["uid"]}
    labels = {"rungwise.dev/tuning": owner["name"]}
    metadata = {"name": f"{owner['name']}-{index}", "labels": labels, "ownerReferences": [reference]}
    _store(ns, model | {"spec": model["spec"] | {"index": index}}, metadata)


def _store(ns: Namespace, model: Any, metadata: Any) -> Any:
    path = ns.api.path(model["kind"], ns.name)
    made = ns.api.request("POST", path, model | {"metadata": metadata})
    return ns.api.request("PUT", f"{path}/{metadata['name']}/status", made | {"status": model["status"]})


def _restart_seconds(ns: Namespace, url: str, token: str) -> float:
    address = ns.api.get(SYSTEM, "Service", "rungwise")["spec"]["clusterIP"]
    report = ["curl", "-fsm2", "--connect-to", f"::{address}:", "-H", f"Authorization: Bearer {token}", "-d", "[]", url]
    times = []
    for _ in range(3):
        killed = time.monotonic()
        ns.cluster.kill_operator()
        ns.wait(lambda: run(*ns.cluster.node_command("net", *report), check=False).returncode == 0, 300)
        times.append(time.monotonic() - killed)
    return median(times)
