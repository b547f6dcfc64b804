"""podReuse: the supervisor's pod, and what it is told to run."""

import copy
import posixpath
import re

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle.state import TuningState
from rungwise.pods import build, template
from rungwise.pods.placeholders import escape, has_placeholder

_SCRATCH = "/var/run/rungwise-trial"
_PATH = "spec.podReuse"
_LAUNCHERS = ("torch.distributed", "accelerate", "deepspeed")


def split_command(container: Manifest) -> tuple[list[str], list[str]]:
    """The interpreter with its options, and the script or module with its arguments."""
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    if not container.get("command") or not re.fullmatch(r"python[0-9.]*", posixpath.basename(words[0])):
        got = repr(words[0]) if container.get("command") else "no command"
        raise SpecError(_PATH, f"needs the command `python SCRIPT` or `python -m MODULE`, which it forks; got {got}.")
    start = next((place for place, word in enumerate(words[1:], 1) if word not in ("-u", "-B", "-O")), len(words))
    program = words[start:]
    if not program or program == ["-m"] or (program[0].startswith("-") and program[0] != "-m"):
        raise SpecError(_PATH, "needs a script or -m MODULE right after the interpreter (or after -u, -B or -O).")
    if program[0] == "-m" and program[1].startswith(_LAUNCHERS):
        raise SpecError(_PATH, f"cannot serve {program[1]}: its workers start new interpreters, so nothing is saved.")
    return words[:start], program


def check_pool(spec: TuningSpec) -> None:
    if spec.metrics.source == "stdout":
        raise SpecError(_PATH, "cannot be combined with metrics.source: stdout, because trials share one pod log.")
    pod = template.pod_spec(spec)
    training = template.training_container(pod, spec.container)
    split_command(training)
    for path, container in template.containers(pod):
        if container is not training and any(has_placeholder(text) for _, text, _ in template.texts(container)):
            raise SpecError(
                f"spec.template.spec.{path}", "outlives a trial under podReuse, so it cannot use placeholders."
            )


def build_pool_pod(state: TuningState, name: str, site: build.Site) -> Manifest:
    assert state.spec.pod_reuse is not None
    variables = {
        "RUNGWISE_WORK_URL": f"{site.url}/v1/work/{state.tuning.metadata.uid}/{name}",
        "RUNGWISE_PRELOAD": ",".join(state.spec.pod_reuse.preload),
    }
    pod = build.base_pod(state, name, state.tuning, site, variables, None)
    training = template.training_container(pod["spec"], state.spec.container)
    training["command"] = [*split_command(training)[0], "-m", "rungwise_trial.supervisor"]
    training.pop("args", None)
    training["env"] = [variable for variable in training["env"] if not _varies_by_trial(variable)]
    if any(mount["name"] == build.SHM_VOLUME for mount in training["volumeMounts"]):
        # Ours alone, so the supervisor may empty it between trials.
        training["env"].append({"name": "RUNGWISE_SHARED_MEMORY_DIR", "value": "/dev/shm"})
    pod["spec"]["volumes"].append({"name": "rungwise-trial", "emptyDir": {}})
    training["volumeMounts"].append({"name": "rungwise-trial", "mountPath": _SCRATCH})
    return pod


def attempt_id(trial: Trial) -> str:
    return f"{trial.name}/{trial.status.attempts}"


def run_order(state: TuningState, trial: Trial, site: build.Site) -> Manifest:
    launch = build.plan_launch(state, trial, site, f"{_SCRATCH}/params.json")
    container = copy.deepcopy(template.training_container(template.pod_spec(state.spec), state.spec.container))
    container["env"] = [variable for variable in container.get("env") or () if _varies_by_trial(variable)]
    build.fill_in(container, launch.values)
    env = {name: escape(value) for name, value in launch.variables.items()}
    env |= {variable["name"]: variable["value"] for variable in container["env"]}
    argv = split_command(container)[1]
    return {"action": "run", "id": attempt_id(trial), "argv": argv, "env": env, "paramsJson": launch.params_json}


def _varies_by_trial(variable: Manifest) -> bool:
    value = variable.get("value") or ""
    return has_placeholder(value) or "$(RUNGWISE_" in value
