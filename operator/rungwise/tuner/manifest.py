"""The Tuning that runs a packed function."""

import copy
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest, Model
from rungwise.api.errors import SpecError
from rungwise.pods import template
from rungwise.pods.placeholders import escape
from rungwise.tuner import packing

_TRIALS_PER_PROCESS = 1000


def build(name: str, own: Manifest, given: Mapping[str, Any]) -> Manifest:
    """`given` holds more fields of the spec. Its objective and parameters add to those of `own`."""
    more = {to_camel(key): _as_stored(value) for key, value in given.items()}
    spec = own | more | {"objective": own["objective"] | more.get("objective", {})}
    spec["parameters"] = [*own["parameters"], *more.get("parameters", ())]
    if spec.get("nodes", 1) == 1:
        spec.setdefault("podReuse", {"trialsPerPod": _TRIALS_PER_PROCESS})
    spec = {key: value for key, value in spec.items() if value is not None}
    spec.setdefault("template", {"spec": {"containers": [{"name": "main"}]}})
    return {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": {"name": name}, "spec": spec}


def run_in_image(manifest: Manifest, image: str | None) -> None:
    container = _container(manifest)
    container["command"] = container.get("command") or ["python"]
    container["command"] += [packing.SCRIPT]
    if not container.setdefault("image", image) and not image:
        version = ".".join(map(str, sys.version_info[:2]))
        raise SpecError("image", f"is needed on a cluster: one with Python {version} and the function's libraries.")
    container["image"] = image or container["image"]


def run_here(manifest: Manifest, folder: Path) -> None:
    container = _container(manifest)
    container.setdefault("image", "none")
    container["command"] = [escape(sys.executable), escape(str(folder / packing.SCRIPT))]
    path = {"name": "PYTHONPATH", "value": escape(os.pathsep.join(packing.own_search_path()))}
    container["env"] = [path, *(container.get("env") or ())]
    if sys.platform != "linux":
        manifest["spec"].pop("podReuse", None)


def _container(manifest: Manifest) -> Manifest:
    spec = manifest["spec"]
    if not (spec["template"].get("spec") or {}).get("containers"):
        raise SpecError("template", 'needs a container, as in {"spec": {"containers": [{"name": "main"}]}}.')
    return template.training_container(spec["template"]["spec"], spec.get("container"))


def _as_stored(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_stored, value))
    return value.to_dict() if isinstance(value, Model) else copy.deepcopy(value)
