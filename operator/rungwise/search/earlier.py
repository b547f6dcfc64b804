"""What an earlier search says of a point, and how far the new results bear that out.

Each earlier search is ranked by itself, so that the scale of its losses does not matter (after Salinas et al. 2020).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rungwise.results.record import TrialResult
from rungwise.search import gaussian
from rungwise.search.cube import Array, Cube
from rungwise.search.forecast import RungSteps
from rungwise.search.forecast.model import evidence_of
from rungwise.search.objectives import places_for_all
from rungwise.search.ranking import places
from rungwise.search.records import Record
from rungwise.search.space import Space

MOST_READ, MOST_FITTED = 320, 96
_NOISE = 0.2
_LIKENESS = np.linspace(-0.95, 0.95, 39)
"""The correlations that an earlier search's scores may have with the new one's."""
_LOG_PRIOR = np.log(0.2 + np.exp(-(((_LIKENESS - 0.8) / 0.2) ** 2) / 2) * 1.5)


class Task:
    """One earlier Tuning or revision, on the parameters that it shares with the present space."""

    def __init__(self, space: Space, results: Sequence[TrialResult], rung_steps: RungSteps | None) -> None:
        domains = list(space.searched.items())
        records = (
            Record(
                number,
                each,
                tuple(domain.position(each.params[name]) if name in each.params else None for name, domain in domains),
            )
            for number, each in enumerate(results)
            if each.teaches
        )
        useful = [each for each in records if any(unit is not None for unit in each.units)]
        self.size, self.records = len(useful), _thinned(useful)
        points = np.array([each.units for each in self.records], dtype=float).reshape(len(self.records), len(domains))
        self._axes = np.flatnonzero(~np.isnan(points).all(axis=0))
        self._cube = Cube([domains[axis][1] for axis in self._axes])
        scores = scores_of(self.records, np.random.default_rng(0))
        order = np.argsort(-scores, kind="stable")
        best, others = order[: MOST_FITTED // 3], order[MOST_FITTED // 3 :]
        kept = np.append(best, _evenly(others, MOST_FITTED - len(best)))
        self.points, self._scores = points[kept], scores[kept]
        """The best come first."""
        self.rung_evidence = evidence_of(space, rung_steps, self.records) if rung_steps else {}

    def predict(self, points: Array) -> Array:
        """Returns the score that each point would have had there: 0 is the median, and higher is better."""
        coordinates, owners = gaussian.embed(self._cube, np.vstack([self.points, points])[:, self._axes])
        relevance, weights = self._fit
        scaled, known = coordinates * relevance[owners], len(self.points)
        kernel = gaussian.matern(gaussian.distances(scaled[known:], scaled[:known])) + gaussian.OFFSET_VARIANCE
        return kernel @ weights

    def trust(self, points: Array, scores: Array) -> float:
        """Returns the correlation to expect of its scores and the new search's, or 0 if that is negative."""
        log_chances, expected = _LOG_PRIOR, self.predict(points)
        if len(scores) > 1 and (spread := expected.std()) > 1e-9 and scores.std() > 1e-9:
            seen = np.corrcoef(expected, scores)[0, 1]
            # Points that it rates alike can show little (Thorndike). The likelihood is Jeffreys'.
            due = _LIKENESS * spread / np.sqrt(1 - _LIKENESS**2 * (1 - spread**2))
            count = len(scores)
            log_chances = log_chances + (count - 1) / 2 * np.log(1 - due**2) - (count - 1.5) * np.log(1 - due * seen)
        return max(0.0, float(np.average(_LIKENESS, weights=np.exp(log_chances - log_chances.max()))))

    @cached_property
    def _fit(self) -> tuple[Array, Array]:
        coordinates, owners = gaussian.embed(self._cube, self.points[:, self._axes])
        relevance, noise = gaussian.learn(coordinates, owners, self._scores, _NOISE)
        kernel = gaussian.matern(gaussian.distances(coordinates * relevance[owners])) + gaussian.OFFSET_VARIANCE
        weights: Array = np.linalg.solve(kernel + noise * np.eye(len(kernel)), self._scores).astype(float)
        return relevance, weights


def scores_of(records: Sequence[Record], rng: np.random.Generator) -> Array:
    """Returns each trial's standing among these on a normal scale, where higher is better."""
    return gaussian.normal_scores(places_for_all(np.array(places(records)), records, rng)) if records else np.empty(0)


def trust_in(tasks: Sequence[Task], results: Sequence[Record]) -> dict[Task, float]:
    points = np.array([each.units for each in results], dtype=float).reshape(-1, tasks[0].points.shape[1])
    scores = scores_of(results, np.random.default_rng(0))
    return {task: task.trust(points, scores) for task in tasks}


def _thinned(records: list[Record]) -> list[Record]:
    """Keeps the best, and an even share of the others."""
    by_merit = sorted(records, key=lambda each: each.result.standing)
    others = _evenly(np.arange(MOST_FITTED, len(records)), MOST_READ - MOST_FITTED)
    return sorted([*by_merit[:MOST_FITTED], *(by_merit[at] for at in others)], key=lambda each: each.number)


def _evenly(indexes: gaussian.Indexes, most: int) -> gaussian.Indexes:
    return indexes.take(np.linspace(0, len(indexes) - 1, min(most, len(indexes))).round().astype(int))
