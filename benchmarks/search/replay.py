"""Simulated workers that train rows of a table until the budget is spent."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from benchmarks.search.tables import Table

STEP_SECONDS = 60
"""Of an average step."""


@dataclass(frozen=True)
class Setting:
    workers: int
    trainings: int
    """The budget, in average full trainings."""
    start_up: int = 0
    """What each start of a trial costs, in average steps."""
    timed: bool = False
    """Whether a step costs its recorded seconds. Otherwise all cost the same."""

    @property
    def label(self) -> str:
        extras = ", start-up" * bool(self.start_up) + ", real step times" * self.timed
        return f"{self.workers} workers{extras}"

    def halved(self) -> "Setting":
        return replace(self, trainings=self.trainings // 2)

    def seconds(self, table: Table) -> int:
        return self.trainings * table.steps * STEP_SECONDS


@dataclass
class Job:
    trial: int
    point: Mapping[str, int]
    step: int = 0
    """How many steps are done."""
    pace: float = 1
    """Its row's recorded seconds per step, as a multiple of the mean. A method may read it once a step is done."""


class Method(Protocol):
    def next_job(self, now: float) -> Job | None:
        """Work for a free worker, if there is any."""

    def report(self, job: Job, loss: float, now: float) -> bool:
        """Takes the loss at `job.step`, and says whether the job should go on."""


def replay(method: Method, table: Table, setting: Setting) -> float:
    """The regret of the best trial that finished within the budget; 1 if none did."""
    return float(table.regrets()[finished_rows(method, table, setting)].min(initial=1))


def finished_rows(method: Method, table: Table, setting: Setting) -> list[int]:
    finished, left = list[int](), float(setting.seconds(table))
    paces = STEP_SECONDS * (table.paces if setting.timed and table.paces is not None else np.ones(len(table.losses)))
    rows: dict[int, int] = {}
    used = np.zeros(len(table.losses), dtype=bool)
    steps: list[tuple[float, int, float, Job]] = []  # Under way: end, trial, cost.
    now = 0.0
    while True:
        while len(steps) < setting.workers and (job := method.next_job(now)):
            if job.trial not in rows:
                used &= not used.all()
                rows[job.trial] = table.nearest_row(job.point, used)
                used[rows[job.trial]] = True
            cost = setting.start_up * STEP_SECONDS + paces[rows[job.trial]]
            heapq.heappush(steps, (now + cost, job.trial, cost, job))
        if not steps:
            return finished
        now, trial, cost, job = heapq.heappop(steps)
        if (left := left - cost) < 0:
            return finished
        job.step += 1
        job.pace = 1 if table.paces is None else float(table.paces[rows[trial]])
        goes_on = method.report(job, float(table.losses[rows[trial], job.step - 1]), now)
        if job.step == table.steps:
            finished.append(rows[trial])
        elif goes_on:
            heapq.heappush(steps, (now + paces[rows[trial]], trial, paces[rows[trial]], job))
