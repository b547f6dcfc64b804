"""What one team can do with legal input. Each is a context manager that makes its trouble in one namespace."""

import contextlib

from tests.e2e.cases import script, wait_blocked
from tests.e2e.harness import tuning
from tests.e2e.policy import dead_webhooks

_HTTP = """
import collections, http.client, json, os, socket, threading, time, urllib.parse
url = urllib.parse.urlsplit(os.environ["RUNGWISE_REPORT_URL"])
token = "Bearer " + open(os.environ["RUNGWISE_TOKEN_FILE"]).read()
"""
_FLOOD = """
metrics = {f"metric_{n}": 0.123456 for n in range(8)}
body = json.dumps([{"step": step, "metrics": metrics | {"loss": 1}} for step in range(4600)]).encode().ljust(990_000)
answers = collections.Counter()

def flood():
    connection = http.client.HTTPConnection(url.netloc)
    while True:
        try:
            connection.request("POST", url.path, body, {"Authorization": token})
            reply = connection.getresponse()
            reply.read()
            answers[reply.status] += 1
        except OSError:
            connection.close()

for _ in range(48):
    threading.Thread(target=flood, daemon=True).start()
while True:
    time.sleep(1)
    print("answers", sorted(answers))
"""
_UNFINISHED = """
head = f"POST {url.path} HTTP/1.1\\r\\nHost: x\\r\\nAuthorization: {token}\\r\\nContent-Length: 1000000\\r\\n\\r\\n"
while True:
    held = [socket.create_connection((url.hostname, url.port)) for _ in range(800)]
    for each in held:
        each.setblocking(False)
        try:
            each.sendall(head.encode() + bytes(990_000))
        except OSError:
            pass
    print("holding")
    time.sleep(10)
"""
_NEVER_SCHEDULED = {"schedulingGates": [{"name": "example.com/never"}]}
_NO_LIMITS = {"main": {"resources": None}, "pod": {"terminationGracePeriodSeconds": 1}}


def _quota(ns, resource, amount):
    ns.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {resource: amount}}}
    )
    ns.wait(lambda: ns.get("ResourceQuota", "q")["status"]["used"][resource])


def _create(ns, manifest):
    """Not applied, which would double its size with managedFields."""
    ns.api.request("POST", ns.api.path("Tuning", ns.name), manifest)


def _wait_for_reason(ns, name, reason):
    return ns.wait(lambda: (status := ns.tuning(name)["status"])["reason"] == reason and status["message"])


@contextlib.contextmanager
def large_batches(ns):
    ns.apply(tuning("flood", _HTTP + _FLOOD, **_NO_LIMITS))
    ns.wait(lambda: "200, 429" in ns.logs(ns.pods()[0]))
    yield


@contextlib.contextmanager
def unfinished_uploads(ns):
    ns.apply(tuning("uploads", _HTTP + _UNFINISHED, **_NO_LIMITS))
    ns.wait(lambda: "holding" in ns.logs(ns.pods()[0]))
    yield


@contextlib.contextmanager
def huge_spaces(ns):
    """Three past the limit, and one just within it."""
    for name, count in ("a", 128), ("b", 128), ("c", 128), ("legal", 64):
        parameters = [{"name": f"p{n}", "choice": list(range(1000))} for n in range(count)]
        _create(ns, tuning(name, "", parameters=parameters, suspend=True))
    for name in "abc":
        assert "the limit is 256 KiB" in _wait_for_reason(ns, name, "InvalidSpec")
    _wait_for_reason(ns, "legal", "Suspended")
    yield


@contextlib.contextmanager
def large_templates(ns, pods=225):
    """One past the limit, and one just within it whose pods wait. Then the operator restarts."""
    for name, size in ("past", 1_000_000), ("within", 250_000):
        options = {"env": {"BLOB": "x" * size}, "pod": _NEVER_SCHEDULED, "maxTrials": pods, "parallelism": pods}
        _create(ns, tuning(name, "", **options))
    assert "the limit is 256 KiB" in _wait_for_reason(ns, "past", "InvalidSpec")
    ns.wait(lambda: sum(each["status"].get("reason") == "SchedulingGated" for each in ns.trials()) == pods, 240)
    ns.cluster.restart_operator()
    yield


@contextlib.contextmanager
def no_pod_quota(ns):
    _quota(ns, "pods", "0")
    ns.apply(tuning("wide", "", maxTrials=3000, parallelism=3000))
    wait_blocked(ns, "wide", "QuotaExceeded")
    yield
    assert len(ns.trials()) <= 16


@contextlib.contextmanager
def hanging_webhook(ns):
    ns.apply(tuning("hung", "", pod=_NEVER_SCHEDULED, maxTrials=100, parallelism=100, suspend=True))
    _wait_for_reason(ns, "hung", "Suspended")
    with dead_webhooks(ns, seconds=15):
        ns.patch("Tuning", "hung", {"spec": {"suspend": None}})
        ns.wait(lambda: len(ns.trials()) >= 16)
        yield


@contextlib.contextmanager
def tight_constraints(ns):
    parameters = [{"name": name, "float": {"min": 0, "max": 1}} for name in "xy"]
    options = {"parameters": parameters, "constraints": ["abs(x - y) < 0.0002"], "pod": _NEVER_SCHEDULED}
    for name in "abcd":
        ns.apply(tuning(name, "", maxTrials=500, parallelism=500, **options))
    ns.wait(lambda: len(ns.trials()) >= 8)
    yield


@contextlib.contextmanager
def trial_quota(ns):
    _quota(ns, "count/tuningtrials.rungwise.dev", "4")
    ns.apply(tuning("counted", script("trial.report(loss=index)"), maxTrials=9, parallelism=2, podReuse={}))
    ns.wait(lambda: ns.tuning("counted")["status"]["trials"]["succeeded"] == 4)
    wait_blocked(ns, "counted", "QuotaExceeded")
    ns.wait(lambda: not ns.pods())
    yield


TROUBLES = {
    "990 KB batches from 48 threads": large_batches,
    "800 unfinished uploads": unfinished_uploads,
    "128 parameters of 1,000 choices": huge_spaces,
    "225 large pods and a restart": large_templates,
    "parallelism 3000, pod quota 0": no_pod_quota,
    "a webhook that hangs": hanging_webhook,
    "four tight constraints": tight_constraints,
    "a quota on Trials": trial_quota,
}
