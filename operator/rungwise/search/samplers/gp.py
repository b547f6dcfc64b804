"""Bayesian optimisation: a Gaussian process over the trials' standings, and expected improvement.

It starts, draws candidates and weighs costs as `tpe` does. Only the choice among the candidates differs.
"""

import math

import numpy as np

from rungwise.search import gaussian
from rungwise.search.samplers.parzen import Array
from rungwise.search.samplers.tpe import LIGHT_REPULSION, Estimator, TpeSampler

NOISE = 0.1
_OFFSET_VARIANCE = 0.3
_LEARNING_STEPS = 6
_LEARNING_POINTS = 96


class GpSampler(TpeSampler):
    candidates = 64
    repulsion = LIGHT_REPULSION

    def score(self, estimator: Estimator, candidates: Array) -> Array:
        known = np.flatnonzero(~np.isnan(estimator.places))
        if len(known) < 2:
            return np.zeros(len(candidates))
        scores = gaussian.normal_scores(estimator.places[known])
        coordinates, owners = gaussian.embed(self.cube, np.vstack([estimator.points, candidates]))
        relevance, noise = _learn(coordinates[known][-_LEARNING_POINTS:], owners, scores[-_LEARNING_POINTS:])
        kernel = gaussian.matern(gaussian.distances(coordinates * relevance[owners])) + _OFFSET_VARIANCE
        mean, _ = gaussian.predict(kernel, known, scores, noise)
        # Running trials lower the doubt around them, which spreads out the workers.
        everyone = np.arange(len(estimator.points))
        _, variance = gaussian.predict(kernel, everyone, np.zeros(len(everyone)), noise)
        gain = gaussian.expected_gain(mean, np.sqrt(variance + noise / 2), scores.max())
        return np.log(gain[len(everyone) :] + 1e-12)


def _learn(coordinates: Array, owners: gaussian.Indexes, scores: Array) -> tuple[Array, float]:
    """How much each parameter matters, and the noise: a few steps up the marginal likelihood, from the prior."""
    logs, log_noise = np.zeros(owners.max() + 1), math.log(NOISE)
    for step in range(_LEARNING_STEPS):
        scaled = coordinates * np.exp(logs[owners])
        distance = gaussian.distances(scaled)
        inverse = np.linalg.inv(
            gaussian.matern(distance) + math.exp(log_noise) * np.eye(len(scores)) + _OFFSET_VARIANCE
        )
        misfit = np.outer(inverse @ scores, inverse @ scores) - inverse
        pull = misfit * np.exp(-distance)
        by_coordinate = (scaled * (pull @ scaled)).sum(axis=0) - pull.sum(axis=1) @ scaled**2
        noise_slope = np.trace(misfit) * math.exp(log_noise) / 2 - log_noise + math.log(NOISE)
        size = 0.5 * 0.8**step
        logs += size * np.clip((np.bincount(owners, by_coordinate) - logs) / 1.5, -1, 1)
        log_noise += size * np.clip(noise_slope / 3, -1, 1)
    return np.exp(logs), math.exp(log_noise)
