"""Reads the user's pod template."""

import re
from collections.abc import Iterator

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec

DEFAULT_GRACE_SECONDS = 30
_OF_THE_POD = {"emptyDir", "ephemeral", "configMap", "secret", "downwardAPI", "projected", "image"}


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


def lasting_mounts(spec: TuningSpec) -> list[Manifest]:
    """Returns the training container's mounts in which what a trial writes outlives its pod."""
    pod = pod_spec(spec)
    lasting = {
        volume.get("name")
        for volume in pod.get("volumes") or ()
        for kind, source in volume.items()
        if kind not in _OF_THE_POD and isinstance(source, dict) and not source.get("readOnly")
    }
    mounts = training_container(pod, spec.container).get("volumeMounts") or ()
    return [each for each in mounts if each.get("name") in lasting and not each.get("readOnly")]


def interpreter(container: Manifest) -> str:
    """Returns the Python that the container's image has."""
    first = (container.get("command") or [""])[0]
    return str(first) if re.search(r"(^|/)python[\d.]*$", first) else "python3"


def limits(container: Manifest) -> Manifest:
    return (container.get("resources") or {}).get("limits") or {}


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
