"""Chooses some of a search's points by what earlier searches found. The Tuning's own sampler chooses the others.

Its share of the trials falls with the trust in them, so a search that they mislead soon runs as a cold one does.
"""

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from rungwise.api.values import Params
from rungwise.search import gaussian
from rungwise.search.cube import Array, Cube
from rungwise.search.earlier import Task, scores_of
from rungwise.search.history import History
from rungwise.search.objectives import log_chance_feasible
from rungwise.search.samplers import Sampler

LEAST_TRUST, FULL_TRUST = 0.2, 0.7
HALF_LIFE = 30
"""With so many results of its own, a search leans half as much on earlier ones."""
CANDIDATES = 128
NOISE = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2


class TransferSampler(Sampler):
    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        trusted = {task: trust for task, trust in history.trust().items() if trust > LEAST_TRUST}
        likeness, results = max(trusted.values(), default=0), history.results()
        share = min(1, (likeness - LEAST_TRUST) / (FULL_TRUST - LEAST_TRUST)) * self._need(len(results))
        if (number * _GOLDEN) % 1 >= share:  # These turns are spread evenly, and the first trial has one.
            return
        cube, generator = Cube(list(self.space.searched.values())), np.random.default_rng(rng.getrandbits(64))
        weights = np.array(list(trusted.values())) ** 4
        weights /= weights.sum()
        tried = np.array([each.units for each in (*results, *history.pending())], dtype=float).reshape(-1, cube.size)
        scores = scores_of(results, generator)
        candidates = self._candidates(cube, list(trusted), weights, tried[np.argsort(-scores)[:4]], generator)
        points = np.vstack([tried, candidates])
        expected = likeness * sum(weight * task.predict(points) for task, weight in zip(trusted, weights, strict=True))
        promise = _log_gain(cube, points, len(tried), np.asarray(expected), scores, 1 - likeness**2)
        known = [*max(trusted, key=trusted.__getitem__).records[-len(tried) - 64 :], *results]
        promise += log_chance_feasible(cube, known, candidates)
        yield from (self.at(candidates[place]) for place in np.argsort(-promise))

    def _need(self, results: int) -> float:
        """Without early stopping, a search's own model soon knows the best region better than any relative does."""
        if self.plan.is_plain:
            return max(0, 1 - results / (3 * len(self.space.searched) + 4))
        return 1 / (1 + results / HALF_LIFE)

    def _candidates(
        self, cube: Cube, tasks: list[Task], weights: Array, leaders: Array, rng: np.random.Generator
    ) -> Array:
        """Returns the best earlier points, and points near those and near the best new ones."""
        centres = [
            task.points[min(rng.geometric(0.25) - 1, len(task.points) - 1)]
            for task in (tasks[at] for at in rng.choice(len(tasks), CANDIDATES, p=weights))
        ]
        within = np.clip(np.vstack([centres, np.repeat(leaders, CANDIDATES // 8, axis=0)]), 0, 1)
        widths = 0.25 * np.exp(rng.uniform(-2, 0, (len(within), 1))) * np.ones(cube.size)
        is_moved = np.isnan(within) | (rng.random(within.shape) < rng.uniform(-0.2, 1, (len(within), 1)))
        moved = np.where(is_moved, cube.scatter(within, np.maximum(widths, 0.3 / cube.counts), rng), within)
        return np.array([self.space.units(self.at(each)) for each in moved], dtype=float)


def _log_gain(cube: Cube, points: Array, tried: int, expected: Array, scores: Array, variance: float) -> Array:
    """Rates the points after the first `tried`, by a Gaussian process over what the earlier searches do not explain."""
    known = np.arange(len(scores))
    coordinates, _ = gaussian.embed(cube, points)
    kernel = gaussian.matern(gaussian.distances(coordinates))
    mean = expected
    if len(scores) > 1:
        # The new scores are ranks among chosen points, so they lack an origin and a scale.
        surprises = scores * math.sqrt(expected[known].var() + variance) - (expected[known] - expected[known].mean())
        mean = expected + gaussian.predict(kernel, known, surprises, NOISE / variance)[0]
    # Running trials lower the uncertainty around them, which spreads out the workers.
    _, left = gaussian.predict(kernel, np.arange(tried), np.zeros(tried), NOISE)
    best = mean[:tried].max() if tried else mean.max()
    return np.log(gaussian.expected_gain(mean, np.sqrt(variance * left + 1e-6), best)[tried:] + 1e-12)
