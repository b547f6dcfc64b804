"""Stops the trials whose chance to win is not worth their steps, and goes back to those whose chance has risen."""

import sys

from rungwise.api.base import show
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Metrics, RungResult
from rungwise.results.record import TrialResult
from rungwise.results.table import Rung, RungKey, Table
from rungwise.schedulers.asha import Asha
from rungwise.schedulers.base import Capacity, GoBack, Move, Points
from rungwise.search.forecast import Forecast, ForecastSettings, RungSteps, Stopped

ENOUGH_TRIALS, ENOUGH_WHEN_WARM = 10, 4
"""With fewer at the first regular rung, ASHA's rule decides. The second holds if an earlier search knows the rungs."""
EARLY_RUNG_AFTER = 1 / 3
"""The share of the search in which nobody is stopped at the early rung, so that slow starters can show themselves."""
TREND, TREND_SINCE = 0.5, 0.6
"""A trial counts with its best value, plus this share of its gain since this share of its steps."""
LAST_TRAININGS = 2
"""With so many left of the budget, stopped trials come before new ones."""
LEAST_CHANCE = 0.001


class ForecastScheduler(Asha):
    name = "forecast"
    stopping_rule = "The forecast rule"

    def __init__(self, spec: TuningSpec) -> None:
        if spec.scheduler.mode == "promote" or spec.scheduler.brackets > 1:
            raise SpecError("spec.scheduler", "mode: promote and brackets are for the algorithm asha, not forecast.")
        super().__init__(spec)
        early = max(1, spec.min_steps // self.factor)
        self._early_rungs = (early,) if spec.scheduler.min_steps is None and early < spec.min_steps else ()
        self.brackets = ((*self._early_rungs, *self.brackets[0]),)
        self.rung_steps = RungSteps(self.brackets[0], spec.max_steps or 0)
        self._leader = "the leader among those as good in tradeOffs" if spec.objective.trade_offs else "the leader"
        self._forecast: Forecast | None = None
        self._first_index, self._version = 0, -1

    def is_up_to_date(self, table: Table) -> bool:
        """False while something that the forecast has yet to learn from could change the next move."""
        return self._version == table.version or self._entrants(table) < ENOUGH_WHEN_WARM

    def settings(self, share_done: float, start_in_steps: float) -> ForecastSettings:
        return ForecastSettings(start_in_steps, len(self._early_rungs) if share_done < EARLY_RUNG_AFTER else 0)

    def learn(self, forecast: Forecast, first_index: int, version: int) -> None:
        """Takes the Forecast of that version of the table, whose trial 0 has this index."""
        self._forecast, self._first_index, self._version = forecast, first_index, version

    def _entrants(self, table: Table) -> int:
        regular = self.rung_steps.rungs[len(self._early_rungs) :]
        return len(table.rungs[0, regular[0]].losses) if regular else 0

    def _current_forecast(self, table: Table) -> Forecast | None:
        """After Trials have been deleted, there may be too few for one."""
        enough = ENOUGH_WHEN_WARM if self._forecast and self._forecast.knows_the_rungs else ENOUGH_TRIALS
        return self._forecast if self._entrants(table) >= enough else None

    def judge(self, table: Table, index: int, rung: RungKey, curve: Points, secondary: Metrics) -> RungResult:
        result, forecast = super().judge(table, index, rung, curve, secondary), self._current_forecast(table)
        objective, place, loss = self.spec.objective, self.rung_steps.rungs.index(rung[1]), self._projected_loss(curve)
        result.projected = objective.loss(loss)
        is_to_finish = any(each.to_finish for each in table.rows[index].rungs)
        leader = (
            forecast.leader_for(objective.assess(secondary | {objective.metric: result.value})) if forecast else None
        )
        is_early = place < (forecast.settings.first_cut if forecast else len(self._early_rungs))
        if leader is None and not is_early and not is_to_finish:
            return result
        result.cutoff, result.passed = None, True
        if forecast is None or leader is None or is_early:
            return result
        number, pace = index - self._first_index, table.rows[index].pace
        chance, needed = forecast.chances(number, place, loss, pace, leader)
        result.passed = chance >= needed or is_to_finish or result.rank == 1
        result.chance, result.chance_needed = (float(f"{each:.3g}") for each in (chance, needed))
        return result

    def _projected_loss(self, curve: Points) -> float:
        """One noisy value misleads more than the best does, and a curve that still falls has more to give."""
        loss, since = self.spec.objective.loss, max(curve[0][0], round(TREND_SINCE * curve[-1][0]))
        best, earlier = min(loss(value) for _, value in curve), min(loss(value) for at, value in curve if at <= since)
        return max(-sys.float_info.max, best + TREND * (best - earlier))

    def next_move(self, table: Table, capacity: Capacity) -> Move | None:
        budget_left, forecast = capacity.budget_left, self._current_forecast(table)
        if not capacity.slot_free or forecast is None:
            return super().next_move(table, capacity)
        known = ((each.number + self._first_index, each) for each in forecast.stopped)
        stopped = {index: each for index, each in known if index in table.stopped and each.chance >= LEAST_CHANCE}
        costs = {index: cost for index in stopped if (cost := budget_left.cost_to_finish(index)) <= budget_left.spare}
        if costs and budget_left.left < LAST_TRAININGS * budget_left.training:
            index = max(costs, key=lambda index: stopped[index].gain / max(costs[index], 1e-9))
            why = "the budget is nearly spent, and no stopped trial promises more for its cost"
            return GoBack(index, f"{why} ({_percent(stopped[index].chance)} to beat {self._leader})", to_finish=True)
        surplus = {index: self._surplus(table.rows[index], stopped[index], forecast) for index in costs}
        if surplus and surplus[index := max(surplus, key=surplus.__getitem__)] > 0:
            why = f"its chance to beat {self._leader} is now {_percent(stopped[index].chance)}, which is worth its cost"
            return GoBack(index, why, to_finish=False)
        return super().next_move(table, capacity)

    @staticmethod
    def _surplus(result: TrialResult, stopped: Stopped, forecast: Forecast) -> float:
        """Takes off the steps that the trial would have to train again, and its new start."""
        return stopped.surplus - max(0, result.rungs[-1].step - result.restore_step) - forecast.settings.start

    def made_cutoff(self, result: RungResult) -> bool:
        return result.resumed is None

    def cutoff(self, rung: Rung) -> None:
        """There is none for all: it depends on a trial's parameters."""

    def explain(self, result: RungResult) -> str:
        standing = self._standing(result)
        if result.chance is None or result.chance_needed is None:
            was_open = result.cutoff is None and result.passed and not (result.resumed or result.late)
            if was_open and (self.spec.objective.is_plain or not super().made_cutoff(result)):
                return f"{standing}; this rung stops nobody yet"
            return super().explain(result)
        projected = result.value if result.projected is None else result.projected
        trend = f", and its curve points to {show(projected)}" if projected != result.value else ""
        exempt = result.passed and result.chance < result.chance_needed and not (result.resumed or result.late)
        anyway = "; but the best at a rung, and a trial taken up to finish, always go on" if exempt else ""
        return (
            f"{standing}{trend}; its chance to beat {self._leader} is {_percent(result.chance)}, and "
            f"{_percent(result.chance_needed)} would be worth its remaining steps{anyway}"
        )


def _percent(chance: float) -> str:
    return "under 0.01%" if chance < 1e-4 else f"{float(f'{100 * chance:.2g}'):g}%"
