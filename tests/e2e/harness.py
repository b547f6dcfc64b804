"""What the cluster tests stand on: the `cluster` and `ns` fixtures, and a builder of Tunings."""

import contextlib
import json
import os
import shutil
import subprocess
import textwrap
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.kube import ApiError, Kube

ROOT = Path(__file__).resolve().parents[2]
STATE = ROOT / ".cluster"
CHART = ROOT / "charts/rungwise"
SYSTEM = "rungwise-system"
TOOLBOX = os.environ.get("RUNGWISE_TEST_TOOLBOX_IMAGE", "localhost/rungwise/toolbox:dev")
TRAINER = os.environ.get("RUNGWISE_TEST_TRAINER_IMAGE", "localhost/rungwise/trainer:dev")
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def tuning(name, script, *, args=(), env=None, main=None, pod=None, **spec):
    """A Tuning whose trials run the Python `script` in the toolbox image.

    Unless `spec` says otherwise (None removes a field), it has one trial with no GPU, which minimises `loss` over a
    float `x` from 0 to 1. `main` and `pod` add or replace fields of the training container and of the pod's spec.
    """
    variables = {"SCRIPT": textwrap.dedent(script), **(env or {})}
    container = {
        "name": "main",
        "image": TOOLBOX,
        "command": ["python", "/opt/toolbox/run_script.py"],
        "args": list(args),
        "env": [{"name": key, "value": str(value)} for key, value in variables.items()],
        "resources": {"requests": {"memory": "32Mi"}, "limits": {"memory": "256Mi"}},
        "securityContext": RESTRICTED,
    }
    defaults = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": [{"name": "x", "float": {"min": 0, "max": 1}}],
        "maxTrials": 1,
        "gpus": {"count": 0},
        "template": {"spec": _merged({"containers": [_merged(container, main)]}, pod)},
    }
    return {
        "apiVersion": "rungwise.dev/v1alpha1",
        "kind": "Tuning",
        "metadata": {"name": name},
        "spec": _merged(defaults, spec),
    }


def _merged(defaults, changes):
    return {key: value for key, value in (defaults | (changes or {})).items() if value is not None}


def condition(obj, kind):
    """The condition of that type, or an empty dict."""
    return next((c for c in obj.get("status", {}).get("conditions", []) if c["type"] == kind), {})


def wait(predicate, timeout=60, explain=str):
    """Polls until `predicate()` is truthy, and returns that. A field or item that is not there yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := predicate():
                return result
        except (LookupError, urllib3.exceptions.HTTPError) as error:
            result = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s\n{explain()}")
        time.sleep(0.2)


def run(*command, check=True, **options):
    """Runs a command and returns the finished process, with its output as text."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, f"{done.args} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def program(name):
    found = shutil.which(name, path=f"{STATE / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.fail(f"{name} is missing: run `make tools cluster`", pytrace=False)


def render_chart(**values):
    command = ["template", "rungwise", CHART, "--namespace", SYSTEM, "--values", "-"]
    return list(filter(None, yaml.safe_load_all(run(program("helm"), *command, input=json.dumps(values)).stdout)))


def new_certificate(host, folder):
    """The files of a TLS Secret for that host, from a new authority."""
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    authority = "-keyout ca.key -out ca.crt -subj /CN=test-ca -addext keyUsage=keyCertSign"
    server = "-keyout tls.key -out tls.crt -subj /CN=rungwise -CA ca.crt -CAkey ca.key"
    extensions = f"-addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
    run(*request, *authority.split(), cwd=folder)
    run(*request, *server.split(), *extensions.split(), cwd=folder)
    return {name: (folder / name).read_text() for name in ("ca.crt", "tls.crt", "tls.key")}


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(self, name, /, **labels):
        """The sum of the series that have these labels, or None when there is none."""
        values = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None


class Cluster:
    """The cluster and the release in it. Tests that change either are marked `exclusive`."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.api = Kube(kubeconfig)
        self.is_development = kubeconfig.resolve() == STATE / "kubeconfig"
        self.values_file = os.environ.get("RUNGWISE_TEST_VALUES") or (self.is_development and STATE / "values.yaml")
        self.release_changed = False

    @property
    def env(self):
        """An environment in which kubectl, helm and rungwise act on this cluster."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("HELM_KUBE")}
        path = f"{STATE / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return inherited | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}

    def kubectl(self, *args, **options):
        return run(program("kubectl"), *args, env=self.env, **options)

    def helm(self, *args, **options):
        return run(program("helm"), "--namespace", SYSTEM, *args, env=self.env, **options)

    def require_development(self):
        if not self.is_development:
            pytest.skip("needs the development cluster's node, and RUNGWISE_TEST_KUBECONFIG names another cluster")

    def node_command(self, *args):
        """The command line of hack/cluster.sh; `net COMMAND...` runs where pod addresses work."""
        self.require_development()
        return [str(ROOT / "hack/cluster.sh"), *map(str, args)]

    def operator_pods(self):
        return self.api.list(SYSTEM, "Pod", {"app.kubernetes.io/component": "operator"})

    def leader(self):
        """The pod that holds the Lease, once it says so itself."""

        def find():
            holder = (self.api.get(SYSTEM, "Lease", "rungwise") or {})["spec"]["holderIdentity"]
            for pod in self.operator_pods():
                if pod["metadata"]["name"] in holder and "deletionTimestamp" not in pod["metadata"]:
                    with contextlib.suppress(ApiError):
                        return self.operator_metrics(pod).value("rungwise_leader") == 1 and pod
            return None

        return wait(find, 90, self.operator_logs)

    def operator_metrics(self, pod=None):
        name = (pod or self.leader())["metadata"]["name"]
        return Metrics(self.api.text("GET", self.api.path("Pod", SYSTEM, f"{name}:9090/proxy/metrics")))

    def scrape(self, token):
        """The status and the text. It asks from within the pod, as the API server's proxy drops a token."""
        script = (
            "import http.client; c = http.client.HTTPConnection('localhost', 9090); token = input();"
            "c.request('GET', '/metrics', headers={'Authorization': 'Bearer ' + token} if token else {});"
            "reply = c.getresponse(); print(reply.status, reply.read().decode(), end='')"
        )
        pod = self.leader()["metadata"]["name"]
        said = self.kubectl("-n", SYSTEM, "exec", "-i", pod, "--", "python", "-c", script, input=f"{token}\n").stdout
        return int(said[:3]), said[4:]

    def tuning_metrics(self):
        return Metrics(self.scrape(self.kubectl("-n", SYSTEM, "create", "token", "rungwise-metrics").stdout.strip())[1])

    def operator_logs(self, tail=60):
        """The last lines of every replica's log; all of them with tail=None."""
        logs = []
        for pod in self.operator_pods():
            with contextlib.suppress(ApiError):
                path = self.api.path("Pod", SYSTEM, f"{pod['metadata']['name']}/log")
                logs.append(self.api.text("GET", path, tailLines=tail))
        return "".join(logs)

    def kill_operator(self):
        """Sends SIGKILL to the leader's process, and returns once the kubelet has seen it die and will restart it."""
        pod = self.leader()

        def container():
            return self.api.get(SYSTEM, "Pod", pod["metadata"]["name"])["status"]["containerStatuses"][0]

        victim = wait(lambda: (now := container())["state"]["running"] and now["containerID"])
        run(*self.node_command("kill-container", victim.split("://")[1]))
        # The kubelet may have removed the dead container by then, and with it the last state.
        wait(
            lambda: (
                (now := container())["containerID"] != victim or now["lastState"]["terminated"]["containerID"] == victim
            )
        )

    def restart_operator(self):
        """Deletes the operator's pods gracefully, and waits for a new leader."""
        for pod in self.operator_pods():
            self.api.delete(SYSTEM, "Pod", pod["metadata"]["name"])
        self.wait_for_operator()

    def restart_api_server(self):
        run(*self.node_command("api-server", "restart"))

    @contextlib.contextmanager
    def api_server_down(self):
        run(*self.node_command("api-server", "stop"))
        try:
            yield
        finally:
            run(*self.node_command("api-server", "start"))

    @contextlib.contextmanager
    def operator_down(self):
        """No operator runs inside the block. It is back, and leading, after it."""
        replicas = self.api.get(SYSTEM, "Deployment", "rungwise")["spec"]["replicas"]
        try:
            self._scale(0)
            yield
        finally:
            self._scale(replicas)

    def _scale(self, replicas):
        self.api.patch(SYSTEM, "Deployment", "rungwise/scale", {"spec": {"replicas": replicas}})
        self.wait_for_operator()

    def reinstall(self, **values):
        """Installs or upgrades the release with the test values and these. The fixture undoes it after the test."""
        if not self.values_file:
            pytest.skip("reinstalling on your own cluster needs RUNGWISE_TEST_VALUES, a file of chart values")
        self.release_changed = True
        options = ["--create-namespace", "--history-max=3", "--values", self.values_file, "--values", "-"]
        if not self.helm("version", "--short").stdout.startswith("v3."):
            options.append("--force-conflicts")
        self.helm("upgrade", "--install", "rungwise", CHART, *options, input=json.dumps(values))
        self.wait_for_operator()
        self.release_changed = bool(values)

    def uninstall(self):
        """Removes the release. The fixture brings it back after the test."""
        if not self.values_file:
            pytest.skip("uninstalling on your own cluster needs RUNGWISE_TEST_VALUES, a file of chart values")
        self.release_changed = True
        self.helm("uninstall", "rungwise")
        wait(lambda: not self.operator_pods())

    def wait_for_operator(self):
        """Waits until the rollout is over, the old pods are gone and, if there is any replica, one leads."""

        def rolled_out():
            deployment = self.api.get(SYSTEM, "Deployment", "rungwise")
            status, pods = deployment["status"], self.operator_pods()
            return (
                status["observedGeneration"] == deployment["metadata"]["generation"]
                and status.get("updatedReplicas", 0) == len(pods) == deployment["spec"]["replicas"]
                and all(condition(pod, "Ready")["status"] == "True" for pod in pods)
                and not any("deletionTimestamp" in pod["metadata"] for pod in pods)
            )

        wait(rolled_out, 120, self.operator_logs)
        if self.operator_pods():
            self.leader()


@dataclass
class Claim:
    name: str
    folder: Path  # where this machine sees the volume's files


class Namespace:
    """A namespace of one test's own. Objects are plain dicts, and a Tuning or Trial always has a `status`."""

    def __init__(self, cluster, labels=None):
        self.cluster = cluster
        self.api = cluster.api
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self._volumes = []
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels or {}}})
        wait(lambda: self.get("ServiceAccount", "default"))

    def apply(self, obj):
        return self.api.apply(self.name, obj)

    def get(self, kind, name):
        """The object, or None."""
        return self.api.get(self.name, kind, name)

    def list(self, kind, **labels):
        """`tuning=` and `trial=` stand for Rungwise's own labels."""
        labels = {f"rungwise.dev/{key}" if key in ("tuning", "trial") else key: value for key, value in labels.items()}
        return self.api.list(self.name, kind, labels)

    def patch(self, kind, name, merge):
        return self.api.patch(self.name, kind, name, merge)

    def delete(self, kind, name=None, **options):
        self.api.delete(self.name, kind, name, **options)

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("--namespace", self.name, *args, **options)

    def tuning(self, name):
        return {"status": {}} | self.api.request("GET", self.api.path("Tuning", self.name, name))

    def trials(self, name=None):
        """The Trials of one Tuning, or of all, by index."""
        trials = self.list("TuningTrial", **({"tuning": name} if name else {}))
        return sorted(({"status": {}} | trial for trial in trials), key=lambda trial: trial["spec"]["index"])

    def pods(self, name=None):
        return self.list("Pod", **({"tuning": name} if name else {}))

    def events(self):
        return self.list("Event")

    def logs(self, pod, container=None):
        """The log of a pod, given by name or as an object; empty before it starts and after it is gone."""
        name = pod if isinstance(pod, str) else pod["metadata"]["name"]
        try:
            return self.api.text("GET", self.api.path("Pod", self.name, f"{name}/log"), container=container)
        except ApiError as error:
            if error.status not in (400, 404):
                raise
            return ""

    def exec(self, pod, *command):
        """Runs a command in a pod's first container, and returns its output."""
        return self.kubectl("exec", pod["metadata"]["name"], "--", *command).stdout

    def claim(self, name="data", mode=0o755):
        """A bound claim on a real volume. As on a new disk, pods need an `fsGroup` to write to it, or mode=0o777."""
        self.cluster.require_development()
        volume = f"{self.name}-{name}"
        folder = STATE / "volumes" / volume
        folder.mkdir()
        folder.chmod(mode)
        self._volumes.append(volume)
        any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        common, size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}, {"storage": "1Gi"}
        volume_spec = {
            "capacity": size,
            "local": {"path": f"/var/lib/rungwise-volumes/{volume}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
        }
        claim_spec = {"resources": {"requests": size}, "volumeName": volume}
        for kind, named, spec in ("PersistentVolume", volume, volume_spec), ("PersistentVolumeClaim", name, claim_spec):
            self.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": named}, "spec": common | spec})
        self.wait(lambda: self.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")
        return Claim(name, folder)

    def wait(self, predicate, timeout=60):
        return wait(predicate, timeout, self.describe)

    def wait_finished(self, name, timeout=120):
        """The Tuning, once its latest spec has ended as Succeeded or Failed."""

        def finished():
            found = self.tuning(name)
            current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
            return current and found["status"]["phase"] in ("Succeeded", "Failed") and found

        return self.wait(finished, timeout)

    def describe(self):
        lines = [f"--- namespace {self.name}"]
        for obj in self.list("Tuning") + self.trials()[-20:]:
            status = {key: value for key, value in obj.get("status", {}).items() if key != "curve"}
            lines.append(f"{obj['kind']} {obj['metadata']['name']}: {json.dumps(status)[:1500]}")
        for pod in self.pods()[:10]:
            states = [container["state"] for container in pod["status"].get("containerStatuses", [])]
            lines.append(f"Pod {pod['metadata']['name']}: {pod['status']['phase']} {states}")
            lines.append(textwrap.indent(self.logs(pod, pod["spec"]["containers"][0]["name"])[-800:], "    "))
        lines += [f"Warning {e['reason']}: {e.get('message')}" for e in self.events() if e["type"] == "Warning"][-10:]
        return "\n".join([*lines, "--- operator", self.cluster.operator_logs(tail=40)])

    def remove(self, wait_for_pods):
        # Quicker than the namespace controller, which starts after five seconds.
        self.delete("Tuning")
        self.delete("Namespace", self.name)
        self.delete("Pod")
        if wait_for_pods or self._volumes:
            self.wait(lambda: not self.pods())
        for volume in self._volumes:
            self.delete("PersistentVolume", volume)
            shutil.rmtree(STATE / "volumes" / volume, ignore_errors=True)
