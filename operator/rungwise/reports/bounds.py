"""What keeps a Trial small, whatever its script reports or prints."""

import json
import math
from collections.abc import Collection, Mapping

from rungwise.api.trial import MAX_TRIAL_BYTES, Trial, TrialStatus, unpack

MAX_CURVE_POINTS = 128
MAX_HISTORY_POINTS = 64
MAX_HISTORY_BYTES = 4096
MAX_LOG_BYTES = 4096
MAX_METRICS_BYTES = 3072
MAX_MESSAGE_BYTES = 1024
MAX_RUNS = 8
_METADATA_BYTES = 2304  # Labels, owner and managedFields, which the API server adds to.

Curve = list[tuple[float, float]]


def thin(curve: Curve, most: int = MAX_CURVE_POINTS) -> Curve:
    """Keep the first point in each stretch of steps, and the last point.

    The stretches are a power of two wide, so thinning again after more points came keeps the spacing even.
    """
    if len(curve) <= most:
        return curve
    span = curve[-1][0] - curve[0][0]
    width = 2.0 ** math.ceil(math.log2(max(span / (most - 3), 1e-200)))
    firsts = {step // width: (step, value) for step, value in reversed(curve[:-1])}
    return [*reversed(firsts.values()), curve[-1]]


def pack(curve: Curve) -> str | None:
    return " ".join(f"{step:.15g}:{value:.6g}" for step, value in thin(curve)) or None


def pack_history(curves: Mapping[str, Curve], max_bytes: int = MAX_HISTORY_BYTES) -> dict[str, str] | None:
    """All curves are thinned alike until they fit together."""
    for most in (MAX_HISTORY_POINTS, 40, 24, 12, 5):
        packed = {name: text for name, curve in curves.items() if (text := pack(thin(curve, most)))}
        if sum(len(name.encode()) + len(text) + 6 for name, text in packed.items()) <= max_bytes:
            break
    return packed or None


def _stored_size(text: str) -> int:
    # Go writes <, > and & as six-byte escapes.
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) + 5 * sum(map(text.count, "<>&"))


def tail(text: str, max_bytes: int = MAX_LOG_BYTES) -> str:
    text = text[-max_bytes:]
    while (excess := _stored_size(text) - max_bytes) > 0:
        text = text[max(1, excess // 6) :]
    return text


def head(text: str, max_bytes: int = MAX_MESSAGE_BYTES) -> str:
    return text if _stored_size(text) <= max_bytes else tail(text[:max_bytes][::-1], max_bytes - 3)[::-1] + "..."


def log_tail(log: str) -> str:
    """The end of a log as a terminal would have left it: a progress bar's redraws do not push out the error."""
    lines = log.encode(errors="replace").decode().replace("\0", "").split("\n")
    return tail("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def metric_bytes(name: str) -> int:
    return len(name.encode()) + 28


def fit(trial: Trial, status: TrialStatus, secondary: Collection[str] = ()) -> TrialStatus:
    """Gives up detail if many parts are near their limits at once. Results, secondary metrics and checkpoints stay."""
    if _fits(trial, status):
        return status
    status = status.model_copy()
    status.history = pack_history({name: unpack(packed) for name, packed in (status.history or {}).items()}, 1024)
    if _fits(trial, status):
        return status
    status.history = None
    if _fits(trial, status):
        return status
    status.curve = pack(thin(status.points(), 8))
    status.log_tail = status.log_tail and tail(status.log_tail, 768)
    status.message = status.message and head(status.message, 300)
    status.metrics = dict(
        item for place, item in enumerate(status.metrics.items()) if place < 4 or item[0] in secondary
    )
    status.runs, status.former_bests, status.attributes, status.gpus = status.runs[-1:], None, None, None
    status.warnings, status.warning_codes = status.warnings[:1], status.warning_codes and status.warning_codes[:1]
    return status


def _fits(trial: Trial, status: TrialStatus) -> bool:
    spec_bytes = len(trial.spec.model_dump_json(exclude_none=True))
    status_bytes = _stored_size(status.model_dump_json(exclude_none=True, by_alias=True).replace('"', "'"))
    return _METADATA_BYTES + spec_bytes + status_bytes <= MAX_TRIAL_BYTES
