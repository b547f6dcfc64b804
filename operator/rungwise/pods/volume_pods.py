"""The short pods that work on the checkpoint volume: one makes it writable, and one removes trials' folders.

They run the trials' own image as their user, so they need no other image, and may remove what trials wrote.
"""

import copy
import posixpath

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, build, template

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


def cleanup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _CLEANUP)


def setup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _SETUP)


def build_cleanup_pod(state: TuningState, trials: list[Trial], site: build.Site) -> Manifest:
    folders = [posixpath.join(site.checkpoints_of(state.tuning), trial.name) for trial in trials]
    manifest = _volume_pod(state, _CLEANUP, ["rm", "-rf", "--", *folders], site)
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
    manifest = _volume_pod(state, _SETUP, ["true"], site)
    if with_gpus:
        container = manifest["spec"]["containers"][0]
        container["resources"]["limits"] |= accelerators.own_limits(state.spec)
        accelerators.add_to(state.spec, manifest["spec"], container)
    return manifest


def _volume_pod(state: TuningState, name: str, command: list[str], site: build.Site) -> Manifest:
    source = template.pod_spec(state.spec)
    training = template.training_container(source, state.spec.container)
    pod = copy.deepcopy({key: source[key] for key in _FROM_TEMPLATE if key in source})
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        **{key: training[key] for key in _CONTAINER_FROM_TEMPLATE if key in training},
        "name": name,
        "command": command,
        "volumeMounts": [build.add_checkpoint_volume(state, pod, site)],
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    gpu_nodes = [
        {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
        for resource in sorted({state.spec.gpus.resource, *accelerators.own_limits(state.spec)})
    ]
    pod |= {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": [*(pod.get("tolerations") or ()), *gpu_nodes],
    }
    manifest = build.pod_manifest(state, names.child_name(state.tuning, name), state.tuning, pod, name)
    # The API server refuses an AppArmor annotation for a container that the pod does not have.
    annotations = manifest["metadata"]["annotations"]
    for key in [key for key in annotations if key.startswith("container.apparmor.")]:
        profile = annotations.pop(key)
        if posixpath.basename(key) == training["name"]:
            annotations[posixpath.join(posixpath.dirname(key), name)] = profile
    return manifest
