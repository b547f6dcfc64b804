"""The codes of the warnings that a trial can have."""

from enum import StrEnum


class WarningCode(StrEnum):
    """These are the codes of the operator and the client. A script may send others."""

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
    LONGER_NAME = "LongerName"
    DECIMAL_MARK = "DecimalMark"
    MIXED_UNITS = "MixedUnits"
    EXTRA_VALUE = "ExtraValue"
    WRONG_MODE = "WrongMode"
    NO_EFFECT = "NoEffect"
    UNREAD_PARAMETER = "UnreadParameter"
    SHARED_OUTPUT = "SharedOutput"
    NOT_SHARED = "NotShared"
    NOT_KEPT = "NotKept"
    ALL_AT_ONCE = "AllAtOnce"
    LOG_GAP = "LogGap"
    TOO_MANY_METRICS = "TooManyMetrics"
    GPU_UNUSED = "GPUUnused"
    NOT_JOINED = "NotJoined"
    CACHE_LOST = "CacheLost"
    METRIC_MISSING = "MetricMissing"
    METRIC_LATE = "MetricLate"


ADVICE = frozenset({WarningCode.TOO_MANY_METRICS, WarningCode.GPU_UNUSED, WarningCode.METRIC_LATE})
ADVICE |= {WarningCode.NOT_SHARED, WarningCode.NOT_KEPT, WarningCode.CACHE_LOST}
"""Warnings with these codes say nothing against the result."""
SETTLED_BY_CLOSING = frozenset({WarningCode.REPEAT_DIFFERS, WarningCode.STEPS_START_AGAIN, WarningCode.EXTRA_VALUE})
"""These leave a trial's result in doubt only if it ends without a closing result."""
STOPS = SETTLED_BY_CLOSING | {WarningCode.TWO_CLOSING_RESULTS, WarningCode.UNREAD_PARAMETER, WarningCode.SHARED_OUTPUT}
STOPS |= {WarningCode.TWICE_ON_A_LINE, WarningCode.TWO_KINDS_OF_LINE, WarningCode.LONGER_NAME, WarningCode.DECIMAL_MARK}
STOPS |= {WarningCode.NOT_JOINED}
"""A trial with one of these stops its search as AmbiguousResult."""
