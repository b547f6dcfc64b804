"""How large a spec may be. Measured on the manifest, so that a refusal costs next to nothing."""

import json

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError

MAX_KIB = 256


def search_too_large(spec: Manifest) -> SpecError | None:
    size = _kib([spec.get("parameters"), spec.get("initialPoints")])
    advice = "Use a range in place of a long choice, or let the script look values up by number."
    message = f"and initialPoints come to {size} KiB as JSON; the limit is {MAX_KIB} KiB. {advice}"
    return SpecError("spec.parameters", message) if size > MAX_KIB else None


def template_too_large(template: object) -> SpecError | None:
    size = _kib(template)
    advice = "Every pod gets a copy, so keep scripts and data in a ConfigMap or the image."
    message = f"has {size} KiB as JSON; the limit is {MAX_KIB} KiB. {advice}"
    return SpecError("spec.template", message) if size > MAX_KIB else None


def _kib(value: object) -> int:
    return -(-len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")) // 1024)
