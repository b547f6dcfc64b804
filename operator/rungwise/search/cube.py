"""Kernel densities on the unit cube. A row is a point, and NaN marks a parameter that the point does not have."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rungwise.search.domains import Domain

Array = NDArray[np.float64]

UNIFORM_VARIANCE = 1 / 12


def erf(x: Array) -> Array:
    """scipy has one, but the default sampler would then hold scipy in the operator's memory."""
    return np.fromiter(map(math.erf, x.flat), float, x.size).reshape(x.shape)


class Cube:
    def __init__(self, domains: Sequence[Domain]) -> None:
        self.size = len(domains)
        self.ordered = np.array([domain.ordered for domain in domains])
        self.counts = np.array([domain.count or np.inf for domain in domains], dtype=float)

    def gaps(self, points: Array, others: Array) -> Array:
        """By point, other and parameter. Two unordered choices are either the same or a whole range apart."""
        gaps = points[:, None] - others
        return np.where(self.ordered, gaps, np.sign(gaps))

    def spread(self, points: Array, weights: Array, prior: float) -> Array:
        """For each parameter, how widely the points lie: about 1 for random points, and less where they agree."""
        squares = self.gaps(points, points) ** 2
        present = weights[:, None] * ~np.isnan(points)
        total = present.sum(axis=0)
        scatter = np.einsum("ik,jk,ijk->k", present, present, np.nan_to_num(squares)) / (2 * np.maximum(total, 1e-9))
        scatter /= np.where(self.ordered, UNIFORM_VARIANCE, (1 - 1 / self.counts) / 2)
        spread: Array = np.sqrt((scatter + prior) / (total + prior / 2))
        return spread

    def kernels(self, points: Array, centres: Array, widths: Array) -> Array:
        """By point and centre, a density that is 1 on average over the cube."""
        gaps = self.gaps(points, centres)
        # The share of a kernel that lies within the cube. Without it, the edges would look empty.
        scale = widths * math.sqrt(2)
        mass = (erf((1 - points) / scale) + erf(points / scale)) * scale * math.sqrt(math.pi) / 2
        logs = -0.5 * (gaps / widths) ** 2 - np.log(mass)[:, None]
        if not self.ordered.all():
            blur = _chance_of_any_choice(widths)
            same = np.where(self.ordered, 1, blur + (1 - blur) * self.counts.clip(max=1e9))
            logs = np.where(self.ordered, logs, np.log(np.where(gaps == 0, same, blur)))
        kernels: Array = np.exp(np.where(np.isnan(gaps), 0, logs).sum(axis=2).clip(max=500))
        return kernels

    def scatter(self, centres: Array, widths: Array, rng: np.random.Generator) -> Array:
        """A random point near each centre."""
        anywhere = rng.random(centres.shape)
        reflected = 1 - np.abs(np.abs(centres + widths * rng.standard_normal(centres.shape)) % 2 - 1)
        chosen = np.where(rng.random(centres.shape) < _chance_of_any_choice(widths), anywhere, centres)
        return np.where(np.isnan(centres), anywhere, np.where(self.ordered, reflected, chosen))

    def clearance(self, points: Array, others: Array) -> Array:
        """The root-mean-square gap from each point to the nearest of the others; 1 if there are none."""
        squares = np.nan_to_num(self.gaps(points, others) ** 2)
        clearance: Array = np.sqrt(squares.mean(axis=2).min(axis=1, initial=1))
        return clearance


def _chance_of_any_choice(widths: Array) -> Array:
    return np.clip(2 * widths, 0.1, 0.9)
