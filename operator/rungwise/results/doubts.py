"""A trial's warnings. Each has a code, so that it is given once and can be withdrawn."""

from enum import StrEnum
from itertools import zip_longest

from rungwise.api.trial import TrialStatus
from rungwise.results import bounds

_MAX_BYTES = 512


class Doubt(StrEnum):
    NO_OBJECTIVE_YET = "NoObjectiveYet"
    REPEAT_DIFFERS = "RepeatDiffers"
    TOO_MANY_METRICS = "TooManyMetrics"
    CUT_SHORT = "CutShort"


def by_code(status: TrialStatus) -> dict[str, str]:
    """A warning that was stored without a code stands for itself."""
    return {code or text: text for code, text in _pairs(status)}


def has(status: TrialStatus, doubt: Doubt) -> bool:
    return doubt in (status.warning_codes or ())


def add(status: TrialStatus, doubt: Doubt, message: str) -> None:
    if not has(status, doubt):
        _store(status, [*_pairs(status), (doubt.value, bounds.head(message, _MAX_BYTES))][: bounds.MAX_WARNINGS])


def withdraw(status: TrialStatus, doubt: Doubt) -> None:
    if has(status, doubt):
        _store(status, [(code, text) for code, text in _pairs(status) if code != doubt])


def _pairs(status: TrialStatus) -> list[tuple[str, str]]:
    return list(zip_longest(status.warning_codes or (), status.warnings, fillvalue=""))


def _store(status: TrialStatus, pairs: list[tuple[str, str]]) -> None:
    status.warning_codes, status.warnings = [code for code, _ in pairs] or None, [text for _, text in pairs]
