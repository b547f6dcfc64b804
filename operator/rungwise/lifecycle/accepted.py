"""The last accepted spec, which stays in force while an edit is refused."""

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec

# No trial starts under a refused edit, so these are not recorded. A second copy could push a Tuning past etcd's limit.
_FOR_NEW_TRIALS = {"parameters", "initial_points", "constraints", "template", "fingerprints", "data", "requirements"}
# A user must be able to free the GPUs whatever else is wrong.
_ALWAYS_FROM_THE_EDIT = _FOR_NEW_TRIALS | {"suspend"}


def record(spec: TuningSpec) -> Manifest:
    """For status.acceptedSpec."""
    return spec.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude=_ALWAYS_FROM_THE_EDIT
    )


def in_force(refused: TuningSpec, recorded: Manifest | None) -> TuningSpec:
    if recorded is None:
        return refused
    return TuningSpec.model_validate(recorded | {name: getattr(refused, name) for name in _ALWAYS_FROM_THE_EDIT})
