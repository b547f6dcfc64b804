"""The phase after the search: which points are run again, what that costs, and which is best on those runs alone."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import mean

from rungwise import migrations
from rungwise.api.errors import SpecError
from rungwise.api.reasons import INTERRUPTIONS, Reason, TrialPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Metrics
from rungwise.api.tuning import Best, Finalist, TuningStatus
from rungwise.api.values import Params, identity
from rungwise.lifecycle.names import trial_index
from rungwise.reports import secondary
from rungwise.results import significance
from rungwise.results.ranking import mark
from rungwise.results.record import Role, TrialResult
from rungwise.results.table import Table
from rungwise.schedulers.base import Scheduler
from rungwise.search.given_points import matches, read_point

_MAX_STORED = 16


@dataclass(frozen=True)
class Repeat:
    """Runs a finalist or the baseline again. Without `of` it is the baseline's first run, and `params` the winner's."""

    params: Params
    of: str | None
    is_baseline: bool


@dataclass
class Candidate:
    """A point, with what its repeats have shown."""

    figures: Finalist
    repeats: list[TrialResult]
    started: int
    """This many repeats have been started, with those of a whole set whose Trials are deleted."""
    was_baseline: bool
    is_wanted: bool = False
    """False for a finalist of an earlier end of the search."""

    @property
    def is_tested(self) -> bool:
        """A repeat that failed or was cancelled says nothing about the point."""
        return _tests(self.figures) > 0

    @property
    def can_win(self) -> bool:
        return self.figures.mean is not None and not self.figures.infeasible


class Confirm:
    """A finalist's stored figures stand for as long as its Trials show fewer runs, so deleting them loses nothing."""

    def __init__(self, spec: TuningSpec, table: Table, stored: TuningStatus) -> None:
        self._spec, self._table, self._counted_below = spec, table, max(stored.next_index, stored.first_index)
        self._repeats: dict[str, dict[int, TrialResult]] = {}  # by point and index
        self.live: set[int] = set()
        self.started, self.search_ended_with = stored.repeats_started, stored.search_ended_with
        self.scheduler = Scheduler(_for_repeats(spec))
        self.baseline: Params = {}
        with contextlib.suppress(SpecError):  # The spec is then refused, and no repeat starts.
            self.baseline = read_baseline(spec)
        self.note_stored(stored)

    def put(self, repeat: TrialResult) -> None:
        same = self._repeats.setdefault(identity(repeat.params), {})
        self.started += repeat.index not in same and repeat.index >= self._counted_below
        same[repeat.index] = repeat
        mark(self.live, repeat.index, repeat.is_live)

    def remove(self, result: TrialResult) -> None:
        self._repeats.get(identity(result.params), {}).pop(result.index, None)
        self.live.discard(result.index)

    def note_stored(self, status: TuningStatus) -> None:
        self._recorded = {identity(each.params): each for each in migrations.finalists(status)}
        if (best := status.best) and not (best.runs or best.cut_short) and (best.trial_deleted or status.finished_at):
            kept = best.model_dump(include={"trial", "params", "step", "checkpoint"})
            self._recorded.setdefault(identity(best.params), Finalist(runs=0, search_value=best.value, **kept))

    def note_start(self, work_hash: str) -> None:
        self.search_ended_with = work_hash

    def candidates(self) -> list[Candidate]:
        """Returns the finalists in the search's order, and then the other points that have repeats."""
        if (confirm := self._spec.confirm) is None:
            return []
        table, loss = self._table, self._spec.objective.loss
        leaders = [table.rows[index] for index in islice(table.leaderboard, confirm.top)]
        places = {identity(each.params): (each.index not in table.leaderboard.completed, each.loss) for each in leaders}
        for key, each in self._recorded.items():
            if each.search_value is not None and trial_index(each.trial) not in table.rows:
                places[key] = False, loss(each.search_value)
        finalists = sorted(places, key=lambda key: (places[key][0], places[key][0] or places[key][1]))[: confirm.top]
        originals = {identity(each.params): each for each in leaders}
        others = sorted((key for key, same in self._repeats.items() if same), key=lambda key: min(self._repeats[key]))
        others += (key for key, each in self._recorded.items() if _tests(each))
        found = [self._candidate(key, originals.get(key)) for key in dict.fromkeys([*finalists, *others])]
        for candidate in found[: len(finalists)]:
            candidate.is_wanted = True
        if baseline := self._find_baseline(found):
            baseline.figures.baseline = baseline.is_wanted = True
        return [
            each for each in found if each.is_wanted or each.figures.search_value is not None or not each.was_baseline
        ]

    def next_move(self, can_afford: Callable[[str], bool]) -> Repeat | None:
        """The candidates take turns, so that a budget that runs out treats them alike."""
        wanted = [each for each in self.candidates() if each.is_wanted]
        if self._spec.confirm is None or self._table.live or not wanted:
            return None
        behind = min(wanted, key=lambda each: each.started)
        if behind.started and self.baseline and not any(each.figures.baseline for each in wanted):
            return Repeat(wanted[0].figures.params, None, True) if can_afford(wanted[0].figures.trial) else None
        if behind.started >= self._spec.confirm.repeats or not can_afford(behind.figures.trial):
            return None
        return Repeat(behind.figures.params, behind.figures.trial, bool(behind.figures.baseline))

    def due(self, cost_of: Callable[[str], float] = lambda _: 1) -> float:
        """Returns how many repeats have yet to start if the finalists stay as they are, or what those will cost."""
        wanted = [each for each in self.candidates() if each.is_wanted]
        if not wanted or self._spec.confirm is None:
            return 0
        repeats = self._spec.confirm.repeats
        lacks_baseline = self.baseline and not any(each.figures.baseline for each in wanted)
        own = sum(max(0, repeats - each.started) * cost_of(each.figures.trial) for each in wanted)
        return own + (repeats * cost_of(wanted[0].figures.trial) if lacks_baseline else 0)

    def reserve(self, cost_of: Callable[[str], float], training: float, work_hash: str) -> float:
        """Returns what the search must leave. Once repeats run, that includes those of one more finalist."""
        confirm = self._spec.confirm
        return self.due(cost_of) + (
            confirm.repeats * training if confirm and self.search_ended_with == work_hash else 0
        )

    def ranked(self) -> list[Candidate]:
        """Returns the points that have repeats, the best first."""
        return sorted((each for each in self.candidates() if each.repeats or each.is_tested), key=self._merit)

    def finalists(self) -> list[Finalist]:
        ranked = self.ranked()
        dropped = [each for each in ranked[1:] if not each.is_wanted][::-1][: max(0, len(ranked) - _MAX_STORED)]
        return [each.figures for each in ranked if not any(each is other for other in dropped)]

    def winner(self) -> Best | None:
        """There is none until the search's own winner has had its chance, nor while the first repeats are under way."""
        candidates = self.candidates() if self._repeats or self._recorded else []
        untested = [each for each in candidates if each.is_wanted and not each.is_tested]
        is_first_round = self.live and not any(each.started > 1 and each.is_tested for each in candidates)
        if not candidates or (untested and (is_first_round or untested[0] is candidates[0])):
            return None
        if not (best := min(candidates, key=self._merit)).can_win:
            return None
        kept = best.figures.model_dump(include={"trial", "params", "checkpoint", "metrics", "runs"})
        is_deleted = trial_index(best.figures.trial) not in self._table.rows
        value, step = best.figures.mean or 0, best.figures.step or 0
        return Best(value=value, step=step, provisional=False, trial_deleted=is_deleted or None, **kept)

    def warnings(self, has_ended: bool) -> Iterator[str]:
        candidates, objective = self.ranked(), self._spec.objective
        if (has_ended or len(candidates) > 1) and significance.ignores_the_seed([each.figures for each in candidates]):
            yield (
                f"Every repeat of a point gave the same {objective.metric}, so the script ignores the seed, and the "
                "repeats say nothing about luck. Seed it with trial.seed(), $(trial.seed) or RUNGWISE_SEED."
            )
        for each in (candidate.figures for candidate in candidates):
            if each.diverged:
                yield f"{each.diverged} repeats of {each.trial} diverged, so it ranks below steadier points."
            if each.infeasible:
                means = (each.metrics or {}) | {objective.metric: each.mean or 0}
                breach = secondary.breaches(objective, means) or "a condition's metric is missing"
                kept = "" if candidates[0].can_win else " No finalist is feasible, so the search's winner is shown."
                yield f"{each.trial} is not feasible on fresh runs: on average, {breach}.{kept}"
        if has_ended and (
            untested := [each.figures.trial for each in candidates if each.is_wanted and not each.is_tested]
        ):
            kept = "the others' means decide" if self.winner() else "the search's own winner is shown"
            yield f"No repeat of {', '.join(untested)} gave a result, so {kept}. Retry them, or allow more time."
        repeats = [run for each in candidates for run in each.repeats]
        if failed := [run for run in repeats if run.phase is TrialPhase.FAILED]:
            yield (
                f"{len(failed)} repeats failed, so their means rest on fewer runs. Fix the cause and retry them. "
                f"Latest: {failed[-1].name}, {failed[-1].reason}."
            )
        if has_ended and (due := self.due() + sum(run.reason in INTERRUPTIONS for run in repeats)):
            yield f"{due} repeats of confirm have not run. Raise the budget or the timeout, and they will."

    def _candidate(self, key: str, original: TrialResult | None) -> Candidate:
        repeats, recorded = [each for _, each in sorted(self._repeats.get(key, {}).items())], self._recorded.get(key)
        if original:
            name, params = original.name, original.params
        elif recorded:
            name, params = recorded.trial, recorded.params
        else:
            name, params = repeats[0].repeat_of or repeats[0].name, repeats[0].params
        first = self._table.rows.get(trial_index(name))
        figures = self._figures(name, params, first, repeats)
        if recorded and _tests(recorded) > _tests(figures):
            figures = figures.model_copy(update=recorded.model_dump(exclude={"baseline", "step", "checkpoint"}))
        if recorded and (first is None or figures.step is None):
            figures = figures.model_copy(update=recorded.model_dump(include={"search_value", "step", "checkpoint"}))
        is_whole = self._spec.confirm and _tests(figures) >= self._spec.confirm.repeats
        was_baseline = any(each.is_baseline for each in repeats) or bool(recorded and recorded.baseline)
        return Candidate(figures, repeats, max(len(repeats), _tests(figures) if is_whole else 0), was_baseline)

    def _figures(self, name: str, params: Params, first: TrialResult | None, repeats: list[TrialResult]) -> Finalist:
        objective, table = self._spec.objective, self._table

        def is_complete(result: TrialResult | None) -> bool:
            return result is not None and result.state == "completed" and not table.lacks_closing(result)

        points = [each.point for each in repeats if each.point and is_complete(each)]
        values, means = [each.value for each in points], Metrics()
        for metric in objective.secondary if points else ():
            if len(
                given := [each.metrics[metric] for each in points if each.metrics and metric in each.metrics]
            ) == len(points):
                means[metric] = next((each for each in given if isinstance(each, str)), None) or float(
                    mean(map(float, given))
                )
        low, high = significance.interval(values) if len(values) > 1 else (None, None)
        middle = float(mean(values)) if values else None
        trained = [first.point, *points] if first and first.point and is_complete(first) else points
        shown = max(trained, key=lambda each: bool(each.checkpoint), default=None)
        return Finalist(
            trial=name,
            params=params,
            runs=len(values),
            mean=middle,
            low=low,
            high=high,
            search_value=first.point.value if first and first.point and first.role is Role.SEARCH else None,
            diverged=sum(each.reason == Reason.DIVERGED for each in repeats) or None,
            infeasible=(middle is not None and not objective.assess(means | {objective.metric: middle}).is_feasible)
            or None,
            metrics=means or None,
            step=shown and shown.step,
            checkpoint=shown.checkpoint if shown else None,
        )

    def _find_baseline(self, candidates: list[Candidate]) -> Candidate | None:
        given = self.baseline
        for each in candidates if given else ():
            params = each.figures.params
            if each.was_baseline and matches({name: value for name, value in given.items() if name in params}, params):
                return each
        searched = {each.name for each in self._spec.parameters if each.float or each.int or each.choice}
        for place, each in enumerate(candidates if given else ()):  # What it leaves out is the winner's.
            params = each.figures.params
            if matches(given, params) and (place == 0 or searched & params.keys() <= given.keys()):
                return each
        return None

    def _merit(self, candidate: Candidate) -> tuple[bool, int, float]:
        """A mean leaves out the runs that diverged, so their number comes before it."""
        figures = candidate.figures
        return (
            not candidate.can_win,
            figures.diverged or 0,
            self._spec.objective.loss(figures.mean or 0),
        )


def read_baseline(spec: TuningSpec) -> Params:
    return read_point((spec.confirm and spec.confirm.baseline) or {}, spec.parameters, "spec.confirm.baseline")


def _tests(figures: Finalist) -> int:
    return figures.runs + (figures.diverged or 0)


def _for_repeats(spec: TuningSpec) -> TuningSpec:
    """Nothing stops a repeat early. Without maxSteps, though, the target may be all that ends its training."""
    changes: dict[str, object] = {"settled": [], "target": None if spec.max_steps else spec.objective.target}
    return spec.model_copy(update={"objective": spec.objective.model_copy(update=changes)})
