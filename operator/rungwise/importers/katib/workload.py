"""An Experiment's trialTemplate, as the pod template and the few fields around it."""

import json
import re
from typing import Any

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.importers.fields import Fields
from rungwise.importers.katib.train_job import from_train_job
from rungwise.pods import template
from rungwise.sdk import kubeyaml

_PLACEHOLDER = re.compile(r"\$\{trialParameters\.([^}]*)\}")
_REPLICA_SPECS = {"PyTorchJob": "pytorchReplicaSpecs", "TFJob": "tfReplicaSpecs"}
_ONE_PROCESS = {"MASTER_ADDR": "localhost", "MASTER_PORT": "23456", "WORLD_SIZE": "1", "RANK": "0"}
_ONE_FOR_EACH_POD = {
    "MASTER_ADDR": "$(trial.masterAddr)",
    "MASTER_PORT": "$(trial.masterPort)",
    "WORLD_SIZE": "$(trial.nodes)",
    "RANK": "$(trial.nodeRank)",
}


def convert_workload(trial: Fields, names: dict[str, str], objects: list[Manifest], notes: list[str]) -> Manifest:
    """`names` gives each of Katib's parameters its new name."""
    job = _job(trial, objects)
    job.skip("apiVersion")
    job.part("metadata").skip("name", "namespace")
    kind, body = job.need("kind", str), job.part("spec")
    nodes, processes = 1, None
    if kind == "Job":
        pod_template, policy = _from_job(body), body
    elif kind in _REPLICA_SPECS:
        pod_template, nodes = _from_replicas(body.part(_REPLICA_SPECS[kind]), kind, notes)
        policy, processes = body.part("runPolicy"), body.unread.pop("nprocPerNode", None)
        policy.skip("cleanPodPolicy")
    elif kind == "TrainJob":
        (pod_template, nodes, processes), policy = from_train_job(body, objects, notes), body
    else:
        raise SpecError(f"{job.path}.kind", f"{kind} cannot be converted; Job, PyTorchJob, TFJob and TrainJob can.")
    pod, primary = pod_template.get("spec"), trial.get("primaryContainerName", str)
    if not isinstance(pod, dict) or not isinstance(pod.get("containers"), list) or not pod["containers"]:
        raise SpecError(job.path, "has no pod template with containers.")
    if not all(isinstance(container, dict) for _, container in template.containers(pod)):
        raise SpecError(job.path, "has a container that is not a map.")
    pod.pop("restartPolicy", None)
    training = template.training_container(pod, primary)
    # The training operators set these, and torch.distributed needs them.
    variables = (_ONE_FOR_EACH_POD if nodes > 1 else _ONE_PROCESS) if kind == "PyTorchJob" else {}
    if processes not in (None, "auto", "gpu") or (processes and nodes == 1):
        variables = variables | {"PET_NPROC_PER_NODE": str(processes)}
    given = [variable.get("name") for variable in training.get("env") or ()]
    if added := [{"name": name, "value": value} for name, value in variables.items() if name not in given]:
        training["env"] = [*added, *(training.get("env") or ())]
    if kind == "TFJob":
        notes.append("TF_CONFIG is not set: the trial is one process, with no cluster of workers.")
    _translate(pod_template, _placeholders(trial, names), notes)

    spec: Manifest = {"container": primary} if primary and training is not pod["containers"][0] else {}
    spec |= {"nodes": nodes} if nodes > 1 else {}
    failure_policy: Manifest = {}
    if retries := policy.number("backoffLimit"):
        failure_policy["retries"] = retries
    if deadline := policy.number("activeDeadlineSeconds"):
        failure_policy["trialTimeout"] = f"{deadline}s"
    # A GPU limit in the template wins; without one, Katib gave none.
    return spec | {"failurePolicy": failure_policy, "gpus": {"count": 0}, "template": pod_template}


def _job(trial: Fields, objects: list[Manifest]) -> Fields:
    if "configMap" not in trial.unread:
        return trial.adopt(trial.need("trialSpec", dict), f"{trial.path}.trialSpec")
    source = trial.part("configMap")
    name, key = source.need("configMapName", str), source.need("templatePath", str)
    source.skip("configMapNamespace")
    for each in objects:
        if each["kind"] == "ConfigMap" and each.get("metadata", {}).get("name") == name and key in each.get("data", {}):
            try:
                (document,) = kubeyaml.parse(str(each["data"][key]).encode())
            except ValueError as error:
                raise SpecError(source.path, f"{key} is not one YAML document: {error}") from None
            return trial.adopt(document, key)
    raise SpecError(source.path, f"add the ConfigMap {name}, with its key {key}, to the file as another document.")


def _from_job(body: Fields) -> Manifest:
    for key in ("parallelism", "completions"):
        if (body.number(key) or 1) > 1:
            raise SpecError(
                f"{body.path}.{key}", "is above 1, but only a PyTorchJob or TrainJob of several pods converts."
            )
    return body.need("template", dict)


def _from_replicas(roles: Fields, kind: str, notes: list[str]) -> tuple[Manifest, int]:
    templates, pods = {}, 0
    for name, role in [(name, roles.part(name)) for name in sorted(roles.unread)]:  # Master comes before Worker.
        if (amount := role.number("replicas")) != 0:
            role.skip("restartPolicy")
            templates[name], pods = role.need("template", dict), pods + int(amount or 1)
    if pods == 0 or (pods > 1 and kind != "PyTorchJob"):
        raise SpecError(roles.path, f"has {pods} pods, and only a PyTorchJob or a TrainJob of several converts.")
    (first, taken), *others = templates.items()
    for name in (name for name, other in others if other != taken):
        notes.append(f"All pods of a trial have one template, so {name}'s is replaced by {first}'s. Compare the two.")
    return taken, pods


def _placeholders(trial: Fields, names: dict[str, str]) -> dict[str, str]:
    known = {"${trialSpec.Name}": "$(trial.name)"} | {old: f"$(params.{new})" for old, new in names.items()}
    found = {}
    for entry in trial.items("trialParameters"):
        entry.skip("description")
        name, reference = entry.need("name", str), entry.need("reference", str)
        if reference not in known:
            problem = f"{reference} is neither a parameter nor ${{trialSpec.Name}}.{did_you_mean(reference, known)}"
            raise SpecError(f"{entry.path}.reference", problem)
        found[name] = known[reference]
    return found


def _translate(pod_template: Manifest, placeholders: dict[str, str], notes: list[str]) -> None:
    def replace(found: re.Match[str]) -> str:
        if found[1] not in placeholders:
            raise SpecError("spec.trialTemplate.trialParameters", f"has no entry for {found[0]}.")
        return placeholders[found[1]]

    def rewritten(value: Any) -> Any:
        return _PLACEHOLDER.sub(replace, value) if isinstance(value, str) else value

    for _, container in template.containers(pod_template["spec"]):
        for key in ("command", "args"):
            if isinstance(container.get(key), list):
                container[key] = [rewritten(word) for word in container[key]]
        for variable in container.get("env") or ():
            if "value" in variable:
                variable["value"] = rewritten(variable["value"])
    for left in sorted({found[0] for found in _PLACEHOLDER.finditer(json.dumps(pod_template))}):
        notes.append(f"{left} stands outside command, args and env, where nothing replaces it. Write a fixed value.")
