"""Hashes of parts of a spec. They are stored, so the same spec must give the same hash in every release."""

import hashlib
import json

from rungwise.api.spec import LOCKED_FIELDS, TuningSpec

_PACE_FIELDS = {"parallelism", "suspend", "replacement_policy", "ttl_after_finished", "on_change", "revision_answer"}


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _hash_of(spec: TuningSpec, fields: set[str]) -> str:
    # Without defaults, so that a release that adds a field leaves stored hashes valid.
    if spec.search.algorithm == "tpe":  # It was the default when the first hashes were stored.
        spec = spec.model_copy(update={"search": spec.search.model_copy(update={"algorithm": None})})
    return digest(spec.model_dump(mode="json", by_alias=True, include=fields, exclude_defaults=True))


def search_hash(spec: TuningSpec) -> str:
    return _hash_of(spec, {*LOCKED_FIELDS, "initial_points"}) + "r" * spec.reuse_is_implied


def meaning_hash(spec: TuningSpec) -> str:
    others = _hash_of(spec, set(LOCKED_FIELDS) - {"parameters"})
    return digest([others, [each.meaning for each in spec.parameters], spec.reuse_is_implied])


def template_hash(spec: TuningSpec) -> str:
    return _hash_of(spec, {"template", "gpus", "shared_memory", "arguments", "fingerprints", "data", "requirements"})


def constraints_hash(spec: TuningSpec) -> str | None:
    return digest(spec.constraints) if spec.constraints else None


def work_hash(spec: TuningSpec) -> str:
    """Returns a hash of the fields that decide how much there is to do."""
    return _hash_of(spec, set(TuningSpec.model_fields) - _PACE_FIELDS)
