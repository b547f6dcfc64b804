"""Rungwise's own engine, driven as the operator drives it, with simulated workers in place of pods."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol, cast

from benchmarks.search.replay import Job, Setting
from benchmarks.search.tables import Table
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import moves, transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.search import Observation, Params, Search, Space

NOW = 0.0


class Searcher(Protocol):
    def observe(self, number: int, observation: Observation) -> None: ...

    def suggest(self, number: int) -> Params | None: ...


def tuning_for(table: Table, setting: Setting, **fields: Any) -> Tuning:
    """Everything that is not in `fields` is left at its default. The budget of training ends the run."""
    parameters = [
        {"name": column.name, "int": {"min": 0, "max": column.count - 1}}
        if column.ordered
        else {"name": column.name, "choice": [str(position) for position in range(column.count)]}
        for column in table.columns
    ]
    spec = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": parameters,
        "maxSteps": table.steps,
        "maxTrials": 1_000_000,
        "parallelism": setting.workers,
        "template": {"spec": {"containers": [{"name": "train", "image": "unused"}]}},
        **fields,
    }
    return Tuning.model_validate({"metadata": {"name": "replay", "uid": "replay"}, "spec": spec})


def own_search(spec: TuningSpec, seed: int) -> Searcher:
    return Search(spec, Space(spec), seed)


class Rungwise:
    def __init__(
        self, tuning: Tuning, seed: int, make_search: Callable[[TuningSpec, int], Searcher] = own_search
    ) -> None:
        self.state = TuningState(tuning)
        self._search = make_search(tuning.spec, seed)

    def next_job(self) -> Job | None:
        state = self.state
        while move := moves.next_move(state, NOW):
            params = None
            if isinstance(move, moves.NewTrial) and (params := self._search.suggest(state.next_index)) is None:
                state.exhausted = True
                continue
            trial = moves.carry_out(state, move, NOW, params)
            if not trial.status.finished:
                return self._launch(trial)
            self._store(trial, trial.status)
        return None

    def report(self, job: Job, loss: float) -> bool:
        state, trial = self.state, self.state.trials[job.trial]
        is_last = job.step == state.spec.max_steps
        if math.isfinite(loss) and not is_last and job.step not in state.rungs_of(trial):
            return True  # No decision depends on this report, and leaving it out saves time.
        report = Report(job.step, {"loss": loss}, checkpoint=f"step-{job.step}")
        applied = apply_reports(state, trial, [report], NOW)
        status = applied.status
        if is_last and not status.finished:
            status = transitions.end_attempt(status, NOW, TrialPhase.SUCCEEDED, Reason.COMPLETED, "")
        self._store(trial, status)
        return applied.verdict.action is Action.CONTINUE

    def _launch(self, trial: Trial) -> Job:
        trial = self._store(trial, transitions.begin_attempt(self.state, trial, Placement("replay", 1), NOW))
        point = {name: int(cast(str, value)) for name, value in trial.spec.params.items()}
        return Job(trial.index, point, step=int(trial.status.step or 0))

    def _store(self, trial: Trial, status: TrialStatus) -> Trial:
        trial = trial.with_status(status)
        self.state.put(trial)
        self._search.observe(trial.index, moves.observation(self.state.spec.objective, trial))
        return trial


class OptunaByRung:
    """The alternative to a sampler of our own: Optuna's TPE on the highest rung with enough results, as in BOHB."""

    ENOUGH = 10  # TPESampler's own number of start-up trials.

    def __init__(self, spec: TuningSpec, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna = optuna
        sampler = optuna.samplers.TPESampler(seed=seed)
        self._studies: dict[float, optuna.Study] = defaultdict(lambda: optuna.create_study(sampler=sampler))
        self._told: dict[float, set[int]] = defaultdict(set)
        self._asked: dict[int, optuna.Trial] = {}
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {
            parameter.name: optuna.distributions.IntDistribution(parameter.int.min, parameter.int.max)
            if parameter.int
            else optuna.distributions.CategoricalDistribution(cast(list[str], parameter.choice))
            for parameter in spec.parameters
        }

    def observe(self, number: int, observation: Observation) -> None:
        final = [] if observation.final_loss is None else [(math.inf, observation.final_loss)]
        for step, loss in [*observation.rung_losses, *final]:
            if number not in self._told[step]:
                self._told[step].add(number)
                self._studies[step].add_trial(
                    self._optuna.create_trial(params=observation.params, distributions=self._distributions, value=loss)
                )
        # Until then the asked trial stays running, so that Optuna steers clear of it.
        if observation.state != "running" and (asked := self._asked.pop(number, None)):
            asked.study.tell(asked, state=self._optuna.trial.TrialState.FAIL)

    def suggest(self, number: int) -> Params:
        step = max((step for step, told in self._told.items() if len(told) >= self.ENOUGH), default=0)
        self._asked[number] = self._studies[step].ask(self._distributions)
        return dict(self._asked[number].params)
