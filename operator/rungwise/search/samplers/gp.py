"""Bayesian optimisation: a Gaussian process over the trials' standings, and expected improvement.

It starts, draws candidates and weighs costs as `tpe` does. Only the choice among the candidates differs.
"""

import numpy as np

from rungwise.search import gaussian
from rungwise.search.cube import Array
from rungwise.search.samplers.tpe import LIGHT_REPULSION, Estimator, TpeSampler

NOISE = 0.1


class GpSampler(TpeSampler):
    candidates = 64
    repulsion = LIGHT_REPULSION

    def score(self, estimator: Estimator, candidates: Array) -> Array:
        known = np.flatnonzero(~np.isnan(estimator.places))
        if len(known) < 2:
            return np.zeros(len(candidates))
        scores = gaussian.normal_scores(estimator.places[known])
        coordinates, owners = gaussian.embed(self.cube, np.vstack([estimator.points, candidates]))
        relevance, noise = gaussian.learn(coordinates[known], owners, scores, NOISE)
        kernel = gaussian.matern(gaussian.distances(coordinates * relevance[owners])) + gaussian.OFFSET_VARIANCE
        mean, _ = gaussian.predict(kernel, known, scores, noise)
        # Running trials lower the uncertainty around them, which spreads out the workers.
        everyone = np.arange(len(estimator.points))
        _, variance = gaussian.predict(kernel, everyone, np.zeros(len(everyone)), noise)
        gain = gaussian.expected_gain(mean, np.sqrt(variance + noise / 2), scores.max())
        return np.log(gain[len(everyone) :] + 1e-12)
