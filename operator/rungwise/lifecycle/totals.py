"""Counts of how a Tuning's trials have fared, kept up to date as each one changes."""

from collections import Counter
from collections.abc import Iterable

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle.failures import FailureCount
from rungwise.lifecycle.gpu_use import GpuLoads
from rungwise.logs.units import UnitsSeen
from rungwise.reports import trial_warnings
from rungwise.results.ranking import Ranking
from rungwise.results.record import Role
from rungwise.results.search_warnings import Completions


class Totals:
    def __init__(self, spec: TuningSpec) -> None:
        self.trials = Counter[tuple[TrialPhase, str]]()
        """The trials are counted by phase and reason."""
        self.stalls = self.disruptions = self.with_objective = 0
        self.with_progress = 0
        """This many healthy trials reported more than their end."""
        self.silences = Ranking()
        """The healthy trials are in order of their longest silence."""
        self.failures, self.failure_times = FailureCount(), Ranking()
        self.warned: dict[str, Ranking] = {}
        """For each code, these trials have such a warning."""
        self.stopping: dict[str, Ranking] = {}
        """The same for the warnings that stop the search."""
        self.gpu_loads = GpuLoads()
        self._spec, self.completions, self.units = spec, Completions(spec), UnitsSeen(spec)

    def add(self, trial: Trial, role: Role, sign: int) -> None:
        """With a sign of -1, this takes the trial out again."""
        status, index, present = trial.status, trial.index, sign > 0
        self.trials[status.phase, status.reason or ""] += sign
        self.stalls += sign * status.stalls
        self.disruptions += sign * status.disruptions
        self.failure_times.set(index, status.finished_at if present and status.phase is TrialPhase.FAILED else None)
        if role is Role.ABANDONED:
            return
        is_healthy = status.phase is TrialPhase.SUCCEEDED or status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG)
        self.with_objective += sign * bool(status.last or status.closing or status.rungs)
        self.with_progress += sign * (is_healthy and bool(status.rungs or " " in (status.curve or "")))
        self.silences.set(index, status.longest_silence if present and is_healthy else None)
        self.gpu_loads.set(trial, present and is_healthy)
        if role is Role.SEARCH:
            self.completions.add(trial, sign)
        self.units.add(status.attempt.log_context if status.attempt else None, sign)
        if status.warnings:
            _mark(self.warned, trial_warnings.by_code(status), index, present)
            _mark(self.stopping, trial_warnings.stops(self._spec, status), index, present)

    def count(self, phase: TrialPhase) -> int:
        return sum(number for (its_phase, _), number in self.trials.items() if its_phase is phase)

    def latest_failures(self, count: int) -> list[int]:
        return [self.failure_times.index(-place) for place in range(1, min(count, len(self.failure_times)) + 1)]


def _mark(by_code: dict[str, Ranking], codes: Iterable[str], index: int, present: bool) -> None:
    for code in codes:
        by_code.setdefault(code, Ranking()).set(index, index if present else None)
        if not by_code[code]:
            del by_code[code]
