"""A trial's warnings. Each has a code, so that it is given once and can be withdrawn."""

from rungwise import migrations
from rungwise.api.report import MAX_WARNING_BYTES, MAX_WARNINGS
from rungwise.api.trial import TrialStatus
from rungwise.reports import bounds


def by_code(status: TrialStatus) -> dict[str, str]:
    """Returns the warnings by their codes. One without a code stands for itself."""
    return {code or text: text for code, text in migrations.coded_warnings(status)}


def has(status: TrialStatus, code: str) -> bool:
    return code in (status.warning_codes or ())


def add(status: TrialStatus, code: str, message: str) -> None:
    if not has(status, code):
        _store(
            status,
            [*migrations.coded_warnings(status), (str(code), bounds.head(message, MAX_WARNING_BYTES))][:MAX_WARNINGS],
        )


def withdraw(status: TrialStatus, code: str) -> None:
    if has(status, code):
        _store(status, [(other, text) for other, text in migrations.coded_warnings(status) if other != code])


def _store(status: TrialStatus, pairs: list[tuple[str, str]]) -> None:
    status.warning_codes, status.warnings = [code for code, _ in pairs] or None, [text for _, text in pairs]
