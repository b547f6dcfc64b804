"""What finished Tunings cost the operator. Their Trials are copies of a real one, put straight into etcd."""

import json
import time
import uuid
from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.speed.meter import memory_mib
from benchmarks.speed.rows import Row
from tests.e2e.harness import SYSTEM, Namespace, run, tuning

TUNINGS = 100
_PUTS_AT_ONCE = 125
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
    with ns.cluster.operator_down():
        for number in range(TUNINGS):
            owner = _store(ns, model, {"name": f"old-{number}"})["metadata"]
            _put_into_etcd(ns, [_copy(trial, owner, index) for index in range(count // TUNINGS)])
            ns.wait(partial(_is_cached, ns, f"old-{number}-{count // TUNINGS - 1}"), 300)
    what = f"{count:,} finished Trials"
    seconds = _restart_seconds(ns, url, token)
    yield Row(f"{what}: from kill -9 to a served report", seconds, "s", "none", without, at_most=1.5)
    # Memory is read once the operator has looked through them all for retries.
    ns.wait(lambda: _trial_lists(ns) >= count / 500, 600)
    yield Row(f"{what}: peak memory", memory_mib(ns.cluster, "VmHWM"), "MiB", at_most=300)


def _trial_lists(ns: Namespace) -> float:
    labels = {"method": "GET", "resource": "tuningtrials"}
    return ns.cluster.operator_metrics().value("rungwise_api_requests_total", **labels) or 0


def _copy(model: Any, owner: Any, index: int) -> Any:
    reference = model["metadata"]["ownerReferences"][0] | {"name": owner["name"], "uid": owner["uid"]}
    own = {"name": f"{owner['name']}-{index}", "uid": str(uuid.uuid4()), "ownerReferences": [reference]}
    metadata = model["metadata"] | own | {"labels": {"rungwise.dev/tuning": owner["name"]}, "resourceVersion": ""}
    return model | {"metadata": metadata, "spec": model["spec"] | {"index": index}}


def _put_into_etcd(ns: Namespace, trials: list[Any]) -> None:
    """Through the API server, 100,000 would take most of an hour."""
    folder = f"/registry/rungwise.dev/tuningtrials/{ns.name}/"
    texts = ({"key": folder + trial["metadata"]["name"], "value": json.dumps(trial)} for trial in trials)
    puts = [{"requestPut": {part: b64encode(text.encode()).decode() for part, text in each.items()}} for each in texts]
    post = ns.cluster.node_command("net", "curl", "-fsS", "--data-binary", "@-", "http://127.0.0.1:2379/v3/kv/txn")
    for at in range(0, len(puts), _PUTS_AT_ONCE):
        run(*post, input=json.dumps({"success": puts[at : at + _PUTS_AT_ONCE]}))


def _is_cached(ns: Namespace, trial: str) -> bool:
    query = {"resourceVersion": "0", "fieldSelector": f"metadata.name={trial}"}
    return bool(ns.api.request("GET", ns.api.path("TuningTrial", ns.name), **query)["items"])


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
