"""The codes of the warnings that a trial can have."""

from enum import StrEnum


class WarningCode(StrEnum):
    """These are the operator's codes. The client sends a few more."""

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
    METRIC_LATE = "MetricLate"


ADVICE = frozenset({WarningCode.TOO_MANY_METRICS, WarningCode.GPU_UNUSED, WarningCode.METRIC_LATE})
"""Warnings with these codes say nothing against the result."""
