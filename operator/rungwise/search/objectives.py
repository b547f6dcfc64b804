"""What conditions and trade-offs mean to a sampler: which trials are the good ones, and where the boundary runs."""

from collections.abc import Sequence

import numpy as np

from rungwise.search import gaussian
from rungwise.search.cube import Array, Cube
from rungwise.search.records import Record

_SUM_SHARE = 0.05
"""Breaks ties between trials that are equal in their worst objective."""
_NOISE = 0.05


def places_for_all(places: Array, records: Sequence[Record], rng: np.random.Generator) -> Array:
    """From places in the main metric. Trials that break a condition come last, the nearest first."""
    assessments = [record.result.assessment for record in records]
    is_broken = np.array([each.is_broken for each in assessments], dtype=bool)
    may_win = np.isfinite(places) & ~is_broken
    if may_win.any() and assessments[0].trade_offs:
        losses = np.column_stack([places, np.array([each.trade_offs for each in assessments], dtype=float)])[may_win]
        places = places.copy()
        places[may_win] = _toward_one_part_of_the_front(np.nan_to_num(losses, nan=np.inf), rng)
    if not is_broken.any():
        return places
    excesses = np.array([each.excess or 0 for each in assessments])
    return np.where(is_broken, places[may_win].max(initial=0) + 1 + excesses, places)


def _toward_one_part_of_the_front(losses: Array, rng: np.random.Generator) -> Array:
    """Each suggestion draws its own weights (ParEGO, Knowles 2006). On ranks, so that no objective needs a scale."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in losses.T]) / len(losses)
    weighted = ranks * rng.dirichlet(np.ones(losses.shape[1]))
    combined: Array = weighted.max(axis=1) + _SUM_SHARE * weighted.sum(axis=1)
    return combined


def log_chance_feasible(cube: Cube, records: Sequence[Record], candidates: Array) -> Array:
    """A Gaussian process over the ranks of the excesses. So it learns from how near each trial came."""
    known = [(each.units, excess) for each in records if (excess := each.result.assessment.excess) is not None]
    if not any(excess > 0 for _, excess in known):
        return np.zeros(len(candidates))
    points, excesses = (np.array(column, dtype=float) for column in zip(*known, strict=True))
    scores = gaussian.normal_scores(np.append(excesses, 1e-15))  # The last is the boundary's.
    coordinates, owners = gaussian.embed(cube, np.vstack([points, candidates]))
    relevance, noise = gaussian.learn(coordinates[: len(points)], owners, scores[:-1], _NOISE)
    kernel = gaussian.matern(gaussian.distances(coordinates * relevance[owners])) + gaussian.OFFSET_VARIANCE
    mean, variance = (
        each[len(points) :] for each in gaussian.predict(kernel, np.arange(len(points)), scores[:-1], noise)
    )
    return np.log(gaussian.cdf((mean - scores[-1]) / np.sqrt(variance + noise)) + 1e-6)
