"""The methods that Rungwise is measured against. Each is told the length of a full training, and nothing else."""

import logging
import math
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from random import Random
from typing import Any

from benchmarks import ray_sandbox
from benchmarks.search.replay import Job
from benchmarks.search.tables import Table


class RandomSearch:
    """No early stopping."""

    def __init__(self, table: Table, seed: int) -> None:
        self._columns = table.columns
        self._rng = Random(seed)
        self._trials = count()

    def next_job(self, now: float) -> Job:
        return Job(next(self._trials), {column.name: self._rng.randrange(column.count) for column in self._columns})

    def report(self, job: Job, loss: float, now: float) -> bool:
        return math.isfinite(loss)


@dataclass(frozen=True)
class _RayTrial:
    trial_id: str


class RayAsha(RandomSearch):
    """Random search under Ray Tune's ASHAScheduler, which needs no Ray cluster."""

    def __init__(self, table: Table, seed: int) -> None:
        ray_sandbox.require()
        from ray.tune.schedulers import ASHAScheduler

        super().__init__(table, seed)
        self._scheduler: Any = ASHAScheduler(metric="loss", mode="min", max_t=table.steps)

    def next_job(self, now: float) -> Job:
        job = super().next_job(now)
        self._scheduler.on_trial_add(None, _RayTrial(str(job.trial)))
        return job

    def report(self, job: Job, loss: float, now: float) -> bool:
        # A diverged trial ends for every method alike, though Ray would let it train on.
        if not math.isfinite(loss):
            return False
        result = {"training_iteration": job.step, "loss": loss}
        return bool(self._scheduler.on_trial_result(None, _RayTrial(str(job.trial)), result) == "CONTINUE")


class OptunaHyperband:
    """Optuna's TPESampler with its HyperbandPruner."""

    def __init__(self, table: Table, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._table = table
        self._pruned = optuna.trial.TrialState.PRUNED
        self._trials: list[optuna.Trial] = []
        self._study = optuna.create_study(
            study_name=f"seed-{seed}",  # The name decides which bracket each trial is in.
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(max_resource=table.steps),
        )

    def next_job(self, now: float) -> Job:
        self._trials.append(trial := self._study.ask())
        return _optuna_job(trial, self._table)

    def report(self, job: Job, loss: float, now: float) -> bool:
        trial = self._trials[job.trial]
        if job.step == self._table.steps and math.isfinite(loss):
            self._study.tell(trial, loss)
            return False
        trial.report(loss, job.step)
        if not math.isfinite(loss) or trial.should_prune():
            self._study.tell(trial, state=self._pruned)
            return False
        return True


class OptunaTwoObjectives:
    """The loss and the seconds per step. Optuna cannot prune with two objectives, so every trial runs to its end."""

    def __init__(self, table: Table, seed: int, sampler: str, **settings: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._table, self._failed = table, optuna.trial.TrialState.FAIL
        self._trials: list[optuna.Trial] = []
        chosen = getattr(optuna.samplers, sampler)(seed=seed, **settings)
        self._study = optuna.create_study(directions=["minimize", "minimize"], sampler=chosen)

    def next_job(self, now: float) -> Job:
        self._trials.append(trial := self._study.ask())
        return _optuna_job(trial, self._table)

    def report(self, job: Job, loss: float, now: float) -> bool:
        if not math.isfinite(loss):
            self._study.tell(self._trials[job.trial], state=self._failed)
        elif job.step == self._table.steps:
            self._study.tell(self._trials[job.trial], [loss, math.log(job.pace)])
        return math.isfinite(loss)


def _optuna_job(trial: Any, table: Table) -> Job:
    point = {
        column.name: trial.suggest_int(column.name, 0, column.count - 1)
        if column.ordered
        else trial.suggest_categorical(column.name, range(column.count))
        for column in table.columns
    }
    return Job(trial.number, point)


class SyneTuneCqr:
    """Syne Tune's ASHACQR: ASHA, with points from conformal quantile regression."""

    def __init__(self, table: Table, seed: int) -> None:
        from syne_tune.backend.trial_status import Trial
        from syne_tune.config_space import choice, randint
        from syne_tune.optimizer.baselines import ASHACQR

        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        space = {
            column.name: randint(0, column.count - 1) if column.ordered else choice(list(map(str, range(column.count))))
            for column in table.columns
        }
        self._scheduler = ASHACQR(space, metric="loss", time_attr="step", max_t=table.steps, random_seed=seed)
        self._new_trial = Trial
        self._trials: list[Any] = []

    def next_job(self, now: float) -> Job | None:
        if (suggestion := self._scheduler.suggest()) is None:
            return None
        self._trials.append(trial := self._new_trial(len(self._trials), suggestion.config, datetime.fromtimestamp(now)))
        self._scheduler.on_trial_add(trial)
        return Job(trial.trial_id, {name: int(value) for name, value in suggestion.config.items()})

    def report(self, job: Job, loss: float, now: float) -> bool:
        if not math.isfinite(loss):
            self._scheduler.on_trial_remove(self._trials[job.trial])
            return False
        result = {"step": job.step, "loss": loss}
        return bool(self._scheduler.on_trial_result(self._trials[job.trial], result) == "CONTINUE")
