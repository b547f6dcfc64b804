"""Population-based training (Jaderberg et al. 2017), in generations.

Every member pauses at each rung. Once all are there, the weakest make way for clones of the strongest and the rest go
on. Waiting members hold no pod, so the population may be larger than `parallelism`.
"""

import math
from collections.abc import Iterable
from itertools import count, islice

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import CurvePoint, RungResult, TrialStatus
from rungwise.results.record import TrialResult
from rungwise.results.table import Rung, Table
from rungwise.schedulers.base import Capacity, Clone, Move, Prune, Resume, Scheduler, Start, rungs_below_max


class Pbt(Scheduler):
    name = "pbt"
    may_pause = makes_clones = True

    def __init__(self, spec: TuningSpec) -> None:
        super().__init__(spec)
        self.brackets = (rungs_below_max(spec, (spec.min_steps * times for times in count(1))),)
        if spec.confirm:
            raise SpecError("spec.confirm", "cannot run a pbt member again: its result comes from a whole schedule.")
        if not spec.objective.is_plain:
            raise SpecError("spec.objective", "subjectTo and tradeOffs cannot be combined with the scheduler pbt.")
        self.population = spec.scheduler.population

    def check_max_trials(self) -> None:
        if (self.spec.max_trials or (math.inf if self.spec.budget else 0)) <= self.population:
            message = f"counts clones too, so it must exceed scheduler.population ({self.population})."
            raise SpecError("spec.maxTrials", message)

    def _places(self, count: int) -> int:
        return 0

    def rungs_at_pause(self, status: TrialStatus) -> list[RungResult]:
        """The latest two rungs keep the checkpoint that a clone would start from."""
        *earlier, result = status.rungs
        assert status.restore_point is not None
        saved = CurvePoint(step=status.restore_point.step, value=result.value, checkpoint=status.checkpoint)
        forgotten = [old.model_copy(update={"saved": None}) for old in earlier[:-1]]
        return [*forgotten, *earlier[-1:], result.model_copy(update={"saved": saved})]

    def next_move(self, table: Table, capacity: Capacity) -> Move | None:
        if table.succeeded and not table.live:
            return None
        step = min((self._progress(table.rows[index]) for index in table.live), default=0)
        rung = table.rungs.get((0, step), Rung())
        vacancies = self.population - len(table.live) - len(table.succeeded)
        share = max(1, int(len(rung.losses) * self.spec.scheduler.replace_fraction))
        founded = capacity.trials_started >= self.population
        parents = list(islice((i for i in rung.losses if _saved_at(table.rows[i], step)), share)) if founded else []

        if capacity.budget_left.spare < 0 and len(rung.waiting) > 1:
            return Prune(rung.waiting.index(-1), "the budget cannot finish all members, and it is the weakest")
        if parents and rung.waiting and capacity.trials_left > vacancies:
            weakest, loss = rung.waiting.index(-1), rung.waiting.score(-1)
            among_the_worst = weakest in list(rung.losses)[-share:]
            if among_the_worst and weakest not in parents and loss > rung.losses.score(0):
                return Prune(weakest, "a clone of a stronger member takes its place")
        if not capacity.slot_free:
            return None
        if vacancies > 0 and capacity.allows_new_trial(1 - step / (self.spec.max_steps or 1) if parents else 1):
            return Clone(parents[capacity.trials_started % len(parents)], step) if parents else Start()
        return Resume(rung.waiting.index(0)) if rung.waiting else None

    def must_finish(self, table: Table) -> Iterable[int]:
        return table.live

    def _progress(self, trial: TrialResult) -> float:
        """Returns the last rung that a member has behind it. One that still owes a checkpoint there has not."""
        done = [result.step for result in trial.rungs if result.passed or result.saved]
        return done[-1] if done else max((step for step in self.brackets[0] if step <= trial.first_step), default=0)


def _saved_at(trial: TrialResult, step: float) -> bool:
    return any(result.step == step and result.saved for result in trial.rungs)
