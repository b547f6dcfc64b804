"""Rungwise's own engine, driven as the operator drives it, with simulated workers in place of pods."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from benchmarks.search.replay import Job, Setting
from benchmarks.search.tables import Table
from rungwise.api.report import Action, Report
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import learning, moves, transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.results.record import TrialResult
from rungwise.search import Search, Space

EPOCH = 1e9  # A time of 0 would read as none.


def tuning_for(table: Table, setting: Setting, **fields: Any) -> Tuning:
    """Everything that is not in `fields` is left at its default."""
    parameters = [
        {"name": column.name, "int": {"min": 0, "max": column.count - 1}}
        if column.ordered
        else {"name": column.name, "choice": [str(position) for position in range(column.count)]}
        for column in table.columns
    ]
    in_time = setting.start_up or setting.timed
    spec = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": parameters,
        "maxSteps": table.steps,
        "budget": {"gpuTime": f"{setting.seconds(table)}s"} if in_time else {"steps": setting.trainings * table.steps},
        "parallelism": setting.workers,
        "template": {"spec": {"containers": [{"name": "train", "image": "unused"}]}},
        **fields,
    }
    return Tuning.model_validate({"metadata": {"name": "replay", "uid": "replay"}, "spec": spec})


class Rungwise:
    def __init__(
        self, tuning: Tuning, seed: int, saves_checkpoints: bool = False, earlier: Sequence[Sequence[TrialResult]] = ()
    ) -> None:
        self.state = TuningState(tuning)
        self._search = Search(tuning.spec, Space(tuning.spec), seed, learning.rung_steps(self.state))
        for source, results in enumerate(earlier):
            self._search.learn_from(source, results)
        self._saves_checkpoints = saves_checkpoints
        self._unsent: dict[int, list[Report]] = defaultdict(list)

    def next_job(self, now: float) -> Job | None:
        state, now = self.state, now + EPOCH
        while True:
            self._learn(now)
            if (move := moves.next_move(state, now)) is None:
                return None
            params = None
            if isinstance(move, moves.NewTrial) and (params := self._search.suggest(state.next_index)) is None:
                state.note_exhausted()
                continue
            trial = moves.carry_out(state, move, now, params)
            if self._store(trial, trial.status).index in state.slots.active:
                return self._launch(trial, now)

    def report(self, job: Job, loss: float, now: float) -> bool:
        state, trial, now = self.state, self.state.trials[job.trial], now + EPOCH
        if not trial.status.open_attempt:  # The budget could not finish it.
            return False
        is_last = job.step == state.spec.max_steps
        checkpoint = f"step-{job.step}" if self._saves_checkpoints else None
        self._unsent[job.trial].append(Report(job.step, {"loss": loss, "pace": job.pace}, checkpoint=checkpoint))
        if math.isfinite(loss) and not is_last and job.step not in (1, *state.rungs_of(trial)):
            return True  # No verdict depends on this report, so it waits for the next, as the client lets it.
        self._learn(now)
        applied = apply_reports(state, trial, self._unsent.pop(job.trial), now)
        has_finished = is_last and not applied.status.finished
        self._store(trial, transitions.succeed(state, applied.status, now) if has_finished else applied.status)
        return applied.verdict.action is Action.CONTINUE

    def _learn(self, now: float) -> None:
        if due := learning.forecast_due(self.state, now):
            settings, hand_over = due
            hand_over(self._search.forecast(settings))

    def _launch(self, trial: Trial, now: float) -> Job:
        self._unsent.pop(trial.index, None)
        status = transitions.begin_attempt(self.state, trial, Placement("replay", 1), now)
        trial = self._store(trial, transitions.mark_running(status, now))
        point = {name: int(cast(str, value)) for name, value in trial.spec.params.items()}
        return Job(trial.index, point, step=int(trial.status.step or 0))

    def _store(self, trial: Trial, status: TrialStatus) -> Trial:
        trial = trial.with_status(status)
        self.state.put(trial)
        self._search.observe(trial.index, self.state.table.rows[trial.index])
        return trial
