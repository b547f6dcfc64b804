"""Gaussian-process regression on the unit cube, and the normal distribution's functions for arrays."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from rungwise.search.cube import Array, Cube, erf

LENGTH = 0.35
"""The root-mean-square gap at which two points are about half alike."""
OFFSET_VARIANCE = 0.3
_ABSENT_GAP = 0.3
_LEARNING_STEPS = 6
_LEARNING_POINTS = 96

Indexes = NDArray[np.intp]


def embed(cube: Cube, points: Array) -> tuple[Array, Indexes]:
    """Coordinates whose distances are those of the cube, and the parameter that each belongs to."""
    is_absent = np.isnan(points)
    columns, owners = [np.where(is_absent, 0.5, points) * cube.ordered], list(range(cube.size))
    for axis in np.flatnonzero(~cube.ordered | is_absent.any(axis=0)):
        if cube.ordered[axis]:
            columns.append(_ABSENT_GAP * is_absent[:, [axis]])
        else:
            choices = np.nan_to_num(points[:, [axis]], nan=-1)
            columns.append((choices == np.unique(choices)) / math.sqrt(2))
        owners += [int(axis)] * columns[-1].shape[1]
    return np.hstack(columns) * math.sqrt(6 / cube.size) / LENGTH, np.array(owners)


def distances(coordinates: Array, others: Array | None = None) -> Array:
    others = coordinates if others is None else others
    squares = (coordinates**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * coordinates @ others.T
    found: Array = np.sqrt(np.maximum(squares, 0))
    return found


def matern(distance: Array) -> Array:
    """Of smoothness 3/2."""
    return (1 + distance) * np.exp(-distance)


def predict(kernel: Array, known: Indexes, values: Array, noise: float) -> tuple[Array, Array]:
    """The mean and variance at every point of `kernel`, given noisy values at those that `known` indexes."""
    cross = kernel[:, known]
    weights = cross @ np.linalg.inv(cross[known] + noise * np.eye(len(known)))
    return weights @ values, np.maximum(kernel.diagonal() - (weights * cross).sum(axis=1), 0)


def learn(coordinates: Array, owners: Indexes, scores: Array, prior_noise: float) -> tuple[Array, float]:
    """How much each parameter matters, and the noise: a few steps up the marginal likelihood, from the prior."""
    coordinates, scores = coordinates[-_LEARNING_POINTS:], scores[-_LEARNING_POINTS:]
    logs, log_noise = np.zeros(owners.max() + 1), math.log(prior_noise)
    for step in range(_LEARNING_STEPS):
        scaled = coordinates * np.exp(logs[owners])
        distance = distances(scaled)
        inverse = np.linalg.inv(matern(distance) + math.exp(log_noise) * np.eye(len(scores)) + OFFSET_VARIANCE)
        misfit = np.outer(inverse @ scores, inverse @ scores) - inverse
        pull = misfit * np.exp(-distance)
        by_coordinate = (scaled * (pull @ scaled)).sum(axis=0) - pull.sum(axis=1) @ scaled**2
        noise_slope = np.trace(misfit) * math.exp(log_noise) / 2 - log_noise + math.log(prior_noise)
        size = 0.5 * 0.8**step
        logs += size * np.clip((np.bincount(owners, by_coordinate) - logs) / 1.5, -1, 1)
        log_noise += size * np.clip(noise_slope / 3, -1, 1)
    return np.exp(logs), math.exp(log_noise)


def normal_scores(losses: Array) -> Array:
    """Higher for a lower loss. Equal losses share a score."""
    ordered = np.sort(losses)
    half_places = np.searchsorted(ordered, losses, "left") + np.searchsorted(ordered, losses, "right")
    scores: Array = _quantiles(len(losses))[half_places - 1]
    return scores


@lru_cache(maxsize=512)
def _quantiles(count: int) -> Array:
    return -np.array([NormalDist().inv_cdf(half / (2 * count)) for half in range(1, 2 * count)])


def cdf(z: Array) -> Array:
    return (1 + erf(z / math.sqrt(2))) / 2


def expected_gain(mean: Array, deviation: Array, best: float) -> Array:
    z = (mean - best) / deviation
    gain: Array = deviation * np.maximum(z * cdf(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), 0)
    return gain
