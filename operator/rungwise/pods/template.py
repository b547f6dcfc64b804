"""Reads the user's pod template."""

import re
from collections.abc import Iterator

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec

DEFAULT_GRACE_SECONDS = 30


def pod_spec(spec: TuningSpec) -> Manifest:
    found = spec.template.get("spec")
    return found if isinstance(found, dict) else {}


def containers(pod: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Each container of a pod spec, init containers too, with its path."""
    for group in ("initContainers", "containers"):
        for position, container in enumerate(pod.get(group) or ()):
            yield f"{group}[{position}]", container


def training_container(pod: Manifest, name: str | None) -> Manifest:
    """Empty if there is none by that name."""
    return next((each for each in pod.get("containers") or () if name in (None, each.get("name"))), {})


def limits(container: Manifest) -> Manifest:
    return (container.get("resources") or {}).get("limits") or {}


def is_gpu(spec: TuningSpec, resource: str) -> bool:
    return resource == spec.gpus.resource or bool(re.search(r"/(gpu|mig-|i915$|xe$)", resource))


def template_gpus(spec: TuningSpec) -> dict[str, object]:
    """The GPU limits that the template sets itself, on the training container."""
    own = limits(training_container(pod_spec(spec), spec.container))
    return {resource: amount for resource, amount in own.items() if is_gpu(spec, resource)}


def gpu_count(spec: TuningSpec) -> int:
    own = template_gpus(spec)
    return sum(int(str(amount)) for amount in own.values() if str(amount).isdecimal()) if own else spec.gpus.count


def grace_seconds(pod: Manifest) -> float:
    grace = pod.get("terminationGracePeriodSeconds")
    return grace if isinstance(grace, int) else DEFAULT_GRACE_SECONDS


def texts(container: Manifest) -> Iterator[tuple[str, str, bool]]:
    """Each place where a placeholder may stand: its path, its text, and whether it is an argument."""
    for key in ("command", "args"):
        for position, argument in enumerate(container.get(key) or ()):
            yield f"{key}[{position}]", argument, True
    for position, variable in enumerate(container.get("env") or ()):
        if variable.get("value") is not None:
            yield f"env[{position}].value", variable["value"], False
