"""A Gaussian process on the losses themselves, whose scales and noise are fitted by their likelihood."""

import math

import numpy as np
from scipy import linalg, optimize, special

from rungwise.search.cube import Array
from rungwise.search.gaussian import Indexes

_FIT_STEPS = 12
_OFFSET_VARIANCE = 1.0
_LEAST_NOISE = 1e-8


def standardised(losses: Array, compression: float) -> tuple[Array, float]:
    """Compresses the high losses, less so for a larger `compression`. Also returns the log of the map's slope."""
    above = losses - losses.min()
    shifted = above + compression * (np.median(above) or above.max() or 1)
    values = np.log(shifted)
    spread = values.std() or 1
    return (values - values.mean()) / spread, float(-values.sum() - len(values) * math.log(spread))


class Surrogate:
    def __init__(self, coordinates: Array, owners: Indexes, losses: Array, bends: bool = False) -> None:
        """`owners` has the parameter of each coordinate. With `bends`, it also expects a quadratic trend."""
        self._bends, size = bends, int(owners.max()) + 1
        self._prior = np.append(np.zeros(size), [0, math.log(1e-3)])
        self._spreads = np.append(np.full(size, 1.0), [1.5, 4])
        found = np.append(np.zeros(size), [0, math.log(1e-2)])
        options = [standardised(losses, each) for each in (0.1, 1, 100)]
        self.values = options[1][0]
        limits = [*[(-4, 4)] * size, (-9, 6), (math.log(_LEAST_NOISE), 1)]

        def fit(start: Array, steps: int) -> Array:
            given = coordinates, owners, self.values
            best: Array = optimize.minimize(
                self._misfit, start, given, "L-BFGS-B", True, bounds=limits, options={"maxfun": steps}
            ).x
            return best

        found = fit(found, _FIT_STEPS)
        self.values = min(options, key=lambda each: self._misfit(found, coordinates, owners, each[0])[0] - each[1])[0]
        found = fit(found, _FIT_STEPS // 2)
        self._scales, self._amplitude, self._noise = np.exp(found[:-2]), math.exp(found[-2]), math.exp(found[-1])
        self._solved: tuple[int, Array, Array] | None = None

    def promise(self, tried: Array, candidates: Array, owners: Indexes) -> Array:
        """Returns the log of the expected improvement. `tried` has the results, and after them the running trials."""
        tried, candidates, known = tried * self._scales[owners], candidates * self._scales[owners], len(self.values)
        if self._solved is None:
            kernel = self._kernel(tried, tried)
            # Running trials are taken to give what is expected of them, which spreads out the workers.
            lower = linalg.cholesky(kernel + np.diag(self._noise + 1e-9 * kernel.diagonal()), lower=True)
            inverse = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)
            weights = inverse[:known, :known].T @ (inverse[:known, :known] @ self.values)
            self._best, self._solved = float((kernel[:, :known] @ weights).min()), (known, inverse, weights)
        _, inverse, weights = self._solved
        cross = self._kernel(candidates, tried)
        own = self._amplitude + _OFFSET_VARIANCE + self._trend((candidates**2).sum(axis=1), candidates.shape[1])
        deviation = np.sqrt(np.maximum(own - ((cross @ inverse.T) ** 2).sum(axis=1), 1e-12))
        z = np.maximum((self._best - cross[:, :known] @ weights) / deviation, -1e4)
        low = np.minimum(z, 0)  # Far below the best, the plain formula would give 0 everywhere.
        scaled = 1 / math.sqrt(2 * math.pi) + low * special.erfcx(-low / math.sqrt(2)) / 2
        below = np.log(np.maximum(scaled, 1e-300)) - low**2 / 2
        above = np.log(np.maximum(z * special.ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), 1e-300))
        found: Array = np.log(deviation) + np.where(z < 0, below, above)
        return found

    def _trend(self, products: Array, size: int) -> Array:
        return self._bends * (1 + products / size) ** 2

    def _kernel(self, points: Array, others: Array) -> Array:
        products = points @ others.T
        distance = np.sqrt(np.maximum((points**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * products, 0))
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        found: Array = self._amplitude * matern + _OFFSET_VARIANCE + self._trend(products, points.shape[1])
        return found

    def _misfit(self, logs: Array, coordinates: Array, owners: Indexes, values: Array) -> tuple[float, Array]:
        """Returns the negative log posterior, and its gradient."""
        points, amplitude, noise = coordinates * np.exp(logs[owners]), math.exp(logs[-2]), math.exp(logs[-1])
        products, size = points @ points.T, points.shape[1]
        distance = np.sqrt(np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0))
        decay = amplitude * np.exp(-distance)
        matern = (1 + distance + distance**2 / 3) * decay
        kernel = matern + _OFFSET_VARIANCE + self._trend(products, size)
        kernel[np.diag_indices_from(kernel)] += noise + 1e-9 * kernel.diagonal()
        lower = linalg.cholesky(kernel, lower=True, check_finite=False)
        inverse = linalg.lapack.dpotri(lower, lower=True)[0]
        inverse = inverse + np.tril(inverse, -1).T
        weights = inverse @ values
        slack = (inverse - np.outer(weights, weights)) / 2
        pull = slack * (1 + distance) * decay / 3
        slopes = 2 * ((points * (pull @ points)).sum(axis=0) - pull.sum(axis=1) @ points**2)
        if self._bends:
            slopes += 4 / size * (points * ((slack * (1 + products / size)) @ points)).sum(axis=0)
        gradient = np.append(np.bincount(owners, slopes), [(slack * matern).sum(), np.trace(slack) * noise])
        surprise = (logs - self._prior) / self._spreads
        misfit = values @ weights / 2 + np.log(lower.diagonal()).sum() + surprise @ surprise / 2
        return float(misfit), gradient + surprise / self._spreads
