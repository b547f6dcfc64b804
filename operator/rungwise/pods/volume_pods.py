"""The short pod that removes trials' checkpoint folders."""

import copy
import posixpath

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.state import TuningState
from rungwise.pods import build, template

_FROM_TEMPLATE = (
    "securityContext",
    "imagePullSecrets",
    "serviceAccountName",
    "serviceAccount",
    "nodeSelector",
    "affinity",
    "tolerations",
)
_CONTAINER_FROM_TEMPLATE = ("image", "imagePullPolicy", "securityContext")
_NAME = "janitor"  # Of the pod and its container. An upgrade must find the one that an earlier release started.


def cleanup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, _NAME)


def build_cleanup_pod(state: TuningState, trials: list[Trial], site: build.Site) -> Manifest:
    """It runs the trials' own image as their user, so it may remove what they wrote, and needs no other image."""
    source = template.pod_spec(state.spec)
    training = template.training_container(source, state.spec.container)
    pod = copy.deepcopy({key: source[key] for key in _FROM_TEMPLATE if key in source})
    mount = build.add_checkpoint_volume(state, pod, site)
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        **{key: training[key] for key in _CONTAINER_FROM_TEMPLATE if key in training},
        "name": _NAME,
        "command": ["rm", "-rf", "--", *(posixpath.join(mount["mountPath"], trial.name) for trial in trials)],
        "volumeMounts": [mount],
        "resources": {"requests": amounts, "limits": amounts},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    gpu_nodes = {"key": state.spec.gpus.resource, "operator": "Exists", "effect": "NoSchedule"}
    pod |= {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "activeDeadlineSeconds": 1800,
        "tolerations": [*(pod.get("tolerations") or ()), gpu_nodes],
    }
    annotations = {build.CONTAINER_ANNOTATION: _NAME}  # A service mesh may put its own container first.
    return build.pod_manifest(state, cleanup_pod_name(state), state.tuning, pod, {}, annotations)


def removed_by(pod: Manifest) -> set[str]:
    """The names of the trials whose folders this pod removes."""
    command = template.training_container(pod["spec"], _NAME)["command"]
    return {posixpath.basename(path) for path in command[3:]}
