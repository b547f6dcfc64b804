"""Installing, upgrading and uninstalling the chart. An install takes seconds, so each test checks several things."""

import json

import pytest

from tests.e2e.cases import script, wait_succeeded
from tests.e2e.harness import SYSTEM, condition, new_certificate, tuning
from tests.e2e.held import HELD_SCRIPT, HOLD, credentials, held_pods, post, release

pytestmark = pytest.mark.exclusive

RESTRICTED_LABEL = {"pod-security.kubernetes.io/enforce": "restricted"}
QUICK = script("trial.report(loss=1)")
SERVICE_HOST = f"rungwise.{SYSTEM}.svc"
STEPS = 100  # few enough for the stored curve to keep every one
STEADY_REPORTER = (
    HOLD
    + f"""
hold()
for step in range(1, {STEPS} + 1):
    trial.report(step=step, loss=step)
    time.sleep(0 if os.path.exists("/dev/shm/hurry") else 0.4)
while not os.path.exists("/dev/shm/hurry"):
    time.sleep(0.1)
"""
)


def store_certificate(cluster, folder):
    files = new_certificate(SERVICE_HOST, folder)
    cluster.api.apply(SYSTEM, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files})
    return files


@pytest.fixture
def tls_secret(cluster, tmp_path):
    store_certificate(cluster, tmp_path)
    yield "tls"
    cluster.api.delete(SYSTEM, "Secret", "tls")


@pytest.mark.slow
def test_a_hardened_pair_of_replicas_upgrades_during_a_run_and_loses_nothing(cluster, new_namespace, tls_secret):
    ns, unwatched = new_namespace(RESTRICTED_LABEL), new_namespace()
    cluster.api.patch(None, "Namespace", SYSTEM, {"metadata": {"labels": RESTRICTED_LABEL}})
    hardened = {
        "replicas": 2,
        "namespaces": [ns.name],
        "reports": {"tls": {"secretName": tls_secret}},
        "allowedServiceAccounts": ["default"],
        "networkPolicy": {"enabled": True},
        "log": {"format": "json", "level": "debug"},
    }
    cluster.reinstall(**hardened)
    unwatched.apply(tuning("ignored", HELD_SCRIPT))
    ns.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "powerful"}})
    ns.apply(tuning("refused", HELD_SCRIPT, pod={"serviceAccountName": "powerful"}))
    ns.apply(tuning("steady", STEADY_REPORTER, maxTrials=2, parallelism=2))
    assert "The operator leads" in cluster.helm("test", "rungwise", "--logs").stdout
    cluster.api.delete(SYSTEM, "Pod", "rungwise-test")
    pods = held_pods(ns, "steady", 2)

    # One replica leads, and the other passes a report on to it, over TLS.
    replicas = {cluster.operator_metrics(pod).value("rungwise_leader"): pod for pod in cluster.operator_pods()}
    assert sorted(replicas) == [0, 1]
    url, token = credentials(ns, pods[0])
    assert url.startswith(f"https://{SERVICE_HOST}")
    to_follower = ["--connect-to", f"::{replicas[0]['status']['podIP']}:"]
    assert post(ns, pods[0], url, token, {"step": 0, "metrics": {"forwarded": 1}}, *to_follower)[0] == 200
    assert ns.get("TuningTrial", pods[0]["metadata"]["labels"]["rungwise.dev/trial"])["status"]["metrics"] == {
        "forwarded": 1
    }
    log = cluster.operator_logs(tail=None)
    assert token not in log
    assert all(json.loads(line)["message"] for line in log.splitlines())

    for pod in pods:
        release(ns, pod)
    ns.wait(lambda: all(trial["status"]["step"] >= 1 for trial in ns.trials("steady")))
    cluster.reinstall(**hardened, podLabels={"upgraded": "yes"})
    assert [pod["metadata"]["labels"].get("upgraded") for pod in cluster.operator_pods()] == ["yes", "yes"]
    assert sum(cluster.operator_metrics(pod).value("rungwise_leader") for pod in cluster.operator_pods()) == 1
    for pod in pods:
        ns.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/dev/shm/hurry", check=False)

    assert ns.wait_finished("steady")["status"]["trials"]["succeeded"] == 2
    for trial in ns.trials("steady"):
        assert trial["status"]["attempts"] == 1
        assert [float(pair.split(":")[0]) for pair in trial["status"]["curve"].split()] == list(range(1, STEPS + 1))
    assert "powerful" in ns.wait_finished("refused")["status"]["message"]
    assert ns.pods("refused") == []
    assert (unwatched.tuning("ignored")["status"], unwatched.pods()) == ({}, [])


@pytest.mark.slow
def test_trials_that_start_after_the_ca_is_replaced_get_the_new_one(cluster, ns, tls_secret, tmp_path):
    cluster.reinstall(reports={"tls": {"secretName": tls_secret}})
    files = store_certificate(cluster, tmp_path)
    ns.wait(lambda: "Reloaded the certificate" in cluster.operator_logs(), timeout=180)

    ns.apply(tuning("renewed", HELD_SCRIPT))
    (pod,) = held_pods(ns, "renewed", 1)
    assert ns.exec(pod, "sh", "-c", 'cat "$RUNGWISE_CA_FILE"') == files["ca.crt"]
    ns.wait(lambda: ns.trials()[0]["status"]["value"] == 0.5)


@pytest.mark.slow
def test_a_namespace_that_loses_its_rights_stops_no_other_and_keeps_its_trials(cluster, new_namespace):
    ns, locked = new_namespace(), new_namespace()
    cluster.reinstall(namespaces=[ns.name, locked.name])
    locked.apply(tuning("patient", HELD_SCRIPT))
    (pod,) = held_pods(locked, "patient", 1)
    url, token = credentials(locked, pod)
    binding = locked.get("RoleBinding", f"rungwise:{SYSTEM}:tunings")

    locked.delete("RoleBinding", binding["metadata"]["name"])
    # Not 410, which would tell the trial to stop training.
    locked.wait(lambda: "all of its namespaces" in post(locked, pod, url, token, {})[1].get("message", ""), timeout=90)
    ns.apply(tuning("unhindered", QUICK))
    wait_succeeded(ns, "unhindered")

    kept = {key: binding["metadata"][key] for key in ("name", "labels", "annotations")}
    locked.apply(binding | {"metadata": kept})
    release(locked, pod)
    wait_succeeded(locked, "patient")
    assert [(trial["status"]["attempts"], trial["status"]["value"]) for trial in locked.trials()] == [(1, 0.25)]


@pytest.mark.slow
def test_uninstalling_keeps_results_and_never_holds_a_gpu(cluster, new_namespace):
    ns, doomed = new_namespace(), new_namespace()
    two_gpus = {"gpus": {"count": 1}, "maxTrials": 2, "parallelism": 2}
    ns.apply(tuning("deleted", HELD_SCRIPT, **two_gpus))
    doomed.apply(tuning("in-deleted-namespace", HELD_SCRIPT, **two_gpus))
    ns.apply(tuning("kept", HELD_SCRIPT, maxTrials=2))
    held_pods(ns, "deleted", 2)
    held_pods(doomed, "in-deleted-namespace", 2)
    (survivor,) = held_pods(ns, "kept", 1)

    cluster.uninstall()
    assert not [role for role in ns.list("ClusterRole") if role["metadata"]["name"].startswith("rungwise")]
    assert ns.trials("kept")[0]["status"]["value"] == 0.5
    ns.delete("Tuning", "deleted")
    doomed.delete("Namespace", doomed.name)
    every_gpu = tuning("unused", "pass", main={"resources": {"limits": {"nvidia.com/gpu": 4}}})["spec"]["template"]
    every_gpu["spec"]["restartPolicy"] = "Never"
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "every-gpu"}, **every_gpu})
    ns.wait(lambda: ns.get("Pod", "every-gpu")["status"]["phase"] == "Succeeded")
    ns.wait(lambda: not ns.trials("deleted") and not ns.get("Namespace", doomed.name))

    cluster.reinstall()
    release(ns, survivor)
    ns.wait(lambda: ns.trials("kept")[0]["status"]["phase"] == "Succeeded" and ns.trials("kept")[1])
    release(ns, *held_pods(ns, "kept", 1))
    assert condition(ns.wait_finished("kept"), "Complete")["status"] == "True"
    assert [(trial["status"]["attempts"], trial["status"]["value"]) for trial in ns.trials("kept")] == [(1, 0.25)] * 2


def test_an_upgrade_brings_the_crds_up_to_date(cluster):
    path = cluster.api.path("CustomResourceDefinition", name="tunings.rungwise.dev")
    columns = "/spec/versions/0/additionalPrinterColumns"
    current = cluster.api.request("GET", path)["spec"]
    cluster.api.request("PATCH", path, [{"op": "remove", "path": f"{columns}/0"}], "application/json-patch+json")

    cluster.reinstall()

    assert cluster.api.request("GET", path)["spec"] == current


@pytest.mark.slow
def test_orphaning_is_safe_as_soon_as_a_new_install_is_ready(cluster, ns):
    cluster.require_development()
    cluster.uninstall()
    cluster.kubectl("delete", "crd", "tunings.rungwise.dev", "tuningtrials.rungwise.dev")
    cluster.reinstall()
    ns.apply(tuning("first", QUICK, maxTrials=2, parallelism=2))
    wait_succeeded(ns, "first")
    ns.kubectl("delete", "tuning", "first", "--cascade=orphan", "--timeout=5s")
    assert [trial["metadata"].get("ownerReferences") for trial in ns.trials()] == [None, None]
    assert cluster.api.list(SYSTEM, "TuningTrial") == []
