"""Chooses by the kind of search. With rungs or several objectives it is `tpe`; otherwise it models the losses.

It then takes turns: one Gaussian process over the whole space, and one around the best trial, along the axes on which
the good trials lie. benchmarks/search/README.md has the measurements.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

import numpy as np

from rungwise.api.values import Params
from rungwise.search import gaussian
from rungwise.search.cube import Array
from rungwise.search.domains import Continuous
from rungwise.search.history import History
from rungwise.search.records import Record
from rungwise.search.samplers.tpe import STARTUP_RESULTS, TpeSampler
from rungwise.search.sandbox import Meter
from rungwise.search.space import CHECK_WORK, Refusal

MOST_POINTS = 100
POPULATION, ROUNDS = 150, 4
SMALL_SEARCH = 30
"""A search of no more trials has no time to work its way out from the middle."""


class AutoSampler(TpeSampler):
    @property
    def startup_results(self) -> int:
        trials = self.plan.trials or math.inf
        enough = self.cube.size + 2 if self.plan.is_plain else STARTUP_RESULTS
        return int(max(3, min(enough, STARTUP_RESULTS, trials / 3), *(count for _, count in self.short_lists.values())))

    @property
    def startup_span(self) -> float:
        return 1 if (self.plan.trials or math.inf) <= SMALL_SEARCH and not self.plan.is_plain else super().startup_span

    @property
    def lists_short_ranges(self) -> bool:
        return self.plan.trials is not None

    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        results = history.results()
        losses = np.array([each.result.final_loss for each in results], dtype=float)
        # Earlier searches choose the first point. If they mislead, it says little, so it does not shorten the start.
        needed = self.startup_results + bool(history.tasks)
        if not self.plan.is_plain or history.weighs_paces:
            yield from super().propose(number, history, rng)
        elif np.isfinite(losses).sum() < needed or len(np.unique(losses[np.isfinite(losses)])) < 2:
            yield self.at(self._startup_point(number))
        else:
            yield from self._modelled(number, results, losses, history, np.random.default_rng(rng.getrandbits(64)))

    def _modelled(
        self, number: int, results: Sequence[Record], losses: Array, history: History, rng: np.random.Generator
    ) -> Iterator[Params]:
        # A trial that diverged is as bad as the worst. Halved, no difference of two losses overflows.
        losses = np.nan_to_num(losses, nan=np.nanmax(losses)) / np.nanmax(np.abs(losses)) / 2
        order = np.argsort(losses, kind="stable")
        points = np.array([each.units for each in results], dtype=float)[order]
        running = np.array([each.units for each in history.pending()], dtype=float).reshape(-1, self.cube.size)
        is_numeric = self.cube.ordered.all() and not np.isnan(points).any() and (self.cube.counts > 10).all()
        is_local = is_numeric and len(points) >= 3 * self.cube.size + 4 and number % 3 != 0
        look = self._around_the_best if is_local else self._everywhere
        promise, candidates, scatter = look(points, losses[order], running, rng)
        found, scores = np.empty((0, self.cube.size)), np.empty(0)
        for turn in range(ROUNDS):
            candidates = self._allowed(candidates)
            found = np.vstack([found, candidates])
            if len(candidates):
                scores = np.append(scores, promise(candidates) + self.log_belief(candidates, len(results)))
            if not len(found):
                return
            best = found[np.argsort(-scores)[:5]]
            candidates = scatter(best[rng.integers(len(best), size=POPULATION)], 0.4**turn)
        yield from (self.at(np.nan_to_num(each, nan=0.5)) for each in found[np.argsort(-scores)[: 2 * POPULATION]])

    def _everywhere(self, points: Array, losses: Array, running: Array, rng: np.random.Generator) -> "_Look":
        from rungwise.search.surrogate import Surrogate  # It needs scipy.

        if len(points) > MOST_POINTS:
            others = rng.choice(np.arange(MOST_POINTS // 3, len(points)), MOST_POINTS - MOST_POINTS // 3, replace=False)
            kept = np.append(np.arange(MOST_POINTS // 3), others)
            points, losses = points[kept], losses[kept]
        model, tried = Surrogate(*gaussian.embed(self.cube, points), losses), np.vstack([points, running])

        def promise(candidates: Array) -> Array:
            coordinates, owners = gaussian.embed(self.cube, np.vstack([tried, candidates]))
            return model.promise(coordinates[: len(tried)], coordinates[len(tried) :], owners)

        def scatter(centres: Array, reach: float) -> Array:
            widths = 0.3 * reach * np.exp(rng.uniform(-2, 0, (len(centres), 1))) * np.ones(self.cube.size)
            moved = self.cube.scatter(centres, np.maximum(widths, 0.4 / self.cube.counts), rng)
            return np.where(
                np.isnan(centres) | (rng.random(centres.shape) < 0.3 + 1.5 / self.cube.size), moved, centres
            )

        leaders = points[np.minimum(rng.geometric(0.4, POPULATION) - 1, len(points) - 1)]
        return promise, np.vstack([scatter(leaders, 1), rng.random((POPULATION // 2, self.cube.size))]), scatter

    def _around_the_best(self, points: Array, losses: Array, running: Array, rng: np.random.Generator) -> "_Look":
        from rungwise.search.surrogate import Surrogate

        size, centre = self.cube.size, points[0]
        good = (points - centre)[1 : min(2 * size + 3, len(points) // 2)]
        weights = np.log(len(good) + 1) - np.log(np.arange(1, len(good) + 1))
        # A good trial in another valley says nothing of this one's shape.
        lengths = np.linalg.norm(good, axis=1) + 1e-12
        good = good * np.minimum(1, 1.5 * np.median(lengths) / lengths)[:, None]
        spreads, axes = np.linalg.eigh((good.T * weights) @ good / weights.sum())
        spreads = np.sqrt(np.maximum(spreads, 0) + 0.02 * spreads.mean() + 1e-12)
        whitened = (np.vstack([points, running]) - centre) @ axes / spreads / math.sqrt(size)
        near = np.argsort(np.linalg.norm(whitened[: len(points)], axis=1))[: min(MOST_POINTS, 6 * size + 8)]
        tried, owners = np.vstack([whitened[near], whitened[len(points) :]]), np.arange(size)
        model = Surrogate(whitened[near], owners, losses[near], bends=True)

        def promise(candidates: Array) -> Array:
            coordinates = (candidates - centre) @ axes / spreads / math.sqrt(size)
            is_near = np.linalg.norm(coordinates, axis=1) < 2
            return np.where(is_near, model.promise(tried, coordinates, owners), -1e9)

        def scatter(centres: Array, reach: float) -> Array:
            steps = rng.standard_normal(centres.shape) * reach * np.exp(rng.uniform(-2, 0.5, (len(centres), 1)))
            moved: Array = np.clip(centres + (steps * spreads) @ axes.T, 0, 1)
            return moved

        return promise, scatter(np.tile(centre, (POPULATION, 1)), 1), scatter

    def _allowed(self, candidates: Array) -> Array:
        """Returns those that the space allows, on its steps and without their inactive parameters."""
        if self.plan.is_unconditional and all(isinstance(each, Continuous) for each in self.space.searched.values()):
            return candidates
        meter, found = Meter(CHECK_WORK), []
        for units in candidates[::2].tolist():
            params = self.at(units) if self.plan.is_unconditional else self.space.resolve(self.at(units), meter)
            if not isinstance(params, Refusal):
                found.append(self.space.units(params))
            if meter.spent:
                break
        return np.array(list(dict.fromkeys(found)), dtype=float).reshape(-1, self.cube.size)


_Look = tuple[Callable[[Array], Array], Array, Callable[[Array, float], Array]]
"""These are a score for candidates, the first candidates, and what makes more of them near the best."""
