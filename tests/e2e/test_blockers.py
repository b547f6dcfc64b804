"""Whatever blocks work is named, and work resumes by itself when it goes."""

import pytest

from tests.e2e.cases import script, wait_blocked, wait_succeeded
from tests.e2e.harness import tuning
from tests.e2e.policy import dead_webhooks, pods_must

QUICK = script("trial.report(loss=1)")


def named(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def test_missing_objects_are_named_and_waited_for(ns):
    def with_volume(name, **source):
        mount = {"volumeMounts": [{"name": "extra", "mountPath": "/extra"}]}
        return tuning(name, QUICK, main=mount, pod={"volumes": [{"name": "extra", **source}]})

    blocked = {
        "MissingSecret": tuning("secret", QUICK, main={"envFrom": [{"secretRef": {"name": "wanted"}}]}),
        "MissingConfigMap": with_volume("config", configMap={"name": "wanted"}),
        "MissingClaim": with_volume("claim", persistentVolumeClaim={"claimName": "wanted"}),
        "MissingServiceAccount": tuning("account", QUICK, pod={"serviceAccountName": "wanted"}),
    }
    for manifest in blocked.values():
        ns.apply(manifest)
    for reason, manifest in blocked.items():
        assert "wanted" in wait_blocked(ns, manifest["metadata"]["name"], reason)["message"]
    assert set(blocked) <= set(ns.kubectl("get", "tunings").stdout.split())

    for kind in ("Secret", "ConfigMap", "ServiceAccount"):
        ns.apply(named(kind, "wanted"))
    ns.claim("wanted")
    for manifest in blocked.values():
        assert wait_succeeded(ns, manifest["metadata"]["name"])["trials"]["failed"] == 0


def test_a_bad_image_and_too_many_gpus_are_named_and_an_edit_mends_them(ns):
    ns.apply(tuning("image", QUICK, main={"image": "localhost/rungwise/absent:1"}))
    ns.apply(tuning("gpus", QUICK, gpus={"count": 64}))
    assert "localhost/rungwise/absent:1" in wait_blocked(ns, "image", "ImagePullFailed")["message"]
    assert "spec.gpus.count" in wait_blocked(ns, "gpus", "NoGPU")["message"]
    for name in ("image", "gpus"):
        ns.apply(tuning(name, QUICK))
    for name in ("image", "gpus"):
        assert wait_succeeded(ns, name)["trials"]["failed"] == 0


def test_pod_security_is_named_and_waited_for(new_namespace):
    label = "pod-security.kubernetes.io/enforce"
    ns = new_namespace({label: "restricted"})
    ns.apply(tuning("lax", QUICK, main={"securityContext": None}))
    assert "allowPrivilegeEscalation" in wait_blocked(ns, "lax", "PodSecurity")["message"]
    ns.patch("Namespace", ns.name, {"metadata": {"labels": {label: "baseline"}}})
    wait_succeeded(ns, "lax")


def test_an_admission_policy_blocks_pods_without_spoiling_the_spec(ns):
    with pods_must(ns, "false", "frozen"):
        ns.apply(tuning("denied", QUICK))
        assert "frozen" in wait_blocked(ns, "denied", "PodRefused")["message"]
    wait_succeeded(ns, "denied")


def test_a_quota_below_parallelism_only_slows_the_run(ns):
    ns.apply(named("ResourceQuota", "few", spec={"hard": {"pods": "0"}}))
    ns.wait(lambda: ns.get("ResourceQuota", "few")["status"]["hard"])
    ns.apply(tuning("quota", QUICK, maxTrials=3, parallelism=3))
    assert "exceeded quota: few" in wait_blocked(ns, "quota", "QuotaExceeded")["message"]
    ns.patch("ResourceQuota", "few", {"spec": {"hard": {"pods": "1"}}})
    assert wait_succeeded(ns, "quota")["trials"]["succeeded"] == 3
    assert [trial["status"]["attempts"] for trial in ns.trials("quota")] == [1, 1, 1]


@pytest.mark.slow
def test_pods_are_made_although_admission_takes_long(ns):
    with dead_webhooks(ns, seconds=6):
        ns.apply(tuning("patient", QUICK))
        wait_succeeded(ns, "patient")


@pytest.mark.slow
def test_a_mount_warning_no_longer_counts_once_the_image_is_being_pulled(ns):
    """No registry is at hand, so the pull's Event is written here, while the pod goes on waiting."""
    volume = {"name": "keys", "secret": {"secretName": "late"}}
    main = {"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]}
    ns.apply(tuning("pulling", QUICK, main=main, pod={"volumes": [volume]}))
    ns.wait(lambda: ns.trials()[0]["status"]["attempt"]["blockedAt"])

    (pod,) = ns.pods()
    about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")}}
    ns.apply(named("Event", "pull", involvedObject=about, type="Normal", reason="Pulling"))
    ns.wait(lambda: "blockedAt" not in ns.trials()[0]["status"]["attempt"])
    assert "reason" not in ns.trials()[0]["status"]


def test_a_resource_claim_stands_for_the_gpu(ns):
    def device_object(kind, name, spec):
        return named(kind, name, spec=spec) | {"apiVersion": "resource.k8s.io/v1"}

    request = {"name": "gpu", "exactly": {"deviceClassName": ns.name}}
    ns.apply(device_object("DeviceClass", ns.name, {}))
    try:
        ns.apply(device_object("ResourceClaimTemplate", "gpu", {"spec": {"devices": {"requests": [request]}}}))
        pod = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
        ns.apply(tuning("dra", QUICK, main={"resources": {"claims": [{"name": "gpu"}]}}, pod=pod, gpus=None))
        assert "cannot allocate all claims" in wait_blocked(ns, "dra", "NoGPU")["message"]
    finally:
        ns.delete("DeviceClass", ns.name)
    assert "limits" not in ns.pods()[0]["spec"]["containers"][0]["resources"]
    assert ns.trials()[0]["status"]["attempt"]["gpus"] == 1
