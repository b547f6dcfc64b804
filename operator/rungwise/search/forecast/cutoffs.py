"""Which trials are worth their remaining steps, beside what a new trial would gain from the same steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rungwise.api.conditions import Assessment
from rungwise.search import gaussian
from rungwise.search.cube import Array
from rungwise.search.forecast import PACES, Forecast, ForecastSettings, RungModel, Running, Stopped, pace_class
from rungwise.search.forecast.model import Model

LENIENCY = 0.35
"""A trial goes on while a step of it gains this share of what a new trial's would. Forecasts are too sure for 1."""
_FINALS = np.linspace(-4, 6, 51)
_RECENT_TRIALS = 30
_STOPPED_KEPT = 16


def make_forecast(model: Model, settings: ForecastSettings, weighs_paces: bool) -> Forecast:
    results = [record.result for record in model.records]
    states, levels = np.array([each.state for each in results]), model.levels
    means, deviations = model.finals()
    if 1 in model.known_levels:  # The slow starters have shown themselves there.
        settings = replace(settings, first_cut=0)
    assessments = [each.assessment for each in results]
    may_win = np.array([not each.is_broken for each in assessments], dtype=bool)
    has_finished = (states == "completed") & np.array([each.is_feasible for each in assessments], dtype=bool)
    finished = [(float(means[row]), assessments[row]) for row in np.argsort(-means) if has_finished[row]]
    if finished:
        leader = best = finished[0][0]
    else:
        leader, best = means[((states == "running") | (states == "pruned")) & may_win].max(initial=0), -3
    head_starts = _head_starts(finished, assessments)
    means = means + head_starts
    worth = _Worth(model, settings, leader, np.where(may_win, head_starts, np.nan))
    paces = [each.pace for each in results if each.pace and weighs_paces]
    mean_pace = sum(paces) / len(paces) if paces else None

    surplus = np.full(len(results), -np.inf)
    pruned = np.flatnonzero((states == "pruned") & (levels >= 0) & may_win)
    classes = np.array([pace_class(results[row].pace, mean_pace) if paces else PACES.index(1) for row in pruned])
    for level, pace in set(zip(levels[pruned].tolist(), classes.tolist(), strict=True)):
        rows = pruned[(levels[pruned] == level) & (classes == pace)]
        surplus[rows] = np.interp(means[rows], _FINALS, worth.surplus[level][:, pace])
    gains = gaussian.expected_gain(means, deviations, best)
    hopefuls = {int(row) for merit in (surplus, gains) for row in pruned[np.argsort(-merit[pruned])[:_STOPPED_KEPT]]}
    chances = gaussian.cdf((means - leader) / deviations)
    running = np.flatnonzero(states == "running").tolist()
    return Forecast(
        rungs=[_rung_model(model, level, worth.cutoffs(level)) for level in range(len(model.rung_steps.rungs))],
        leader=float(leader),
        running={model.records[row].number: _running(model, row) for row in running},
        stopped=[
            Stopped(model.records[row].number, float(chances[row]), float(gains[row]), float(surplus[row]))
            for row in sorted(hopefuls)
        ],
        mean_pace=mean_pace,
        settings=settings,
        knows_the_rungs=bool(model.known_levels),
        finished=None if all(each == Assessment() for each in assessments) else finished,
    )


def _head_starts(finished: Sequence[tuple[float, Assessment]], assessments: Sequence[Assessment]) -> Array:
    """With trade-offs, a trial need beat only the finished trials that are as good in those."""
    if not finished or not finished[0][1].trade_offs:
        return np.zeros(len(assessments))
    scores = np.array([score for score, _ in finished])
    theirs = np.array([each.trade_offs for _, each in finished], dtype=float)
    own = np.array([each.trade_offs for each in assessments], dtype=float)
    starts: Array = scores[0] - np.where((theirs <= own[:, None]).all(axis=2), scores, scores[-1]).max(axis=1)
    return starts


def _running(model: Model, row: int) -> Running:
    scores = model.scores[row][~np.isnan(model.scores[row])]
    return Running(scores.tolist(), model.offsets[row].tolist(), np.sqrt(model.variances[row] + 1e-6).tolist())


def _rung_model(model: Model, level: int, cutoffs: list[float]) -> RungModel:
    here, slope = ~np.isnan(model.losses[:, level]), float(model.slopes[level])
    before = model.scores[here, level - 1] if level and here.any() else np.zeros(1)
    return RungModel(
        losses=np.sort(model.losses[here, level]).tolist(),
        correlation=float(model.correlations[level]),
        mean_before=float(before.mean()),
        variance_before=float(before.var()),
        slope=slope,
        deviation=float(np.sqrt(1 - slope**2 + 1e-6)),
        cutoffs=cutoffs,
    )


class _Worth:
    """A dynamic programme over a trial's forecast, in which it can be stopped at each later rung."""

    def __init__(self, model: Model, settings: ForecastSettings, leader: float, head_starts: Array) -> None:
        """`head_starts` is NaN for a trial that cannot win."""
        self._steps, self._first_cut = (
            np.diff([0, *model.rung_steps.rungs, model.rung_steps.max_steps]),
            settings.first_cut,
        )
        self._gain = np.maximum(_FINALS - leader, 0)[:, None]
        # How much of the variance of a final score each stretch of training clears up, for a trial still short of it.
        variances = [model.variances[:, level].mean() for level in range(len(self._steps))]
        self._moves = [_bell(_FINALS[:, None], np.sqrt(max(cleared, 0.01))) for cleared in -np.diff(variances)]
        forecasts = model.slopes[0] * model.scores[:, 0] + model.offsets[:, 0] + head_starts
        newcomers = forecasts[~np.isnan(forecasts)][-_RECENT_TRIALS:] if np.isfinite(forecasts).any() else np.zeros(1)
        newcomer = _bell(np.array([[newcomers.mean()]]), max(newcomers.std(), 0.15))
        rate = 0.0
        for _ in range(4):  # Dinkelbach's iteration, for the best gain per step that a new trial can give.
            _, value, steps = self._solve(np.array([rate]))
            rate = ((newcomer @ (value + rate * steps)) / (newcomer @ steps + self._steps[0] + settings.start)).item()
        rates = max(LENIENCY * rate, 1e-12 / model.rung_steps.max_steps) * np.array(PACES)
        self.surplus = [net / rates for net in self._solve(rates)[0]]
        """In steps, by rung, forecast and pace."""

    def cutoffs(self, level: int) -> list[float]:
        return [float(np.interp(0, surplus, _FINALS)) for surplus in self.surplus[level].T]

    def _solve(self, rates: Array) -> tuple[list[Array], Array, Array]:
        """At these prices of a step: the net gain of going on from each rung, and the value and steps at the first."""
        nets, value, steps = list[Array](), self._gain, np.zeros_like(self._gain)
        for level, move in reversed(list(enumerate(self._moves))):
            nets.insert(0, move @ value - rates * self._steps[level + 1])
            goes_on = (nets[0] > 0) | (level < self._first_cut)
            value, steps = nets[0] * goes_on, (move @ steps + self._steps[level + 1]) * goes_on
        return nets, value, steps


def _bell(means: Array, deviation: float) -> Array:
    """For each mean, the chance of each of the final scores."""
    density = np.exp(-(((_FINALS - means.clip(_FINALS[0], _FINALS[-1])) / deviation) ** 2) / 2)
    chances: Array = density / density.sum(axis=1, keepdims=True)
    return chances
