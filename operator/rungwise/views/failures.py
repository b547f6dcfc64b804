"""A search's failed and diverged trials, by their cause."""

import re
from collections import defaultdict
from dataclasses import dataclass

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import TrialStatus
from rungwise.sdk import Results
from rungwise.views import summary, text

_NUMBER = re.compile(r"\b(0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?)\b")


@dataclass(frozen=True)
class Failure:
    reason: str
    message: str
    """This is the latest trial's."""
    trials: list[int]


def failures(results: Results) -> list[Failure]:
    """Returns the commonest cause first."""
    groups = defaultdict(list)
    for trial in summary.search_trials(results):
        if trial.status.phase is TrialPhase.FAILED or trial.status.reason == Reason.DIVERGED:
            groups[trial.status.reason or "", _cause(trial.status)].append(trial)
    found = (
        Failure(reason, text.as_on_a_terminal(trials[-1].status.message or ""), [each.index for each in trials])
        for (reason, _), trials in groups.items()
    )
    return sorted(found, key=lambda each: -len(each.trials))


def _cause(status: TrialStatus) -> str:
    """Errors that differ only in their numbers, such as a tensor's shape, have one cause."""
    ending, _, error = (status.message or "").partition(": ")
    if status.reason == Reason.DIVERGED:
        return error
    if status.reason in (Reason.ERROR, Reason.START_FAILED):
        return ending if "(SIG" in ending and "Error" not in error else ending + _NUMBER.sub("0", error)
    return ""
