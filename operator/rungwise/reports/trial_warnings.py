"""A trial's warnings. Each has a code, so that it is given once and can be withdrawn."""

from itertools import zip_longest

from rungwise.api.report import MAX_WARNING_BYTES, MAX_WARNINGS
from rungwise.api.trial import TrialStatus
from rungwise.reports import bounds


def by_code(status: TrialStatus) -> dict[str, str]:
    """A warning that was stored without a code stands for itself."""
    return {code or text: text for code, text in _pairs(status)}


def has(status: TrialStatus, code: str) -> bool:
    return code in (status.warning_codes or ())


def add(status: TrialStatus, code: str, message: str) -> None:
    if not has(status, code):
        _store(status, [*_pairs(status), (str(code), bounds.head(message, MAX_WARNING_BYTES))][:MAX_WARNINGS])


def withdraw(status: TrialStatus, code: str) -> None:
    if has(status, code):
        _store(status, [(other, text) for other, text in _pairs(status) if other != code])


def _pairs(status: TrialStatus) -> list[tuple[str, str]]:
    return list(zip_longest(status.warning_codes or (), status.warnings, fillvalue=""))


def _store(status: TrialStatus, pairs: list[tuple[str, str]]) -> None:
    status.warning_codes, status.warnings = [code for code, _ in pairs] or None, [text for _, text in pairs]
