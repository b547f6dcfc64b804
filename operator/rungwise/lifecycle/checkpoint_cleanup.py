"""checkpoints.keep: which folders may go, and the short pod that removes them."""

import copy
import posixpath
from itertools import chain, islice

from rungwise.api.base import Manifest
from rungwise.api.trial import CurvePoint, Trial, TrialStatus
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
_CONTAINER = "janitor"


def surplus(state: TuningState, candidates: set[int]) -> list[int]:
    """Those of the candidates, finished trials that still have a folder, whose folder nobody needs."""
    keep = state.spec.checkpoints and state.spec.checkpoints.keep
    if not keep or not candidates:
        return []
    others = (index for index in state.contenders if state.trials[index].status.finished)
    kept = set(islice(chain(state.standings.succeeded, others), keep))
    kept.update(islice(state.contenders, 0 if state.standings.succeeded else 1))  # The provisional best.
    # A failed trial may be retried, and a clone starts from its parent until it has saved a checkpoint of its own.
    kept.update(state.failure_times.index(-place) for place in range(1, min(keep, len(state.failure_times)) + 1))
    may_go_on = [] if state.target_reached else list(state.interrupted)
    kept.update(may_go_on)
    retriable = (index for index in state.failure_times if state.trials[index].status.files is None)
    may_run = (state.trials[index] for index in chain(state.standings.live, may_go_on, retriable))
    needed = {each.spec.parent.trial for each in may_run if each.spec.parent and not each.status.checkpoint}
    return sorted(index for index in candidates - kept if state.trials[index].name not in needed)


def has_folder(trial: Trial) -> bool:
    return trial.status.finished and trial.status.attempts > 0 and trial.status.files is None


def give_up_folder(trial: Trial) -> TrialStatus:
    """Stored before the files go, so that nothing is ever told to restore them. Checkpoints elsewhere stay."""
    status = trial.status.model_copy(update={"files": "Removing"})
    if "://" not in (status.checkpoint or ""):
        status.checkpoint = status.restore_point = None
        status.last, status.best = _unsaved(status.last), _unsaved(status.best)
        status.rungs = [result.model_copy(update={"saved": None}) for result in status.rungs]
    return status


def _unsaved(point: CurvePoint | None) -> CurvePoint | None:
    return point and point.model_copy(update={"checkpoint": None})


def cleanup_pod_name(state: TuningState) -> str:
    return names.child_name(state.tuning, "janitor")


def build_cleanup_pod(state: TuningState, trials: list[Trial], site: build.Site) -> Manifest:
    """It runs the trials' own image as their user, so it may remove what they wrote, and needs no other image."""
    source = template.pod_spec(state.spec)
    training = template.training_container(source, state.spec.container)
    pod = copy.deepcopy({key: source[key] for key in _FROM_TEMPLATE if key in source})
    mount = build.add_checkpoint_volume(state, pod, site)
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        **{key: training[key] for key in _CONTAINER_FROM_TEMPLATE if key in training},
        "name": _CONTAINER,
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
    annotations = {build.CONTAINER_ANNOTATION: _CONTAINER}  # A service mesh may put its own container first.
    return build.pod_manifest(state, cleanup_pod_name(state), state.tuning, pod, {}, annotations)


def removed_by(janitor: Manifest) -> set[str]:
    """The names of the trials whose folders this pod removes."""
    command = template.training_container(janitor["spec"], _CONTAINER)["command"]
    return {posixpath.basename(path) for path in command[3:]}
