"""Values in a manifest that Kubernetes would change without a word."""

from collections.abc import Iterator
from typing import Any

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec


def whole_floats(written: Manifest, spec: TuningSpec) -> Iterator[str]:
    """`written` is the spec as it stood in the file, where 1.0 is not yet 1."""
    for position, (entry, parameter) in enumerate(zip(written["parameters"], spec.parameters, strict=True)):
        values = entry.get("choice") or [entry.get("value")]
        changed = (
            leaf
            for value in values
            for _, leaf in _leaves(value)
            if isinstance(leaf, float) and leaf.is_integer() and not (leaf is value and parameter.gives_floats)
        )
        if parameter.type is None and (first := next(changed, None)) is not None:
            yield (
                f"spec.parameters[{position}]: Kubernetes stores {first!r} as {int(first)}, and that is what the "
                f"script gets for {parameter.name}. Add `type: float` to keep it a float, or `type: mixed` to agree."
            )


def dropped_nulls(written: Manifest) -> Iterator[str]:
    for field in ("parameters", "initialPoints"):
        for position, entry in enumerate(written.get(field) or ()):
            given = (
                entry if field == "initialPoints" else {key: entry[key] for key in ("value", "choice") if key in entry}
            )
            path = next((path for path, leaf in _leaves(given) if leaf is None and not path.endswith("]")), None)
            if path is not None:
                yield (
                    f"spec.{field}[{position}]{path} is null, which `kubectl apply` drops. Use `kubectl apply "
                    "--server-side` or `rungwise run`" + (", or write `choice: [null]`." if path == ".value" else ".")
                )


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _leaves(item, f"{path}[{position}]")
    else:
        yield path, value
