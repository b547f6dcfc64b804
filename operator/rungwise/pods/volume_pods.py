"""The short pods that make a Tuning's volume writable, install requirements on it, and remove trials' folders.

They run the trials' own image as their user, so they need no other image, and may remove what trials wrote.
"""

import copy
import json
import posixpath
from pathlib import Path

from rungwise.api import hashes
from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, build, template
from rungwise.pods.placeholders import escape, has_placeholder

_FROM_TEMPLATE = (
    "securityContext",
    "imagePullSecrets",
    "serviceAccountName",
    "serviceAccount",
    "nodeSelector",
    "affinity",
    "tolerations",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "hostUsers",
)
_CONTAINER_FROM_TEMPLATE = ("image", "imagePullPolicy", "securityContext")
_CLEANUP = "janitor"  # Of the pod and its container. An upgrade must find the one that an earlier release started.
_SETUP = "setup"
_INSTALL = "install"


def cleanup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _CLEANUP)


def setup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _SETUP)


def install_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _INSTALL)


def pod_names(state: TuningState) -> set[str]:
    return {cleanup_pod_name(state), setup_pod_name(state), install_pod_name(state)}


def build_cleanup_pod(state: TuningState, trials: list[Trial], site: build.Site) -> Manifest:
    folders = [posixpath.join(site.checkpoints_of(state.tuning), trial.name) for trial in trials]
    manifest = _on_the_volume(state, bare_pod(state.spec, _CLEANUP, ["rm", "-rf", "--", *folders]), site)
    manifest["spec"]["activeDeadlineSeconds"] = 1800
    return manifest


def removed_by(pod: Manifest) -> set[str]:
    """The names of the trials whose folders this pod removes."""
    command = template.training_container(pod["spec"], _CLEANUP)["command"]
    return {posixpath.basename(path) for path in command[3:]}


def build_setup_pod(state: TuningState, site: build.Site, with_gpus: bool) -> Manifest:
    """Mounting does the work, so the image need not have the command.

    A claim may be provisioned in the zone of its first pod. With a trial's GPUs, that is a zone where trials can run.
    """
    manifest = _on_the_volume(state, bare_pod(state.spec, _SETUP, ["true"]), site)
    if with_gpus:
        container = manifest["spec"]["containers"][0]
        container["resources"]["limits"] |= accelerators.own_limits(state.spec)
        accelerators.add_to(state.spec, manifest["spec"], container)
    return manifest


def build_install_pod(state: TuningState, site: build.Site) -> Manifest:
    """It sees what a trial does, so that pip finds the same packages, wheels, certificates and variables."""
    spec, source = state.spec, copy.deepcopy(template.pod_spec(state.spec))
    assert spec.requirements is not None
    training, before = template.training_container(source, spec.container), state.stored.installed
    pins = [each for each in before.packages if "==" in each] if before and before.hash == install_hash(spec) else []
    order = {
        "folder": posixpath.join(site.checkpoints_of(state.tuning), ".packages", install_hash(spec)),
        "requirements": spec.requirements.packages,
        "constraints": [*spec.requirements.constraints, *pins],
    }
    script = Path(__file__).with_name("install_script.py").read_text()
    pod = bare_pod(spec, _INSTALL, [template.interpreter(training), "-c", escape(script)])
    # One argument may have 128 KiB, and a file with hashes is longer.
    text = json.dumps(order)
    pieces = [escape(text[start : start + 50_000]) for start in range(0, len(text), 50_000)]
    pod["containers"][0] |= {key: training[key] for key in ("envFrom", "volumeMounts", "workingDir") if key in training}
    pod["containers"][0] |= {
        "args": pieces,
        "env": [each for each in training.get("env") or () if not has_placeholder(each.get("value") or "")],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}},
    }
    pod["volumes"] = source.get("volumes") or []
    pod["initContainers"] = [each for each in source.get("initContainers") or () if each["name"] == "rungwise-code"]
    pod["activeDeadlineSeconds"] = 7200
    return _on_the_volume(state, pod, site)


def install_hash(spec: TuningSpec) -> str:
    image = template.training_container(template.pod_spec(spec), spec.container).get("image")
    return hashes.digest([image, spec.requirements and spec.requirements.to_dict()])


def bare_pod(spec: TuningSpec, name: str, command: list[str]) -> Manifest:
    """Returns the spec of a pod that may run wherever trials do, and as their user. It holds no GPU."""
    source = template.pod_spec(spec)
    training = template.training_container(source, spec.container)
    pod = copy.deepcopy({key: source[key] for key in _FROM_TEMPLATE if key in source})
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        **{key: training[key] for key in _CONTAINER_FROM_TEMPLATE if key in training},
        "name": name,
        "command": command,
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    gpu_nodes = [
        {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
        for resource in sorted({spec.gpus.resource, *accelerators.own_limits(spec)})
    ]
    return pod | {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": [*(pod.get("tolerations") or ()), *gpu_nodes],
    }


def for_container(annotations: dict[str, str], spec: TuningSpec, name: str) -> dict[str, str]:
    """The API server refuses an AppArmor annotation for a container that the pod does not have."""
    training = template.training_container(template.pod_spec(spec), spec.container)["name"]
    kept = {key: value for key, value in annotations.items() if not key.startswith("container.apparmor.")}
    own = (key for key in annotations.keys() - kept.keys() if posixpath.basename(key) == training)
    return kept | {posixpath.join(posixpath.dirname(key), name): annotations[key] for key in own}


def _on_the_volume(state: TuningState, pod: Manifest, site: build.Site) -> Manifest:
    container = pod["containers"][0]
    name = container["name"]
    container.setdefault("volumeMounts", []).append(build.add_checkpoint_volume(state, pod, site))
    manifest = build.pod_manifest(state, names.child_name(state.tuning, name), state.tuning, pod, name)
    manifest["metadata"]["annotations"] = for_container(manifest["metadata"]["annotations"], state.spec, name)
    return manifest
