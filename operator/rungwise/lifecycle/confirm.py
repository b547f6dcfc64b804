"""spec.confirm: which points are run again, and which of them is best on those fresh runs alone."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import mean

from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.trial import Metrics, Trial
from rungwise.api.tuning import Best, Finalist
from rungwise.api.values import identity
from rungwise.results import significance
from rungwise.results.record import Leaderboard, result_of
from rungwise.search import Params
from rungwise.search.given_points import matches, read_point

_MAX_STORED = 16


@dataclass
class Candidate:
    """One point, with its repeats."""

    objective: Objective
    first: Trial
    """The search's trial. For a baseline, or if that trial has been deleted, the first repeat."""
    repeats: list[Trial]
    is_wanted: bool
    """False for a finalist of an earlier end of the search."""
    is_baseline: bool = False

    @property
    def name(self) -> str:
        return self.first.spec.repeat_of or self.first.name

    @cached_property
    def completed(self) -> list[Trial]:
        return [each for each in self.repeats if each.status.phase is TrialPhase.SUCCEEDED]

    @cached_property
    def values(self) -> list[float]:
        return [each.status.value or 0 for each in self.completed]

    @cached_property
    def means(self) -> Metrics:
        """Of the objective, and of each secondary metric that every run gave."""
        results = [
            result.metrics or {} for each in self.completed if (result := result_of(self.objective, each.status))
        ]
        means: Metrics = {self.objective.metric: float(mean(self.values))} if self.values else {}
        for name in self.objective.secondary:
            if (values := [each[name] for each in results if name in each]) and len(values) == len(results):
                not_finite = next((each for each in values if isinstance(each, str)), None)
                means[name] = not_finite or float(mean(map(float, values)))
        return means

    @property
    def diverged(self) -> int:
        return sum(each.status.reason == Reason.DIVERGED for each in self.repeats)

    @property
    def is_tested(self) -> bool:
        """A repeat that failed or was cancelled says nothing about the point."""
        return bool(self.values or self.diverged)

    @property
    def can_win(self) -> bool:
        return bool(self.values) and self.objective.assess(self.means).is_feasible

    def merit(self) -> tuple[bool, float, float]:
        """A mean leaves out the runs that diverged, so their share comes before it."""
        loss = self.objective.loss(float(self.means.get(self.objective.metric, 0)))
        return not self.can_win, self.diverged / max(1, self.diverged + len(self.values)), loss


class Confirmation:
    def __init__(self, spec: TuningSpec, trials: dict[int, Trial], leaderboard: Leaderboard) -> None:
        self._spec, self._trials, self._leaderboard = spec, trials, leaderboard
        self._repeats: dict[str, set[int]] = {}  # by point
        self.live: set[int] = set()
        self.baseline: Params = {}
        with contextlib.suppress(SpecError):  # The spec is then refused, and no repeat starts.
            self.baseline = read_baseline(spec)

    def put(self, repeat: Trial, present: bool) -> None:
        same = self._repeats.setdefault(key := identity(repeat.spec.params), set())
        (same.add if present else same.discard)(repeat.index)
        (self.live.add if present and not repeat.status.finished else self.live.discard)(repeat.index)
        if not same:
            del self._repeats[key]

    def candidates(self) -> list[Candidate]:
        """The finalists in the search's order, and then the other points that have repeats, but no former baseline."""
        if (confirm := self._spec.confirm) is None:
            return []
        objective, found = self._spec.objective, dict[str, Candidate]()
        groups = {key: [self._trials[index] for index in sorted(same)] for key, same in self._repeats.items()}
        for trial in (self._trials[index] for index in islice(self._leaderboard, confirm.top)):
            key = identity(trial.spec.params)
            found[key] = Candidate(objective, trial, groups.get(key, []), is_wanted=True)
        for key, repeats in sorted(groups.items(), key=lambda item: item[1][0].index):
            found.setdefault(key, Candidate(objective, self._original(repeats[0]), repeats, is_wanted=False))
        if baseline := self._find_baseline(list(found.values())):
            baseline.is_baseline = baseline.is_wanted = True
        return [each for each in found.values() if each.is_wanted or not each.first.spec.baseline]

    def _original(self, repeat: Trial) -> Trial:
        index = (repeat.spec.repeat_of or "").rpartition("-")[2]
        return self._trials.get(int(index), repeat) if index.isdecimal() else repeat

    def _find_baseline(self, candidates: list[Candidate]) -> Candidate | None:
        given = self.baseline
        for each in candidates if given else ():
            params = each.first.spec.params
            active = {name: value for name, value in given.items() if name in params}
            if any(repeat.spec.baseline for repeat in each.repeats) and matches(active, params):
                return each
        searched = {each.name for each in self._spec.parameters if each.float or each.int or each.choice}
        for place, each in enumerate(candidates if given else ()):  # What it leaves out is the winner's.
            params = each.first.spec.params
            if matches(given, params) and (place == 0 or searched & params.keys() <= given.keys()):
                return each
        return None

    def due(self) -> int:
        """How many repeats have yet to start, if the finalists stay as they are."""
        confirm, wanted = self._spec.confirm, [each for each in self.candidates() if each.is_wanted]
        if confirm is None:
            return 0
        lacks_baseline = bool(self.baseline) and not any(each.is_baseline for each in wanted)
        return (confirm.repeats if lacks_baseline else 0) + sum(
            max(0, confirm.repeats - len(each.repeats)) for each in wanted
        )

    def ranked(self) -> list[Candidate]:
        return sorted((each for each in self.candidates() if each.repeats), key=Candidate.merit)

    def winner(self) -> Best | None:
        """None until the search's own winner has had its chance, and while the others' first runs are under way."""
        candidates = self.candidates() if self._repeats else []
        untested = [each for each in candidates if each.is_wanted and not each.is_tested]
        if not candidates or (untested and (self.live or untested[0] is candidates[0])):
            return None
        best, objective = min(candidates, key=Candidate.merit), self._spec.objective
        if not best.can_win:
            return None
        shown = best.first if best.first.status.phase is TrialPhase.SUCCEEDED else best.completed[0]
        result, means = result_of(objective, shown.status), dict(best.means)
        assert result is not None
        return Best(
            trial=best.first.name,
            value=float(means.pop(objective.metric)),
            step=result.step,
            params=best.first.spec.params,
            checkpoint=result.checkpoint,
            provisional=False,
            metrics=means or None,
            runs=len(best.values),
        )

    def finalists(self) -> list[Finalist]:
        """The best first."""
        ranked = self.ranked()
        dropped = [each for each in ranked[1:] if not each.is_wanted][::-1][: max(0, len(ranked) - _MAX_STORED)]
        return [_finalist(each) for each in ranked if not any(each is other for other in dropped)]


def read_baseline(spec: TuningSpec) -> Params:
    return read_point((spec.confirm and spec.confirm.baseline) or {}, spec.parameters, "spec.confirm.baseline")


def _finalist(candidate: Candidate) -> Finalist:
    first, values = candidate.first, candidate.values
    low, high = significance.interval(values) if len(values) > 1 else (None, None)
    return Finalist(
        trial=candidate.name,
        params=first.spec.params,
        runs=len(values),
        mean=float(mean(values)) if values else None,
        low=low,
        high=high,
        search_value=None if first.is_repeat else first.status.value,
        baseline=candidate.is_baseline or None,
        diverged=candidate.diverged or None,
        infeasible=(bool(values) and not candidate.can_win) or None,
    )
