"""checkpoints.keep: which folders may go, and the short pod that removes them."""

import copy
import posixpath
from itertools import chain, islice

from rungwise.api.base import Manifest
from rungwise.api.trial import Point, Trial, TrialStatus
from rungwise.engine import names, pods, template
from rungwise.engine.study import Study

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


def surplus(study: Study, candidates: set[int]) -> list[int]:
    """Those of the candidates, finished trials that still have a folder, whose folder nobody needs."""
    keep = study.spec.checkpoints and study.spec.checkpoints.keep
    if not keep or not candidates:
        return []
    others = (index for index in study.contenders if study.trials[index].status.finished)
    kept = set(islice(chain(study.board.succeeded, others), keep))
    kept.update(islice(study.contenders, 0 if study.board.succeeded else 1))  # The provisional best.
    # A failed trial may be retried, and a clone starts from its parent until it has saved a checkpoint of its own.
    kept.update(study.failure_times.index(-place) for place in range(1, min(keep, len(study.failure_times)) + 1))
    may_go_on = [] if study.target_reached else list(study.interrupted)
    kept.update(may_go_on)
    retriable = (index for index in study.failure_times if study.trials[index].status.files is None)
    may_run = (study.trials[index] for index in chain(study.board.live, may_go_on, retriable))
    needed = {each.spec.parent.trial for each in may_run if each.spec.parent and not each.status.checkpoint}
    return sorted(index for index in candidates - kept if study.trials[index].name not in needed)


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


def _unsaved(point: Point | None) -> Point | None:
    return point and point.model_copy(update={"checkpoint": None})


def janitor_name(study: Study) -> str:
    return names.child_name(study.tuning, "janitor")


def build_janitor(study: Study, trials: list[Trial], site: pods.Site) -> Manifest:
    """It runs the trials' own image as their user, so it may remove what they wrote, and needs no other image."""
    source = template.pod_spec(study.spec)
    training = template.training_container(source, study.spec.container)
    pod = copy.deepcopy({key: source[key] for key in _FROM_TEMPLATE if key in source})
    mount = pods.add_checkpoint_volume(study, pod, site)
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        **{key: training[key] for key in _CONTAINER_FROM_TEMPLATE if key in training},
        "name": _CONTAINER,
        "command": ["rm", "-rf", "--", *(posixpath.join(mount["mountPath"], trial.name) for trial in trials)],
        "volumeMounts": [mount],
        "resources": {"requests": amounts, "limits": amounts},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    gpu_nodes = {"key": study.spec.gpus.resource, "operator": "Exists", "effect": "NoSchedule"}
    pod |= {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "activeDeadlineSeconds": 1800,
        "tolerations": [*(pod.get("tolerations") or ()), gpu_nodes],
    }
    annotations = {pods.CONTAINER_ANNOTATION: _CONTAINER}  # A service mesh may put its own container first.
    return pods.pod_manifest(study, janitor_name(study), study.tuning, pod, {}, annotations)


def removed_by(janitor: Manifest) -> set[str]:
    """The names of the trials whose folders this pod removes."""
    command = template.training_container(janitor["spec"], _CONTAINER)["command"]
    return {posixpath.basename(path) for path in command[3:]}
