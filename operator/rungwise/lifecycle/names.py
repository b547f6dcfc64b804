"""Deterministic names, so that creating the same thing twice is harmless."""

import hashlib
import json
import re

from rungwise.api import API_VERSION
from rungwise.api.base import OwnerReference
from rungwise.api.spec import LOCKED_FIELDS, TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning, TuningStatus

_MAX_LABEL = 63
_MAX_STEM = 40  # Leaves room for the hash, index and attempt within one label or host name.
_PACE_FIELDS = {"parallelism", "suspend", "replacement_policy", "ttl_after_finished"}


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def label_value(name: str) -> str:
    return name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 11].rstrip('-.')}-{digest(name)}"


def child_name(tuning: Tuning, suffix: int | str) -> str:
    return f"{_stem(tuning)}-{digest(tuning.metadata.uid, 6)}-{suffix}"


def is_trial_of(tuning: Tuning, name: str) -> bool:
    """Or of an earlier Tuning of its name: adopted Trials keep theirs."""
    return re.fullmatch(rf"{re.escape(_stem(tuning))}-[0-9a-f]{{6}}-\d+", name) is not None


def _stem(tuning: Tuning) -> str:
    return tuning.name[:_MAX_STEM].replace(".", "-").rstrip("-")


def trial_index(name: str) -> int:
    return int(name.rpartition("-")[2])


def next_pod_name(trial: Trial) -> str:
    return f"{trial.name}-{trial.status.attempts + 1}"


def owned_by(owner: Tuning | Trial) -> OwnerReference:
    kind = "Tuning" if isinstance(owner, Tuning) else "TuningTrial"
    return OwnerReference(api_version=API_VERSION, kind=kind, name=owner.name, uid=owner.metadata.uid, controller=True)


def _hash_of(spec: TuningSpec, fields: set[str]) -> str:
    # Without defaults, so that a release that adds a field leaves stored hashes valid.
    return digest(spec.model_dump(mode="json", by_alias=True, include=fields, exclude_defaults=True))


def search_hash(spec: TuningSpec) -> str:
    return _hash_of(spec, {*LOCKED_FIELDS, "initial_points"}) + "r" * spec.reuse_is_implied


def meaning_hash(spec: TuningSpec) -> str:
    others = _hash_of(spec, set(LOCKED_FIELDS) - {"parameters"})
    return digest([others, [each.meaning for each in spec.parameters], spec.reuse_is_implied])


def is_same_search(status: TuningStatus, spec: TuningSpec) -> bool:
    """The first release stored no meaningHash."""
    if status.meaning_hash is None:
        return status.search_hash == search_hash(spec)
    return status.meaning_hash == meaning_hash(spec)


def template_hash(spec: TuningSpec) -> str:
    return _hash_of(spec, {"template", "gpus", "shared_memory", "arguments"})


def constraints_hash(spec: TuningSpec) -> str | None:
    return digest(spec.constraints) if spec.constraints else None


def work_hash(spec: TuningSpec) -> str:
    """Of the fields that decide how much there is to do."""
    return _hash_of(spec, set(TuningSpec.model_fields) - _PACE_FIELDS)
