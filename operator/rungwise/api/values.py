"""Parameter values as JSON: their size, and when two of them are the same."""

import json

from pydantic import JsonValue

from rungwise.api.base import whole

Params = dict[str, JsonValue]

MAX_PARAMS_BYTES = 4096

_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def json_size(value: object) -> int:
    """Raises ValueError or TypeError for what JSON cannot hold."""
    return len(_compact(value))


def identity(value: JsonValue) -> str:
    """The same for a value and for what Kubernetes gives back: 1.0 is 1 and maps have no order, but true is not 1."""
    return _sorted(_as_stored(value))


def brief(value: JsonValue) -> str:
    """A value for a message."""
    text = json.dumps(value)
    return text if len(text) <= 200 else text[:200] + "..."


def _as_stored(value: JsonValue) -> JsonValue:
    if isinstance(value, float):
        return whole(value)
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    return value
