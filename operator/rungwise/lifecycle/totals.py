"""Sums over a Tuning's trials, kept up to date as each one changes."""

from collections import Counter
from dataclasses import dataclass, field

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import TrialStatus
from rungwise.lifecycle.costs import held_seconds
from rungwise.results.sums import Sum


@dataclass
class Totals:
    trials: Counter[tuple[TrialPhase, str]] = field(default_factory=Counter)
    """By phase and reason."""
    gpu_seconds: dict[TrialPhase, Sum] = field(default_factory=lambda: {phase: Sum() for phase in TrialPhase})
    held_seconds: Sum = field(default_factory=Sum)
    """What budget.gpuTime counts."""
    stepless: int = 0
    """Trials that ran and reported no step. budget.steps counts one for each, or it might never be spent."""
    steps_used: Sum = field(default_factory=Sum)
    stalls: int = 0
    disruptions: int = 0
    with_objective: int = 0
    with_progress: int = 0
    """Healthy trials that reported more than their end."""

    def add(self, status: TrialStatus, in_search: bool, sign: int) -> None:
        """With a sign of -1, takes the trial out again."""
        self.trials[status.phase, status.reason or ""] += sign
        self.gpu_seconds[status.phase].add(status.gpu_seconds, sign)
        self.held_seconds.add(held_seconds(status), sign)
        self.stepless += sign * (bool(status.runs) and not status.steps_used)
        self.steps_used.add(status.steps_used, sign)
        self.stalls += sign * status.stalls
        self.disruptions += sign * status.disruptions
        if in_search:
            self.with_objective += sign * bool(status.last or status.closing or status.rungs)
            self.with_progress += sign * (is_healthy(status) and bool(status.rungs or " " in (status.curve or "")))

    def count(self, phase: TrialPhase) -> int:
        return sum(number for (counted, _), number in self.trials.items() if counted is phase)


def is_healthy(status: TrialStatus) -> bool:
    return status.phase is TrialPhase.SUCCEEDED or status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG)
