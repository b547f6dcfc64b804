"""A trial's warnings. Each has a code, so that it is given once and can be withdrawn."""

import math
from enum import StrEnum
from itertools import zip_longest

from rungwise.api.report import MAX_WARNING_BYTES, MAX_WARNINGS
from rungwise.api.trial import TrialStatus
from rungwise.results import bounds

_QUOTE_LENGTH = 100


class Doubt(StrEnum):
    """The client sends a few more."""

    NO_OBJECTIVE_YET = "NoObjectiveYet"
    REPEAT_DIFFERS = "RepeatDiffers"
    STEPS_START_AGAIN = "StepsStartAgain"
    AFTER_FINAL = "AfterFinal"
    TWO_CLOSING_RESULTS = "TwoClosingResults"
    TARGET_LOST = "TargetLost"
    CUT_SHORT = "CutShort"
    NULL_LEFT_OUT = "NullLeftOut"
    TWICE_ON_A_LINE = "TwiceOnALine"
    TWO_KINDS_OF_LINE = "TwoKindsOfLine"
    NUMBER_CUT = "NumberCut"
    ALL_AT_ONCE = "AllAtOnce"
    LOG_GAP = "LogGap"
    TOO_MANY_METRICS = "TooManyMetrics"
    GPU_UNUSED = "GPUUnused"
    METRIC_MISSING = "MetricMissing"
    METRIC_UNCLEAR = "MetricUnclear"
    METRIC_LATE = "MetricLate"


ADVICE = frozenset({Doubt.TOO_MANY_METRICS, Doubt.GPU_UNUSED, Doubt.METRIC_LATE})
"""These say nothing against the result."""


def by_code(status: TrialStatus) -> dict[str, str]:
    """A warning that was stored without a code stands for itself."""
    return {code or text: text for code, text in _pairs(status)}


def has(status: TrialStatus, doubt: str) -> bool:
    return doubt in (status.warning_codes or ())


def add(status: TrialStatus, doubt: str, message: str) -> None:
    if not has(status, doubt):
        _store(status, [*_pairs(status), (str(doubt), bounds.head(message, MAX_WARNING_BYTES))][:MAX_WARNINGS])


def withdraw(status: TrialStatus, doubt: str) -> None:
    if has(status, doubt):
        _store(status, [(code, text) for code, text in _pairs(status) if code != doubt])


def same_number(one: float, other: float) -> bool:
    """Also if one is the other, printed with fewer decimals."""
    if math.isclose(one, other, rel_tol=1e-5) or not (math.isfinite(one) or math.isfinite(other)):
        return True
    return any(round(one, places) == other != 0 or round(other, places) == one != 0 for places in range(3, 9))


def quote(line: str, around: str = "") -> str:
    """A line of a log for a message, or the part of it that holds `around`."""
    line = " ".join("".join(each if each.isprintable() else " " for each in line[-4096:]).split())
    start = max(0, min(line.lower().find(around.lower()) - _QUOTE_LENGTH // 2, len(line) - _QUOTE_LENGTH))
    end = start + _QUOTE_LENGTH
    return f"`{'...' * (start > 0)}{line[start:end]}{'...' * (end < len(line))}`"


def unread_line(metric: str, line: str) -> str:
    return (
        f"{metric} is in the log, but no value could be read from {quote(line, metric)}. Set metrics.pattern, and "
        "try it with `rungwise validate FILE --log LOG`."
    )


def _pairs(status: TrialStatus) -> list[tuple[str, str]]:
    return list(zip_longest(status.warning_codes or (), status.warnings, fillvalue=""))


def _store(status: TrialStatus, pairs: list[tuple[str, str]]) -> None:
    status.warning_codes, status.warnings = [code for code, _ in pairs] or None, [text for _, text in pairs]
