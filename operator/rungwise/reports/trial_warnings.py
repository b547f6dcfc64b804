"""A trial's warnings. Each has a code, so that it is given once and can be withdrawn."""

from rungwise import migrations
from rungwise.api.reasons import TrialPhase
from rungwise.api.report import MAX_WARNING_BYTES, MAX_WARNINGS
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import TrialStatus
from rungwise.api.warnings import ADVICE, SETTLED_BY_CLOSING, STOPS, WarningCode
from rungwise.reports import bounds


def by_code(status: TrialStatus) -> dict[str, str]:
    """Returns the warnings by their codes. One without a code stands for itself."""
    return {code or text: text for code, text in migrations.coded_warnings(status)}


def has(status: TrialStatus, code: str) -> bool:
    return code in (status.warning_codes or ())


def add(status: TrialStatus, code: str, message: str) -> None:
    """When there are too many, advice goes first, and what stops the search goes last."""
    if has(status, code):
        return
    pairs = [*migrations.coded_warnings(status), (str(code), bounds.head(message, MAX_WARNING_BYTES))]
    kept = sorted(pairs, key=lambda pair: (pair[0] not in STOPS, pair[0] in ADVICE))[:MAX_WARNINGS]
    _store(status, [pair for pair in pairs if pair in kept])


def stops(spec: TuningSpec, status: TrialStatus) -> set[str]:
    """Returns the codes for which this trial stops its search."""
    found = {code for code in status.warning_codes or () if code in STOPS}
    may_close = spec.metrics.source == "http" or spec.metrics.final_line
    if status.closing or (may_close and status.phase is not TrialPhase.SUCCEEDED):
        found -= SETTLED_BY_CLOSING
    return found - {WarningCode.SHARED_OUTPUT} if spec.parallelism == 1 else found


def withdraw(status: TrialStatus, code: str) -> None:
    if has(status, code):
        _store(status, [(other, text) for other, text in migrations.coded_warnings(status) if other != code])


def _store(status: TrialStatus, pairs: list[tuple[str, str]]) -> None:
    status.warning_codes, status.warnings = [code for code, _ in pairs] or None, [text for _, text in pairs]
