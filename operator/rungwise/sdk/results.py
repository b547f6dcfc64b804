"""A Tuning and its Trials at one moment."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from rungwise.api.base import Manifest, show, whole
from rungwise.api.errors import SpecError
from rungwise.api.reasons import NEEDS_AN_EDIT, Reason, TrialPhase, TuningPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import Best, Finalist, FrontEntry, Tuning
from rungwise.lifecycle.names import trial_index
from rungwise.lifecycle.state import TuningState
from rungwise.pods.placeholders import typed_params
from rungwise.reports import journal
from rungwise.reports.bounds import Curve
from rungwise.results import front, significance
from rungwise.results.record import TrialResult
from rungwise.sdk.errors import NoResult, NotFound
from rungwise.sdk.project import FUNCTION_SCRIPT
from rungwise.search import Params
from rungwise.validation.stored import read_tuning

STOPPED = "Stopped"


class Source(Protocol):
    """This is the cluster or the local folder that results come from."""

    @property
    def flags(self) -> str: ...

    def fetch(self, name: str, trial: int | str = "best", to: str | PathLike[str] | None = None) -> Path: ...


class Results:
    def __init__(
        self,
        manifest: Manifest,
        trials: Iterable[Trial],
        read_journal: Callable[[], journal.Journal] | None = None,
        source: Source | None = None,
        unattended_since: float | None = None,
    ) -> None:
        """`unattended_since` is the last sign of life of a local Tuning that no process runs."""
        self.unattended_since = unattended_since
        self.manifest, self._read_journal, self.source = manifest, read_journal, source
        self.tuning: Tuning = read_tuning(manifest)[0]
        own = (trial for trial in trials if trial.metadata.owner_uid == self.tuning.metadata.uid)
        self.trials: list[Trial] = sorted(own, key=lambda trial: trial.index)

    def __repr__(self) -> str:
        phases = Counter(self.phase_of(trial).lower() for trial in self.trials)
        counts = ", ".join(f"{count} {phase}" for phase, count in phases.most_common()) or "no trials"
        try:
            best, metric = self.best, self.tuning.spec.objective.metric
            outcome = f"best {metric} {show(best.value)}{' so far' * best.provisional} with {best.params}"
        except NoResult:
            outcome = "no result"
        warnings = "".join(f"\n  Warning: {each}" for each in self.warnings)
        return f"<Results of {self.tuning.name} ({self.phase}; {counts}): {outcome}{warnings}>"

    @cached_property
    def state(self) -> TuningState:
        is_refused = self.is_current and self.tuning.status.reason == Reason.INVALID_SPEC
        return TuningState(self.tuning, self.trials, SpecError("spec", "is refused.") if is_refused else None)

    @property
    def is_current(self) -> bool:
        """Whether the status describes the present spec."""
        return self.tuning.status.observed_generation == self.tuning.metadata.generation

    @property
    def finished(self) -> bool:
        stored = self.tuning.status
        if not (self.is_current and stored.finished):
            return False
        return stored.reason in NEEDS_AN_EDIT or all(
            trial.status.finished and not trial.retry_is_due for trial in self.trials
        )

    @property
    def phase(self) -> str:
        """This is the Tuning's phase, or Stopped if it has work left and no process to do it."""
        phase = self.tuning.status.phase
        is_stopped = self.unattended_since is not None and not self.finished and phase is not TuningPhase.SUSPENDED
        return STOPPED if is_stopped else phase.value

    def phase_of(self, trial: Trial) -> str:
        is_stopped = self.unattended_since is not None and trial.status.phase is TrialPhase.RUNNING
        return STOPPED if is_stopped else trial.status.phase.value

    def clock(self, now: float) -> float:
        """Returns the time up to which the Tuning has run."""
        return min(now, self.unattended_since or now)

    @property
    def runs_a_function(self) -> bool:
        """True if `tune` made the Tuning."""
        containers = self.tuning.spec.template.get("spec", {}).get("containers", ())
        return any(word.endswith(FUNCTION_SCRIPT) for each in containers for word in each.get("command") or ())

    @property
    def succeeded(self) -> bool:
        return self.finished and self.tuning.status.phase is TuningPhase.SUCCEEDED

    @property
    def best(self) -> Best:
        """Raises NoResult while there is none."""
        stored = self.tuning.status
        if stored.reason == Reason.AMBIGUOUS_RESULT and self.is_current:
            raise NoResult(
                f"{self.tuning.name} has no winner until this is settled. {self._reworded(stored.message or '')}"
            )
        best = self.state.best or stored.best
        if best is None:
            raise NoResult(
                f"No trial of {self.tuning.name} has a value. {self._reworded(stored.message or '')}".strip()
            )
        return best.model_copy(update={"params": self._typed(best.params)})

    @property
    def front(self) -> list[FrontEntry]:
        """With tradeOffs: each finished trial that no other beats in all objectives, by the main one."""
        state, spec = self.state, self.tuning.spec
        whole_front = front.entries(spec.objective, [state.table.rows[index] for index in state.table.front.members])
        found = (self.tuning.status.front or []) if state.lacks_trials else whole_front
        return [each.model_copy(update={"params": self._typed(each.params)}) for each in found]

    @property
    def confirmation(self) -> list[Finalist]:
        """Under confirm: each finalist and the baseline, with the mean and the interval of its fresh runs."""
        found = self.state.confirm.finalists()
        return [each.model_copy(update={"params": self._typed(each.params)}) for each in found]

    @property
    def verdict(self) -> str | None:
        """Under confirm: whether the winner can be told from the runner-up and from the baseline."""
        best = self.state.best
        return (
            significance.verdict(self.tuning.spec.objective.metric, self.confirmation) if best and best.runs else None
        )

    @property
    def warnings(self) -> list[str]:
        """Warnings about the result, each with its remedy. Read them before you use the winner."""
        return self.tuning.status.warnings

    @property
    def advice(self) -> list[str]:
        """What could be set up better, but does not affect the result."""
        return self.tuning.status.advice

    def ranked(self) -> list[Trial]:
        """Those that ran to the end, best first; then the others that have a value; the infeasible; the rest."""
        state, board = self.state, self.state.table.leaderboard
        confirmed = [each.figures for each in state.confirm.ranked() if each.can_win] if state.confirm.winner() else []
        shown = (
            trial_index(each.trial)
            for place, each in enumerate(confirmed)
            if place == 0 or each.search_value is not None
        )
        leaders = [index for index in shown if index in state.trials]
        order = dict.fromkeys(chain(leaders, board, board.unproven, board.infeasible, state.trials))
        return [state.trials[index] for index in order]

    def trial(self, key: int | str) -> Trial:
        """By index, by name, or `best`."""
        wanted = self.best.trial if key == "best" else str(key)
        for trial in self.trials:
            if wanted in (trial.name, str(trial.index)):
                return trial
        raise NotFound(f"{self.tuning.name} has no trial {wanted}.")

    def with_files(self, key: int | str) -> Trial:
        """Returns the trial. If the winner of `confirm` was pruned or has lost its files, `best` is a repeat of it."""
        trial = self.trial(key)
        if key != "best" or not self.best.runs:
            return trial
        winners = (each for each in self.state.confirm.candidates() if each.figures.trial == trial.name)
        runs = [trial, *(self.state.trials[run.index] for each in winners for run in each.repeats)]
        whole = [each for each in runs if each.status.phase is TrialPhase.SUCCEEDED and not each.status.files]
        named = (
            each for each in whole if (point := self.result(each).point) and point.checkpoint == self.best.checkpoint
        )
        return next(chain(named, whole), trial)

    def fetch(self, trial: int | str = "best", to: str | PathLike[str] | None = None) -> Path:
        """Copies the trial's checkpoint and output files into a folder, by default of its name, and returns that."""
        if self.source is None:
            raise NotFound("Files are fetched from a cluster or a local folder, and these results come from neither.")
        return self.source.fetch(self.tuning.name, self.with_files(trial).index, to)

    def result(self, trial: Trial) -> TrialResult:
        return self.state.table.rows[trial.index]

    def params(self, trial: Trial) -> Params:
        return self._typed(trial.spec.params)

    def lineage(self, trial: Trial) -> list[Trial]:
        """Under pbt: the trial's ancestors, oldest first, and the trial. It starts later if one has been deleted."""
        line = [trial]
        while (parent := line[0].spec.parent) and (found := self._by_name.get(parent.trial)):
            if found.index >= line[0].index:
                break
            line.insert(0, found)
        return line

    def schedule(self, key: int | str = "best") -> list[dict[str, Any]]:
        """Which parameters trained a trial's weights from which step to which. One stage, except under pbt."""
        line = self.lineage(self.trial(key))
        starts = [whole(each.spec.parent.step) if each.spec.parent else 0 for each in line]
        point = self.result(line[-1]).point
        ends = [*starts[1:], whole(max(starts[-1], point.step if point else line[-1].status.step or 0))]
        return [
            {"trial": each.name, "fromStep": start, "toStep": end, "params": self.params(each)}
            for each, start, end in zip(line, starts, ends, strict=True)
        ]

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each trial, all with the same keys."""
        metrics = sorted(
            {name for trial in self.trials for name in (*trial.status.metrics, *(trial.status.attributes or ()))}
        )
        on_front = set(self.state.table.front.members)
        return [self._row(trial, metrics) | self._standing(trial, on_front) for trial in self.trials]

    def dataframe(self) -> Any:
        """`rows` as a pandas DataFrame, by the trials' indexes, the best first."""
        import pandas

        if not (rows := self.rows()):
            return pandas.DataFrame()
        frame = pandas.DataFrame(rows)
        for column in (name for name in frame if name == "step" or name.startswith("params.")):
            # pandas would make 4.0 of 4 beside a gap, and a gap of a None that was chosen.
            name = column.removeprefix("params.")
            has = [
                row[column] is not None or name in each.spec.params for row, each in zip(rows, self.trials, strict=True)
            ]
            values = [row[column] if is_there else pandas.NA for row, is_there in zip(rows, has, strict=True)]
            kinds = {type(value) for value in values if value is not pandas.NA}
            if len(kinds) > 1 or kinds == {type(None)} or not (all(has) or kinds <= {float, str}):
                frame[column] = pandas.Series(values, dtype="Int64" if kinds == {int} else object)
        return frame.set_index("index").loc[[trial.index for trial in self.ranked()]]

    def model(self, trial: int | str = "best") -> Any:
        """Returns the model that the function gave to `rungwise.with_model`. That unpickles what the trial wrote."""
        from rungwise.tuner.models import load_model

        return load_model(self, trial)

    def plot(self, view: str = "curves", **options: str) -> Any:
        """Returns one of the web page's views as a Plotly figure."""
        from rungwise.ui.figures import figure

        return figure(self.as_stored(), view, **options)

    def _repr_html_(self) -> str:
        from rungwise.ui.figures import as_html

        return as_html(self.as_stored(), self.warnings)

    def as_stored(self) -> "Results":
        """Returns a copy with a state of its own, whose parameters are JSON even for a function."""
        return Results(self.manifest, self.trials, self._read_journal, self.source, self.unattended_since)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the results and the curves, but no connection."""
        kept = {key: value for key, value in vars(self).items() if key not in ("state", "_read_journal")}
        return kept | {"source": None, "_journal": self._journal, "_read_journal": self._read_journal and dict}

    def curves(self, trial: Trial | int | str) -> dict[str, Curve]:
        """By metric, (step, value) pairs. Whole from a local folder or an archive, and thinned from a cluster."""
        trial = trial if isinstance(trial, Trial) else self.trial(trial)
        return journal.curves(self.tuning.spec.objective.metric, trial.status, self._journal.get(trial.name, {}))

    def history(self) -> list[dict[str, Any]]:
        """All `curves` in long form: rows of trial, step, metric and value."""
        return [
            {"trial": trial.name, "step": whole(step), "metric": metric, "value": value}
            for trial in self.trials
            for metric, curve in self.curves(trial).items()
            for step, value in curve
        ]

    @property
    def has_every_report(self) -> bool:
        """Whether `curves` come from a local folder or an archive, which keep all metrics."""
        return self._read_journal is not None

    def reports(self) -> list[journal.Entry]:
        """Returns every report that a local folder or an archive has kept."""
        return [entry for trial in self.trials for _, entry in sorted(self._journal.get(trial.name, {}).items())]

    def missing_reports(self) -> dict[str, int]:
        """By trial, how many reports a local folder or an archive lacks. The thinned curves fill in for them."""
        counts = ((each.name, journal.missing(each.status, self._journal.get(each.name, {}))) for each in self.trials)
        return {name: count for name, count in counts if count} if self._read_journal else {}

    def _typed(self, stored: Params) -> Params:
        return typed_params(self.tuning.spec, stored)

    def _reworded(self, message: str) -> str:
        return message

    @cached_property
    def _journal(self) -> journal.Journal:
        return self._read_journal() if self._read_journal else {}

    @cached_property
    def _by_name(self) -> dict[str, Trial]:
        return {trial.name: trial for trial in self.trials}

    def _standing(self, trial: Trial, on_front: set[int]) -> dict[str, Any]:
        """The columns that only some Tunings have."""
        objective, columns = self.tuning.spec.objective, dict[str, Any]()
        if objective.subject_to:
            assessment = self.result(trial).assessment
            columns["feasible"] = assessment.is_feasible if assessment.is_known or assessment.is_broken else None
        if objective.trade_offs:
            columns["front"] = trial.index in on_front
        if len(self.state.revisions.history) > 1:
            since = self.state.revisions.changes_since(trial.status.revision) or None
            columns |= {"competes": self.state.in_search(trial), "changedSince": since}
        if self.state.confirm.started:
            seed = self.state.seed_of(trial)
            columns |= {"repeatOf": trial.spec.repeat_of, "baseline": bool(trial.spec.baseline), "seed": seed}
        return columns

    def _row(self, trial: Trial, metrics: list[str]) -> dict[str, Any]:
        status, params = trial.status, self.params(trial)
        result, values = self.result(trial).point, {**(status.attributes or {}), **self.result(trial).metrics}
        return {
            "trial": trial.name,
            "index": trial.index,
            "phase": status.phase.value,
            "reason": status.reason,
            "value": status.value,
            "step": None if status.step is None else whole(status.step),
            **{f"params.{each.name}": params.get(each.name) for each in self.tuning.spec.parameters},
            **{f"metrics.{name}": values.get(name) for name in metrics},
            "revision": status.revision,
            "attempts": status.attempts,
            "seconds": status.run_seconds,
            "gpuSeconds": status.gpu_seconds,
            "checkpoint": result.checkpoint if result else None,
            "parent": trial.spec.parent.trial if trial.spec.parent else None,
            "message": status.message,
        }
