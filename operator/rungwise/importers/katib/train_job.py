"""A TrainJob of Kubeflow Trainer, which takes its pod from a runtime and overrides parts of it."""

import copy
from typing import Any

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.importers.fields import Fields
from rungwise.pods import template

_NODE = "node"
_RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")


def from_train_job(body: Fields, objects: list[Manifest], notes: list[str]) -> tuple[Manifest, int, object]:
    """The pod template, the number of pods, and the processes in each."""
    reference, trainer = body.part("runtimeRef"), body.part("trainer")
    name = reference.need("name", str)
    reference.skip("kind", "apiGroup")
    runtime = next(
        (each for each in objects if each["kind"] in _RUNTIMES and _at(each, "metadata", "name") == name), {}
    )
    policy = _at(runtime, "spec", "mlPolicy") or {}
    if "mpi" in policy:
        raise SpecError(f"{reference.path}.name", f"{name} starts its pods through MPI, which cannot be converted.")
    jobs = _at(runtime, "spec", "template", "spec", "replicatedJobs") or ()
    found = next((_at(job, "template", "spec", "template") for job in jobs if _at(job, "name") == _NODE), None)
    pod_template: Manifest = copy.deepcopy(found) if found else {"spec": {"containers": [{"name": _NODE}]}}
    container = template.training_container(pod_template["spec"], _NODE)
    overrides = {
        "image": trainer.get("image", str),
        "command": trainer.get("command", list),
        "args": trainer.get("args", list),
        "resources": trainer.get("resourcesPerNode", dict),
        "env": [*(container.get("env") or ()), *(trainer.get("env", list) or ())],
    }
    container |= {key: value for key, value in overrides.items() if value}
    if "image" not in container:
        raise SpecError(
            f"{trainer.path}.image", f"is needed. Or add the runtime {name} to the file as another document."
        )
    if not runtime:
        notes.append(f"The runtime {name} is not in the file, so only what the TrainJob itself sets is carried over.")
    processes = trainer.unread.pop("numProcPerNode", None) or _at(policy, "torch", "numProcPerNode") or "auto"
    return pod_template, int(trainer.number("numNodes") or policy.get("numNodes") or 1), processes


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
