"""When a search must stop and ask, because its result would rest on a guess or could mean nothing."""

from collections.abc import Iterator

from rungwise.api.warnings import SETTLED_BY_CLOSING, WarningCode
from rungwise.lifecycle.state import TuningState
from rungwise.reports import trial_warnings
from rungwise.results.search_warnings import wrong_mode


def question(state: TuningState) -> str | None:
    """Returns the message of AmbiguousResult. It follows from the trials, so whatever removes the cause carries on."""
    for code, message in _findings(state):
        if code not in state.spec.accept_warnings:
            return f"{message} Nothing is deleted. To go on all the same, add {code} to spec.acceptWarnings."
    return None


def _findings(state: TuningState) -> Iterator[tuple[str, str]]:
    for code, indexes in sorted(
        state.totals.stopping.items(), key=lambda item: (item[0] in SETTLED_BY_CLOSING, item[0])
    ):
        trial = state.trials[indexes.index(0)]
        yield code, f"{trial.name}: {trial_warnings.by_code(trial.status)[code]}"
    yield from of_the_search(state)


def of_the_search(state: TuningState) -> Iterator[tuple[str, str]]:
    """Yields what no single trial shows."""
    leader = state.table.leaderboard.leader
    point = None if leader is None else state.table.rows[leader].point
    if point and (message := wrong_mode(state.spec.objective, point.value)):
        yield WarningCode.WRONG_MODE, message
    if message := state.totals.completions.no_effect():
        yield WarningCode.NO_EFFECT, message
    if message := state.totals.units.mixed():
        yield WarningCode.MIXED_UNITS, message
