"""Builds the pod of a trial's attempt from the user's template."""

import copy
import json
import posixpath
from dataclasses import dataclass

from rungwise.api import GROUP, TOKEN_AUDIENCE, TRIAL_LABEL, TUNING_LABEL
from rungwise.api.base import Manifest, whole
from rungwise.api.trial import Trial
from rungwise.api.tuning import Installed, Tuning
from rungwise.lifecycle import names
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, launchers, rendezvous, template, trackers, volume_group
from rungwise.pods.placeholders import Values, as_json, escape, nested, typed_params, undelivered

CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
TEMPLATE_ANNOTATION = f"{GROUP}/template-hash"
PARAMS_ANNOTATION = f"{GROUP}/params"
CA_ANNOTATION = f"{GROUP}/ca"
_CHECKPOINT_VOLUME = "rungwise-checkpoints"
_FILES_VOLUME = "rungwise"
SHM_VOLUME = "rungwise-shm"
# Pruning leaves nodes part empty, and an autoscaler would evict the survivors to pack them together.
_KEEP_ON_NODE = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


@dataclass(frozen=True)
class Packages:
    """Where a Tuning's requirements have been installed."""

    installed: Installed
    folder: str
    image_paths: dict[str, str]
    """These are PATH and PYTHONPATH as the image has them, which a pod can only replace."""


@dataclass(frozen=True)
class Site:
    """Where trials find the operator and their files."""

    url: str
    ca_pem: str | None = None
    files_dir: str = "/var/run/rungwise"
    """`{pod}` stands for the pod's name."""
    checkpoint_root: str = "/var/lib/rungwise/checkpoints"
    allowed_service_accounts: frozenset[str] = frozenset()
    is_cluster: bool = True
    inherited_variables: frozenset[str] = frozenset()
    """The names of those that a local trial gets from its caller."""
    workdir: str = ""
    """Local trials start here, and the paths of their data may be relative to it."""
    packages: Packages | None = None

    def file(self, pod: str, name: str) -> str:
        return posixpath.join(self.files_dir.replace("{pod}", pod), name)

    def checkpoints_of(self, tuning: Tuning) -> str:
        return posixpath.join(self.checkpoint_root, tuning.origin_uid)


@dataclass(frozen=True)
class Launch:
    """What one attempt is given."""

    values: Values
    variables: dict[str, str]
    params_json: str
    peers: rendezvous.Rendezvous


def plan_launch(state: TuningState, trial: Trial, site: Site, params_file: str, rank: int = 0) -> Launch:
    spec, attempt = state.spec, trial.status.attempt
    assert attempt is not None
    params = typed_params(spec, trial.spec.params)
    max_steps = _step_text(spec.max_steps)
    own_folder = posixpath.join(site.checkpoints_of(state.tuning), trial.name)
    folder = own_folder if spec.checkpoints else None
    data = {name: posixpath.join(site.workdir, path) for name, path in spec.data.items()}
    address = f"{state.tuning.metadata.uid}/{trial.metadata.uid}/{trial.status.attempts}"
    peers = rendezvous.plan(state.tuning, attempt, rank, site.is_cluster)
    lasting_paths = [mount["mountPath"] for mount in template.lasting_mounts(spec)]
    variables = {
        "RUNGWISE_PARAMS": as_json(params),
        "RUNGWISE_PARAMS_FILE": params_file,
        "RUNGWISE_MUST_READ": as_json([name for name in undelivered(spec) if name in params]),
        "RUNGWISE_TRIAL": trial.name,
        "RUNGWISE_REPORT_URL": f"{site.url}/v1/report/{address}",
        "RUNGWISE_OBJECTIVE": spec.objective.metric,
        "RUNGWISE_COUNTED_METRICS": as_json(list(spec.objective.secondary)) if spec.objective.secondary else None,
        "RUNGWISE_SEED": str(state.seed_of(trial)),
        "RUNGWISE_IS_REPEAT": "true" if trial.is_repeat else None,
        "RUNGWISE_DECISION_STEPS": ",".join(filter(None, [*map(_step_text, state.rungs_of(trial)), max_steps])),
        "RUNGWISE_MAX_STEPS": max_steps,
        "RUNGWISE_CUDA_DEVICES": str(attempt.gpus_per_pod) if accelerators.is_cuda(spec) else None,
        "RUNGWISE_MAY_PAUSE": "true" if state.scheduler_of(trial).may_pause else None,
        "RUNGWISE_CHECKPOINT_DIR": folder,
        "RUNGWISE_KEEP_CHECKPOINTS": _step_text(spec.checkpoints.keep_per_trial) if spec.checkpoints else None,
        "RUNGWISE_FILES_DIR": folder if site.is_cluster else own_folder,
        "RUNGWISE_VOLUMES": json.dumps(lasting_paths) if site.is_cluster else None,
        "RUNGWISE_DATA": json.dumps(data) if data else None,
        "RUNGWISE_RESTORE_FROM": attempt.restore_from,
        "RUNGWISE_RESTORE_STEP": _step_text(attempt.restore_step),
        **launchers.variables(spec, peers),
        **trackers.variables(spec, state.tuning.name, trial.name, site.inherited_variables),
    }
    fields = {
        "name": trial.name,
        "index": str(trial.index),
        "seed": str(state.seed_of(trial)),
        "maxSteps": max_steps or "",
        "paramsFile": params_file,
        "checkpointDir": folder or "",
        "restoreFrom": attempt.restore_from or "",
        **peers.fields,
    }
    given = {name: value for name, value in variables.items() if value is not None}
    omit_null = spec.arguments.omit_null or bool(trial.status.omit_null)
    return Launch(Values(spec, params, fields, omit_null, data), given, as_json(nested(params)), peers)


def build_pod(state: TuningState, trial: Trial, site: Site, rank: int = 0) -> Manifest:
    attempt = trial.status.attempt
    assert attempt is not None
    name = attempt.pods[rank]
    launch = plan_launch(state, trial, site, site.file(name, "params.json"), rank)
    pod = base_pod(state, name, trial, site, launch.variables, launch.params_json)
    pod["metadata"]["labels"][TRIAL_LABEL] = trial.name
    if attempt.nodes:
        rendezvous.join(pod, state.tuning, attempt, rank)
    for _, container in template.containers(pod["spec"]):
        fill_in(container, launch.values)
    launchers.add_flags(template.training_container(pod["spec"], state.spec.container), launch.peers)
    if folder := launch.variables.get("RUNGWISE_CHECKPOINT_DIR"):
        # The kubelet makes a missing subPath, so the folder is there for scripts that use no client.
        mounts = template.training_container(pod["spec"], state.spec.container)["volumeMounts"]
        shared = next(mount for mount in mounts if mount["mountPath"] == posixpath.dirname(folder))
        mounts.append(shared | {"mountPath": folder, "subPath": f"{state.tuning.origin_uid}/{trial.name}"})
    return pod


def fill_in(container: Manifest, values: Values) -> None:
    for key in ("command", "args"):
        if container.get(key):
            container[key] = [filled for argument in container[key] for filled in values.arguments(argument)]
    filled_env = (
        {**variable, "value": values.text(variable["value"])} if variable.get("value") else variable
        for variable in container.get("env") or ()
    )
    container["env"] = [variable for variable in filled_env if variable.get("value", "") is not None]


def base_pod(
    state: TuningState, name: str, owner: Tuning | Trial, site: Site, variables: dict[str, str], params_json: str | None
) -> Manifest:
    """The template with everything added that does not depend on placeholders."""
    spec = state.spec
    pod = copy.deepcopy(template.pod_spec(spec))
    training = template.training_container(pod, spec.container)
    pod["restartPolicy"] = "Never"
    if not pod.get("hostPID"):
        # As PID 1 a script without a handler ignores SIGTERM, and would hold its GPU for the whole grace period.
        pod.setdefault("shareProcessNamespace", True)
    accelerators.add_to(spec, pod, training)
    _avoid_nodes(pod, sorted(state.slots.rejecting_nodes))
    if not any(variable.get("name") == "PYTHONUNBUFFERED" for variable in _list(training, "env")):
        # Python keeps what it prints to a pipe until it exits, which is too late for a verdict or a log tail.
        training["env"].append({"name": "PYTHONUNBUFFERED", "value": "1"})
    if spec.requirements and site.packages:
        _add_packages(training, site.packages)
    if not any(
        posixpath.normpath(mount.get("mountPath", "")) == "/dev/shm" for mount in _list(training, "volumeMounts")
    ):
        memory = {"medium": "Memory", "sizeLimit": str(spec.shared_memory)}
        _list(pod, "volumes").append({"name": SHM_VOLUME, "emptyDir": memory})
        training["volumeMounts"].append({"name": SHM_VOLUME, "mountPath": "/dev/shm"})

    files = {"params.json": (PARAMS_ANNOTATION, params_json), "ca.crt": (CA_ANNOTATION, site.ca_pem)}
    annotations = {key: content for key, content in files.values() if content}
    _list(pod, "volumes").append(_files_volume({path: key for path, (key, _) in files.items() if key in annotations}))
    mounts = [{"name": _FILES_VOLUME, "mountPath": site.file(name, "").rstrip("/"), "readOnly": True}]
    if spec.checkpoints:
        mounts.append(add_checkpoint_volume(state, pod, site))
    variables = {**variables, "RUNGWISE_TOKEN_FILE": site.file(name, "token")}
    if spec.checkpoints and site.is_cluster:
        variables["RUNGWISE_CACHE_DIR"] = posixpath.join(site.checkpoints_of(state.tuning), ".cache")
    if site.ca_pem:
        variables["RUNGWISE_CA_FILE"] = site.file(name, "ca.crt")
    for _, container in template.containers(pod):
        ending = {"RUNGWISE_TERMINATION_FILE": container.get("terminationMessagePath", "/dev/termination-log")}
        ours = [{"name": key, "value": escape(value)} for key, value in (variables | ending).items()]
        container["env"] = ours + _list(container, "env")  # First, so that the user's variables may refer to them.
        _list(container, "volumeMounts").extend(mounts)

    manifest = pod_manifest(state, name, owner, pod, training["name"])
    manifest["metadata"]["annotations"] |= annotations
    return manifest


def _add_packages(training: Manifest, packages: Packages) -> None:
    for name, first in (("PYTHONPATH", packages.folder), ("PATH", posixpath.join(packages.folder, "bin"))):
        given = next((each.get("value") for each in training["env"] if each["name"] == name), None)
        value = ":".join(filter(None, [escape(first), given or escape(packages.image_paths[name])]))
        training["env"] = [*(each for each in training["env"] if each["name"] != name), {"name": name, "value": value}]


def pod_manifest(state: TuningState, name: str, owner: Tuning | Trial, pod: Manifest, container: str) -> Manifest:
    """With the template's labels and annotations, which queues and policies look for on every pod."""
    given = state.spec.template.get("metadata") or {}
    # The container is named, because a service mesh may put its own first.
    ours = {CONTAINER_ANNOTATION: container, TEMPLATE_ANNOTATION: state.hashes.template}
    annotations = _KEEP_ON_NODE | (given.get("annotations") or {}) | ours
    metadata = {
        "name": name,
        "namespace": state.tuning.metadata.namespace,
        "labels": (given.get("labels") or {}) | {TUNING_LABEL: names.label_value(state.tuning.name)},
        "annotations": annotations,
        "ownerReferences": [names.owned_by(owner).to_dict()],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def add_checkpoint_volume(state: TuningState, pod: Manifest, site: Site) -> Manifest:
    """Returns the mount, which shows this Tuning's folder and no other's."""
    assert state.spec.checkpoints is not None
    volume = writable_volume(pod, state.spec.checkpoints.claim_name)
    volume_group.grant(state.spec, pod)
    tuning = state.tuning
    return {"name": volume, "mountPath": site.checkpoints_of(tuning), "subPath": tuning.origin_uid}


def writable_volume(pod: Manifest, claim_name: str) -> str:
    """The template's own volume if it has one on this claim: a pod that names a claim twice never starts."""
    for volume in _list(pod, "volumes"):
        claim = volume.get("persistentVolumeClaim") or {}
        if claim.get("claimName") == claim_name:
            if claim.pop("readOnly", False):
                for _, container in template.containers(pod):
                    for mount in _list(container, "volumeMounts"):
                        mount |= {"readOnly": True} if mount.get("name") == volume["name"] else {}
            return str(volume["name"])
    pod["volumes"].append({"name": _CHECKPOINT_VOLUME, "persistentVolumeClaim": {"claimName": claim_name}})
    return _CHECKPOINT_VOLUME


def _avoid_nodes(pod: Manifest, nodes: list[str]) -> None:
    """Only a preference, so that a node which has recovered is used again."""
    for node in nodes:
        affinity = pod["affinity"] = pod.get("affinity") or {}
        of_nodes = affinity["nodeAffinity"] = affinity.get("nodeAffinity") or {}
        elsewhere = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]}]}
        _list(of_nodes, "preferredDuringSchedulingIgnoredDuringExecution").append(
            {"weight": 100, "preference": elsewhere}
        )


def _files_volume(annotation_by_path: dict[str, str]) -> Manifest:
    token = {"audience": TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token"}
    items = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
        for path, key in annotation_by_path.items()
    ]
    sources: list[Manifest] = [{"serviceAccountToken": token}, *([{"downwardAPI": {"items": items}}] if items else [])]
    return {"name": _FILES_VOLUME, "projected": {"sources": sources}}


def _list(parent: Manifest, key: str) -> list[Manifest]:
    found: list[Manifest] = parent.get(key) or []
    parent[key] = found
    return found


def _step_text(step: float | None) -> str | None:
    return None if step is None else str(whole(step))
