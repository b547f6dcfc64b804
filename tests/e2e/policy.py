"""Admission control in one namespace."""

import contextlib

from tests.e2e.harness import tuning

_API = "admissionregistration.k8s.io/v1"
_POD_CREATION = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}


def _here(ns):
    return {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}


@contextlib.contextmanager
def pods_must(ns, expression, message):
    """A policy in CEL. The pod named probe is always refused, which shows when the policy is in force."""
    match = {"resourceRules": [_POD_CREATION], "namespaceSelector": _here(ns)}
    rule = {"expression": f"object.metadata.name != 'probe' && ({expression})", "message": message}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": match, "validations": [rule]},
        "ValidatingAdmissionPolicyBinding": {"policyName": ns.name, "validationActions": ["Deny"]},
    }
    try:
        for kind, spec in specs.items():
            ns.apply({"apiVersion": _API, "kind": kind, "metadata": {"name": ns.name}, "spec": spec})
        ns.wait(lambda: message in ns.kubectl("run", "probe", "--image=none", "--dry-run=server", check=False).stderr)
        yield
    finally:
        for kind in reversed(specs):
            ns.delete(kind, ns.name)


@contextlib.contextmanager
def dead_webhooks(ns, seconds):
    """Two that fail open, each after so many seconds."""
    silent = "import socket, time; server = socket.create_server(('', 8443)); print('up'); time.sleep(600)"
    server = tuning("dead", silent, env={"PYTHONUNBUFFERED": 1}, pod={"terminationGracePeriodSeconds": 1})
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "dead"}, **server["spec"]["template"]})
    address = ns.wait(lambda: "up" in ns.logs("dead") and ns.get("Pod", "dead")["status"]["podIP"])
    webhook = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": seconds,
        "rules": [_POD_CREATION],
        "namespaceSelector": _here(ns),
        "clientConfig": {"url": f"https://{address}:8443"},
    }
    webhooks = [webhook | {"name": f"{name}.example.com"} for name in ("one", "two")]
    kind = "MutatingWebhookConfiguration"
    probe = ["run", "probe", "--image=none", "--dry-run=server", "--request-timeout=2s"]
    try:
        ns.apply({"apiVersion": _API, "kind": kind, "metadata": {"name": ns.name}, "webhooks": webhooks})
        ns.wait(lambda: ns.kubectl(*probe, check=False).returncode != 0)
        yield
    finally:
        ns.delete(kind, ns.name)
