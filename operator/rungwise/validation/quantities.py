"""Amounts of memory that Kubernetes accepts, but that nobody means: `512m` is half a byte."""

import re
from collections.abc import Iterator

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.pods import template

_MILLIBYTES = re.compile(r"(\d{1,9}(\.\d+)?)m")  # Longer ones are how Kubernetes writes 1.1Gi.


def typos(spec: TuningSpec) -> Iterator[tuple[SpecError, bool]]:
    """Each with whether it is fatal. A pod with such a request still runs."""
    for path, amount, is_fatal in _amounts(spec):
        if found := _MILLIBYTES.fullmatch(str(amount)):
            yield SpecError(path, f"{amount} is in thousandths of a byte. Did you mean {found[1]}Mi?"), is_fatal
        elif re.fullmatch(r"[1-9]\d{0,5}", str(amount)):
            yield SpecError(path, f"{amount} is in bytes. Add a unit, such as {amount}Mi or {amount}Gi."), is_fatal


def _amounts(spec: TuningSpec) -> Iterator[tuple[str, object, bool]]:
    if str(spec.shared_memory).endswith("m"):
        yield "spec.sharedMemory", spec.shared_memory, True
    for path, container in template.containers(template.pod_spec(spec)):
        for kind in ("limits", "requests"):
            amounts = (container.get("resources") or {}).get(kind) or {}
            for name in ("memory", "ephemeral-storage"):
                yield f"spec.template.spec.{path}.resources.{kind}.{name}", amounts.get(name), kind == "limits"
