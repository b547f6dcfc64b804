"""podReuse: the supervisor's pod, and what it is told to run."""

import contextlib
import copy
import posixpath
import re
from collections.abc import Iterator

from pydantic import JsonValue

from rungwise.api.base import Manifest, format_duration
from rungwise.api.errors import SpecError
from rungwise.api.spec import PodReuse, TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle.state import TuningState
from rungwise.pods import accelerators, build, template
from rungwise.pods.placeholders import as_json, escape, has_placeholder

_SCRATCH = "/var/run/rungwise-trial"
_PATH = "spec.podReuse"
# By default these take all of a GPU's memory at their start.
_MODEST = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_READ_ON_IMPORT = re.compile(
    r"(OMP|KMP|MKL|OPENBLAS|NUMEXPR|NPY|NUMPY|SCIPY|PANDAS|SKLEARN|CUDA|CUBLAS|NVIDIA|NCCL|TRITON|TF|XLA|JAX|FLAX|KERAS"
    r"|HF|TRANSFORMERS|TOKENIZERS|DIFFUSERS|ACCELERATE|TIMM|OPENCV|XDG)_|(PY)?TORCH|MPL|HOME$"
)
_READ_AT_START = re.compile(r"PYTHON[A-Z_]+$|LD_|MALLOC_|GLIBC_TUNABLES$|LANG$|LC_|TZ$")
_LOW_SHARE, _LEAST_SAVING = 0.7, 30
_LAUNCHERS = ("torch.distributed", "accelerate", "deepspeed")


def reuse_settings(spec: TuningSpec) -> PodReuse:
    return spec.pod_reuse or PodReuse()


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
    if spec.gpus.trials_per_gpu > 1 and accelerators.count(spec) > 1:
        raise SpecError("spec.gpus.trialsPerGpu", "needs a pod with one GPU.")
    try:
        _check_script(spec)
    except SpecError as error:
        if error.path == _PATH and spec.reuse_is_implied:
            raise SpecError("spec.gpus.trialsPerGpu", error.message) from None
        raise


def reuse_advice(state: TuningState) -> Iterator[str]:
    """For a Tuning that gives each trial a new pod."""
    spec, costs = state.spec, state.ledger.costs
    starts = costs.held.count - spec.parallelism - costs.held.count // PodReuse().trials_per_pod
    share, saving = costs.training_share, starts * costs.per_start
    if spec.reuses_pods or spec.nodes > 1 or share is None or share > _LOW_SHARE or saving < _LEAST_SAVING:
        return
    with contextlib.suppress(SpecError):
        _check_script(spec)
        yield (
            f"Only {share:.0%} of the GPU time went to training: a trial takes {costs.per_start:.1f}s to start and "
            f"end. With `podReuse: {{}}`, a Tuning like this would have saved up to "
            f"{format_duration(round(saving))} ({min(saving / costs.held.total, 1 - share):.0%}) so far."
        )


def sharing_advice(state: TuningState) -> Iterator[str]:
    spec, room = state.spec, state.totals.gpu_loads.room()
    if room and room[0] > 1 and spec.gpus.trials_per_gpu == spec.nodes == accelerators.count(spec) == 1:
        with contextlib.suppress(SpecError):
            _check_script(spec)
            yield (
                f"No trial has used more than {room[1]:.0%} of its GPU's memory, or {room[2]:.0%} of its time. With "
                f"`gpus: {{trialsPerGpu: {room[0]}}}`, a Tuning like this would run {room[0]} on each GPU."
            )


def _check_script(spec: TuningSpec) -> None:
    if spec.metrics.source == "stdout":
        raise SpecError(_PATH, "cannot be combined with metrics.source: stdout, because trials share one pod log.")
    pod = template.pod_spec(spec)
    training = template.training_container(pod, spec.container)
    split_command(training)
    if name := next(filter(_READ_AT_START.match, _varying(training)), None):
        raise SpecError(_PATH, f"cannot give each trial its own {name}, which is read only as Python starts.")
    for path, container in template.containers(pod):
        if container is not training and any(has_placeholder(text) for _, text, _ in template.texts(container)):
            raise SpecError(
                f"spec.template.spec.{path}", "outlives a trial under podReuse, so it cannot use placeholders."
            )


def build_pool_pod(state: TuningState, name: str, site: build.Site) -> Manifest:
    spec, slots = state.spec, state.spec.gpus.trials_per_gpu
    variables = {
        "RUNGWISE_WORK_URL": f"{site.url}/v1/work/{state.tuning.metadata.uid}/{name}",
        "RUNGWISE_PRELOAD": ",".join(reuse_settings(spec).preload if _may_preload(spec) else ()),
        "RUNGWISE_PRELOAD_FOR": as_json(_program_to_preload_for(spec)),
        "RUNGWISE_SHARED_DIR": _scratch(site, name, "shared"),
    }
    variables |= {"RUNGWISE_SLOTS": str(slots), **_MODEST} if slots > 1 else {}
    pod = build.base_pod(state, name, state.tuning, site, variables, None)
    training = template.training_container(pod["spec"], spec.container)
    supervisor = "rungwise_trial.supervisor" + ".side_by_side" * (slots > 1)
    training["command"] = [*split_command(training)[0], "-m", supervisor]
    training.pop("args", None)
    training["env"] = [variable for variable in training["env"] if not _varies_by_trial(variable)]
    if site.is_cluster and slots == 1 and any(mount["name"] == build.SHM_VOLUME for mount in training["volumeMounts"]):
        # One trial's alone, so the supervisor may empty it between trials.
        training["env"].append({"name": "RUNGWISE_SHARED_MEMORY_DIR", "value": "/dev/shm"})
    pod["spec"]["volumes"].append({"name": "rungwise-trial", "emptyDir": {}})
    training["volumeMounts"].append({"name": "rungwise-trial", "mountPath": _SCRATCH})
    return pod


def _program_to_preload_for(spec: TuningSpec) -> list[JsonValue]:
    container = template.training_container(template.pod_spec(spec), spec.container)
    program = split_command(container)[1]
    program = program[: 2 if program[0] == "-m" else 1]
    is_safe = "$(" not in program[-1] and _may_preload(spec)
    return [*program] if is_safe and reuse_settings(spec).auto_preload else []


def _may_preload(spec: TuningSpec) -> bool:
    """False if a trial has its own value of a variable that libraries read as they are imported."""
    container = template.training_container(template.pod_spec(spec), spec.container)
    return not any(map(_READ_ON_IMPORT.match, _varying(container)))


def _varying(container: Manifest) -> list[str]:
    return [variable["name"] for variable in container.get("env") or () if _varies_by_trial(variable)]


def _scratch(site: build.Site, pod: str, name: str) -> str:
    return posixpath.join(_SCRATCH, name) if site.is_cluster else site.file(pod, name)


def attempt_id(trial: Trial) -> str:
    return f"{trial.name}/{trial.status.attempts}"


def run_order(state: TuningState, trial: Trial, site: build.Site) -> Manifest:
    attempt = trial.status.attempt
    assert attempt is not None
    params_file = _scratch(site, attempt.pod, "params.json" if attempt.slot is None else f"params-{attempt.slot}.json")
    launch = build.plan_launch(state, trial, site, params_file)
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
