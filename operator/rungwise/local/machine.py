"""What this machine can stand in for, of all that a pod template may ask."""

import copy
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.local.code import Code
from rungwise.pods import accelerators, template
from rungwise.runtimes import runtime_type

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


@dataclass(frozen=True)
class Machine:
    workdir: Path
    gpus: tuple[str, ...]
    client_path: Path
    """The folder that holds rungwise_trial."""
    code: Code | None = None

    def command_and_env(self, container: Manifest, overrides: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The caller's environment stands in for the image's. As in a pod, $(VAR) sees only the container's own."""
        own: dict[str, str] = {}
        for variable in container.get("env") or ():
            name = variable["name"]
            value = os.environ.get(name) if "valueFrom" in variable else expand(variable.get("value") or "", own)
            if value is not None:
                own[name] = overrides.get(name, value)
        env = {**os.environ, **own, **overrides}
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(self.client_path)]))
        env |= self.code.environment(env) if self.code else {}
        return [expand(word, own) for word in [*container["command"], *(container.get("args") or ())]], env


def expand(text: str, variables: Mapping[str, str]) -> str:
    """As the kubelet does: $$ is $, and a reference to an unknown variable stays as it is."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text)


def adapt(given: Manifest, machine: Machine, earlier: TuningSpec | None = None) -> tuple[Manifest, list[str]]:
    """A valid spec as it runs here, and a note for each difference. Raises SpecError for what cannot work here."""
    spec, adapted = TuningSpec.model_validate(given), copy.deepcopy(given)
    pod = adapted["template"]["spec"]
    training = template.training_container(pod, spec.container)
    notes = _check_pod(pod, training)
    notes += runtime_type(spec).adapt_to_local(adapted, earlier)
    if adapted.pop("ttlAfterFinished", None) is not None:
        notes.append("ttlAfterFinished is ignored: results stay until you delete them.")
    wanted = accelerators.count(spec) * spec.nodes
    if wanted and not machine.gpus:
        adapted["gpus"] = adapted.get("gpus", {}) | {"count": 0}
        for resource in accelerators.own_limits(spec):
            del training["resources"]["limits"][resource]
        notes.append("This machine shows no GPU, so the trials run on its CPUs.")
    elif wanted > len(machine.gpus):
        raise SpecError("spec.gpus.count", f"a trial needs {wanted} GPUs, and this machine shows {len(machine.gpus)}.")
    return adapted, notes


def _check_pod(pod: Manifest, training: Manifest) -> list[str]:
    path, notes = f"spec.template.spec.containers[{pod['containers'].index(training)}]", []
    if pod.get("initContainers"):
        raise SpecError("spec.template.spec.initContainers", "cannot run locally. Do their work first and remove them.")
    if not training.get("command"):
        raise SpecError(f"{path}.command", "is needed to run locally, where there is no image to supply one.")
    for position, variable in enumerate(training.get("env") or ()):
        if "valueFrom" in variable and variable["name"] not in os.environ:
            advice = f"cannot be looked up locally. Export {variable['name']}, and the trials get that value."
            raise SpecError(f"{path}.env[{position}].valueFrom", advice)
    for position, mount in enumerate(training.get("volumeMounts") or ()):
        if not os.path.exists(mount["mountPath"]):
            advice = f"no volume is mounted locally, and this machine has no {mount['mountPath']}. Create it."
            raise SpecError(f"{path}.volumeMounts[{position}]", advice)
        notes.append(f"No volume is mounted: the trials share this machine's own {mount['mountPath']}.")
    if training.get("envFrom"):
        notes.append("envFrom is ignored: the trials inherit your environment.")
    if training.get("workingDir"):
        notes.append("workingDir is ignored: the trials start in the folder of --code, or else in the present one.")
    notes += [f"The container {each['name']} is not started." for each in pod["containers"] if each is not training]
    return notes
