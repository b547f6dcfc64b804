"""The Tuning that runs a packed function."""

import copy
import math
import os
import sys
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest, Model
from rungwise.api.errors import SpecError
from rungwise.api.spec import Objective
from rungwise.pods import template
from rungwise.pods.placeholders import escape
from rungwise.sdk.project import FUNCTION_SCRIPT
from rungwise.tuner import packing

_TRIALS_PER_PROCESS = 1000
_MOST_TO_A_GPU = 64


def build(own: Manifest, given: Mapping[str, Any]) -> Manifest:
    """`given` holds more fields of the spec. Its objective and parameters add to those of `own`."""
    more = {to_camel(key): _as_stored(value) for key, value in given.items()}
    spec = own | more | {"objective": own["objective"] | more.get("objective", {})}
    spec["parameters"] = [*own["parameters"], *more.get("parameters", ())]
    if spec.get("nodes", 1) == 1:
        spec.setdefault("podReuse", {"trialsPerPod": _TRIALS_PER_PROCESS})
    spec = {key: value for key, value in spec.items() if value is not None}
    spec.setdefault("template", {"spec": {"containers": [{"name": "main"}]}})
    return {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": {"name": "function"}, "spec": spec}


def share_gpus(gpus: float | Manifest | None, parallelism: int | None, present: int) -> tuple[Manifest, int]:
    """Returns spec.gpus and the parallelism. `present` is how many GPUs a function gets without asking."""
    if gpus is None:
        sharing = (
            min(_MOST_TO_A_GPU, math.ceil((parallelism or 1) / present)) if present and sys.platform == "linux" else 1
        )
        found = {"count": min(present, 1)} | ({"trialsPerGpu": sharing} if sharing > 1 else {})
    elif isinstance(gpus, Mapping):
        found = dict(gpus)
    elif isinstance(gpus, Real) and 1 / _MOST_TO_A_GPU <= gpus < 1:
        found = {"count": 1, "trialsPerGpu": math.floor(1 / gpus + 1e-6)}
    elif isinstance(gpus, Real) and gpus >= 0 and gpus == int(gpus):
        found = {"count": int(gpus)}
    else:
        raise SpecError("gpus", f"must be a whole number, or a share of one GPU such as 0.25, got {gpus!r}.")
    return found, found.get("trialsPerGpu", 1) if parallelism is None else parallelism


def run_in_image(manifest: Manifest, image: str | None) -> None:
    container = _container(manifest)
    container["command"] = container.get("command") or ["python"]
    container["command"] += [FUNCTION_SCRIPT]
    if not container.setdefault("image", image) and not image:
        version = ".".join(map(str, sys.version_info[:2]))
        raise SpecError("image", f"is needed on a cluster: one with Python {version} and the function's libraries.")
    container["image"] = image or container["image"]


def run_here(manifest: Manifest) -> None:
    """Paths within the project are relative, so that it can be moved."""
    container = _container(manifest)
    container.setdefault("image", "none")
    container["command"] = [escape(sys.executable), FUNCTION_SCRIPT]
    path = os.pathsep.join(_portable(Path(each)) for each in packing.own_search_path())
    container["env"] = [{"name": "PYTHONPATH", "value": escape(path)}, *(container.get("env") or ())]
    if sys.platform != "linux":
        manifest["spec"].pop("podReuse", None)


def run_from(manifest: Manifest, folder: Path) -> None:
    _container(manifest)["command"][-1] = escape(_portable(folder / FUNCTION_SCRIPT))


def fix_hashes(manifest: Manifest) -> None:
    """The order of a set of strings would differ from run to run."""
    container = _container(manifest)
    if "PYTHONHASHSEED" not in given_variables(manifest):
        seed = os.environ.get("PYTHONHASHSEED", "")
        container["env"] = [
            *(container.get("env") or ()),
            {"name": "PYTHONHASHSEED", "value": seed if seed.isdigit() else "0"},
        ]


def given_variables(manifest: Manifest) -> list[str]:
    return [each["name"] for each in _container(manifest).get("env") or ()]


def _portable(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _container(manifest: Manifest) -> Manifest:
    spec = manifest["spec"]
    if not (spec["template"].get("spec") or {}).get("containers"):
        raise SpecError("template", 'needs a container, as in {"spec": {"containers": [{"name": "main"}]}}.')
    return template.training_container(spec["template"]["spec"], spec.get("container"))


def _as_stored(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_stored, value))
    if isinstance(value, dict):
        return {key: _as_stored(each) for key, each in value.items()}
    is_numpy = type(value).__module__ == "numpy"
    return value.to_dict() if isinstance(value, Model) else value.tolist() if is_numpy else copy.deepcopy(value)


def objective_settings(objective: Objective) -> Manifest:
    """Returns what a trial needs to know which step's model to keep."""
    settings = {
        "metric": objective.metric,
        "bestSign": objective.best_sign,
        "secondary": list(objective.secondary),
        "conditions": [each.as_test() for each in objective.conditions],
    }
    target = objective.metric, "le" if objective.mode == "min" else "ge", objective.target
    return settings | ({} if objective.target is None else {"target": target})
