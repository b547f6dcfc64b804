"""Forecasts each trial's final score from its scores so far and its parameters.

The score at a rung is a share of the one before, plus a Gaussian process over the parameters, plus noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rungwise.results.record import TrialResult
from rungwise.search import gaussian
from rungwise.search.cube import Array, Cube
from rungwise.search.forecast import RungSteps
from rungwise.search.records import Record
from rungwise.search.space import Space

DECAY = 0.17
"""Scores at two steps correlate at about the ratio of the steps to this power, until the data says otherwise."""
EXPLAINED = 0.7
"""The share of a score's change that the parameters account for."""
_LOG_FACTORS = np.linspace(-2.5, 2.5, 15)  # By which the power may be off. Their prior is the standard normal.
_LEAST_VARIANCE = 0.05
_EARLIER_WEIGHT = 0.5
"""What a trial of a fully trusted earlier search counts for, in saying how far a rung can be relied on."""
_KNOWN_FROM = 0.3
"""The trust from which an earlier search stands in for the first trials at a rung."""
_LEAST_PAIRS = 5

Evidence = dict[int, Array]
"""By level, the log likelihood of each of the factors."""


@dataclass(frozen=True)
class Model:
    """Arrays of two dimensions are by trial and level. The levels are the rungs and the end."""

    rung_steps: RungSteps
    records: Sequence[Record]
    losses: Array
    scores: Array
    """Both are NaN at the levels that a trial has not reached."""
    correlations: Array
    """Of each level with the one before; 0 for the first."""
    offsets: Array
    variances: Array
    """Of a final score that is forecast from a level."""
    evidence: Evidence
    known_levels: set[int]
    """A trusted earlier search has shown how these go with the level before."""

    @property
    def slopes(self) -> Array:
        """How much of a score at each level is left at the end."""
        return np.append(np.cumprod(self.correlations[:0:-1])[::-1], 1)

    @property
    def levels(self) -> gaussian.Indexes:
        """The last that each trial has reached; -1 for none."""
        levels: gaussian.Indexes = (~np.isnan(self.losses)).sum(axis=1) - 1
        return levels

    def finals(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each trial's final score."""
        at = np.arange(len(self.records)), np.maximum(self.levels, 0)
        mean = self.slopes[at[1]] * np.nan_to_num(self.scores[at]) + self.offsets[at]
        return mean, np.sqrt(self.variances[at] + 1e-6)


def fit(
    space: Space, rung_steps: RungSteps, records: Sequence[Record], earlier: Sequence[tuple[float, Evidence]] = ()
) -> Model:
    cube, steps = Cube(list(space.searched.values())), (*rung_steps.rungs, rung_steps.max_steps)
    losses = np.array([_losses(record.result, len(steps)) for record in records]).reshape(-1, len(steps))
    points = np.array([record.units for record in records], dtype=float).reshape(len(records), cube.size)
    kernel = gaussian.matern(gaussian.distances(gaussian.embed(cube, points)[0]))
    scores, correlations = np.full(losses.shape, np.nan), np.zeros(len(steps))
    effects, noises = np.zeros(losses.shape), np.zeros(losses.shape)
    evidence = Evidence()
    for level, step in enumerate(steps):
        here = np.flatnonzero(~np.isnan(losses[:, level]))
        ranks = gaussian.normal_scores(losses[here, level])
        if level == 0:
            scores[here, 0] = ranks
            continue
        before = scores[here, level - 1]
        candidates = (steps[level - 1] / step) ** (DECAY * np.exp(_LOG_FACTORS))
        own = _log_likelihoods(before, ranks, candidates)
        if len(here) >= _LEAST_PAIRS:
            evidence[level] = own
        # Many earlier searches of one kind know no more of this one than the best of them does.
        theirs = [(trust, each[level]) for trust, each in earlier if level in each]
        weight = _EARLIER_WEIGHT / max(1, sum(trust for trust, _ in theirs))
        log_chances = own - _LOG_FACTORS**2 / 2 + weight * sum(trust * each for trust, each in theirs)
        chances = np.exp(log_chances - log_chances.max())
        correlations[level] = correlation = math.sqrt(np.average(candidates**2, weights=chances))
        unexplained = 1 - correlation**2
        if len(here):  # Only the better trials get here, so their ranks are spread around what was expected of them.
            spread = math.sqrt(correlation**2 * before.var() + unexplained)
            scores[here, level] = correlation * before.mean() + spread * ranks
        changes = scores[here, level] - correlation * before
        effects[:, level], variance = gaussian.predict(kernel, here, changes, (1 - EXPLAINED) / EXPLAINED)
        noises[:, level] = unexplained * np.maximum(EXPLAINED * variance + 1 - EXPLAINED, _LEAST_VARIANCE)
    known = {level for trust, each in earlier if trust >= _KNOWN_FROM for level in each}
    model = Model(
        rung_steps,
        records,
        losses,
        scores,
        correlations,
        np.zeros(losses.shape),
        np.zeros(losses.shape),
        evidence,
        known,
    )
    for level, slope in reversed(list(enumerate(model.slopes))[1:]):
        model.offsets[:, level - 1] = model.offsets[:, level] + slope * effects[:, level]
        model.variances[:, level - 1] = model.variances[:, level] + slope**2 * noises[:, level]
    return model


def evidence_of(space: Space, rung_steps: RungSteps, records: Sequence[Record]) -> Evidence:
    """Returns what an earlier search shows of these rungs. It may lack the lowest ones, but must have the others."""
    theirs = tuple(sorted({step for each in records for step, _ in each.result.rung_losses}))
    lacking = len(rung_steps.rungs) - len(theirs)
    if not theirs or rung_steps.rungs[lacking:] != theirs:
        return {}
    from_the_first = [
        each for each in records if each.result.rung_losses[:1] and each.result.rung_losses[0][0] == theirs[0]
    ]
    found = fit(space, RungSteps(theirs, rung_steps.max_steps), from_the_first).evidence
    return {level + lacking: each for level, each in found.items()}


def _losses(result: TrialResult, levels: int) -> list[float]:
    """A trial that ended by itself stands with its curve at the later rungs, and one that diverged comes last."""
    losses = [loss for _, loss in result.rung_losses][: levels - 1]
    if result.final_loss is not None:
        on_curve = result.final_loss if result.curve_loss is None else result.curve_loss
        return [*losses, *[on_curve] * (levels - 1 - len(losses)), result.final_loss]
    losses += [math.inf] * (result.state == "infeasible")
    return losses + [math.nan] * (levels - len(losses))


def _log_likelihoods(before: Array, after: Array, correlations: Array) -> Array:
    """Rates correlations among all trials by that among those that were let through, which is lower (Thorndike)."""
    if len(before) <= 2 or (spread := before.std()) <= 1e-9 or after.std() <= 1e-9:
        return np.zeros(len(correlations))
    seen = np.clip((before - before.mean()) @ after / (len(before) * spread * after.std()), -0.99, 0.995)
    expected = correlations * spread / np.sqrt(1 - correlations**2 * (1 - spread**2))
    found: Array = -((np.arctanh(seen) - np.arctanh(expected.clip(max=1 - 1e-9))) ** 2) * (len(before) - 2.5) / 2.2
    return found
