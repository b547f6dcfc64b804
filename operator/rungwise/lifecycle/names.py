"""Deterministic names, so that creating the same thing twice is harmless."""

import re

from rungwise.api import API_VERSION
from rungwise.api.base import OwnerReference
from rungwise.api.hashes import digest
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning

_MAX_LABEL = 63
_MAX_STEM = 40  # Leaves room for the hash, index and attempt within one label or host name.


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
