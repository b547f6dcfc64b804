"""A tree-structured Parzen estimator (Bergstra et al. 2011) for searches that stop trials early.

It differs from the usual one in three ways: it ranks trials across rungs, it keeps its distance from points already
tried, and it starts in the middle of the space. benchmarks/search/README.md has the measurements; after changing a
constant here, run benchmarks/search again.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import numpy as np

from rungwise.api.values import Params
from rungwise.search import gaussian
from rungwise.search.cube import Array, Cube
from rungwise.search.domains import Choice, Domain
from rungwise.search.history import History
from rungwise.search.objectives import log_chance_feasible, places_for_all
from rungwise.search.ranking import places
from rungwise.search.records import Record
from rungwise.search.samplers import Plan, Sampler
from rungwise.search.sandbox import Meter
from rungwise.search.space import CHECK_WORK, Refusal, Space

STARTUP_RESULTS = 10
STARTUP_SPAN = 0.5
"""The share of each range that the first points keep to."""
SHORT_RANGE = 6
BELIEF_WIDTH, BELIEF_FLOOR, BELIEF_RESULTS = 0.15, 0.1, 2
CANDIDATES = 20
CANDIDATE_BATCHES = 16
CANDIDATE_REACH = 1.5
"""In kernel widths."""
RANDOM_CANDIDATES = 0.1
GOOD_SHARE = 0.25
MAX_GOOD = 24
FAVOURITISM = 4
"""A good trial's weight is its distance from the end of the good ones, to this power."""
WIDTH = 0.3
"""Of a kernel, for 20 results of 4 parameters."""
WIDEST_AT = 8
"""Kernels widen with the number of parameters, up to this many."""
SPREAD_PRIOR = 2
REPULSION = 1.1
LIGHT_REPULSION = 0.3
"""Under the forecast rule, which has no fixed number of places for near copies to take."""
REPULSION_RADIUS = 0.2
CAUTION = 4
"""The power of the chance that a candidate is feasible."""
THRIFT = 1
"""The power of a candidate's cost, where the budget is GPU time."""


@dataclass(frozen=True)
class Estimator:
    """The densities of good and of bad points, from one set of trials."""

    points: Array
    places: Array
    """Lower is better. NaN for a trial that has no result yet."""
    good: Array
    bad: Array
    """Each point's weight in either density."""
    infeasible: Array
    """1 for a point that was infeasible, else 0."""
    widths: Array

    def score(self, cube: Cube, candidates: Array) -> Array:
        kernels = cube.kernels(candidates, self.points, self.widths)
        # Both densities hold the same share of the uniform one, so the ratio is 1 far from every trial.
        floor = 1 / max(self.good.sum(), 1)
        near_good, near_bad = (kernels @ weights / max(weights.sum(), 1) for weights in (self.good, self.bad))
        risk = kernels @ self.infeasible / (kernels.sum(axis=1) * 1.001 + 1)
        score: Array = np.log((near_good + floor) / (near_bad + floor)) + CAUTION * np.log1p(-risk)
        return score

    def centres(self, rng: np.random.Generator) -> Array:
        centres = np.full((CANDIDATES, self.points.shape[1]), np.nan)
        if self.good.any():
            guided = rng.random(CANDIDATES) >= RANDOM_CANDIDATES
            centres[guided] = rng.choice(self.points, guided.sum(), p=self.good / self.good.sum())
        return centres


class TpeSampler(Sampler):
    candidates, repulsion = CANDIDATES, REPULSION

    def __init__(self, space: Space, seed: int, plan: Plan) -> None:
        super().__init__(space, seed, plan)
        self.cube = Cube(list(space.searched.values()))
        self._beliefs = np.array(space.beliefs, dtype=float)

    @property
    def startup_results(self) -> int:
        return STARTUP_RESULTS

    @property
    def startup_span(self) -> float:
        return STARTUP_SPAN

    @property
    def lists_short_ranges(self) -> bool:
        """True if the first points try each value of a short range, as they do for a choice."""
        return False

    @cached_property
    def short_lists(self) -> dict[int, tuple[Domain, int]]:
        """By axis, with their lengths. Whoever lists a few values wants each tried, however few trials there are."""
        longest_range = SHORT_RANGE if self.lists_short_ranges else 0
        return {
            axis: (domain, domain.count)
            for axis, domain in enumerate(self.space.searched.values())
            if domain.count and domain.count <= (STARTUP_RESULTS if isinstance(domain, Choice) else longest_range)
        }

    def log_belief(self, candidates: Array, results: int) -> Array:
        """Favours points near the user's `near`, less with each result (after Hvarfner et al. 2022)."""
        gaps = np.nan_to_num((candidates - self._beliefs) / BELIEF_WIDTH)
        found: Array = np.log(np.exp(-(gaps**2) / 2) + BELIEF_FLOOR).sum(axis=1) * BELIEF_RESULTS / (results + 1)
        return found

    def propose(self, number: int, history: History, rng: Random) -> Iterator[Params]:
        generator = np.random.default_rng(rng.getrandbits(64))
        results, pending = history.results(), history.pending()
        if len(results) < self.startup_results:
            yield self.at(self._startup_point(number))
            return
        own = self._fit(results, places_for_all(_places(history, results), results, generator), pending)
        found = self._candidates(own, history, generator)
        if not found:
            return
        candidates = np.array([self.space.units(params) for params, _ in found], dtype=float)
        # Near copies of the leader all pass their rungs, so they cost most and teach least. They also raise the
        # cut-offs until no slow starter survives.
        clearance = np.minimum(self.cube.clearance(candidates, own.points), REPULSION_RADIUS)
        scores = (LIGHT_REPULSION if history.rung_steps else self.repulsion) * np.log(clearance + 1e-4)
        scores += self.score(own, candidates)
        scores += log_chance_feasible(self.cube, results, candidates)
        scores += self.log_belief(candidates, len(results))
        if history.weighs_paces:
            scores -= THRIFT * self._log_paces(results, candidates)
        yield found[scores.argmax()][1]

    def score(self, estimator: Estimator, candidates: Array) -> Array:
        """The logarithm of each candidate's promise."""
        return estimator.score(self.cube, candidates)

    def _log_paces(self, results: Sequence[Record], candidates: Array) -> Array:
        timed = [(record.units, math.log(pace)) for record in results if (pace := record.result.pace)]
        if not timed:
            return np.zeros(len(candidates))
        points, logs = (np.array(column, dtype=float) for column in zip(*timed, strict=True))
        coordinates, _ = gaussian.embed(self.cube, np.vstack([points, candidates]))
        kernel = gaussian.matern(gaussian.distances(coordinates / 2))  # Cost changes more smoothly than quality.
        return gaussian.predict(kernel, np.arange(len(logs)), logs - logs.mean(), 0.1)[0][len(logs) :]

    def _startup_point(self, number: int) -> Array:
        """Latin hypercubes, one after another."""
        block, row = divmod(number, size := self.startup_results)
        rng = np.random.default_rng([abs(self.seed), block])
        strata = rng.random((size, self.cube.size)).argsort(axis=0)
        units = (strata + rng.random(strata.shape))[row] / size
        # Later blocks serve a large parallelism, or a middle in which every trial fails.
        span = self.startup_span if block < 2 else 1
        point: Array = np.where(self.cube.ordered, 0.5 + (units - 0.5) * span, units)
        drawn = max(0, number - len(self.space.initial_points))
        for axis, (domain, count) in self.short_lists.items():
            turn, place = divmod(drawn, count)
            order = np.random.default_rng([abs(self.seed), axis, turn]).permutation(count)
            point[axis] = domain.to_unit(list(domain.landmarks())[order[place]])
        if drawn % 2 == 0:  # The others are there in case the belief is wrong.
            believed = np.clip(self._beliefs + (units - 0.5) * 2 * BELIEF_WIDTH * bool(drawn), 0, 1)
            point = np.where(np.isnan(believed), point, believed)
        return point

    def _fit(self, results: Sequence[Record], places: Array, pending: Sequence[Record]) -> Estimator:
        """Running trials count as bad, which spreads out the workers."""
        cube, records = self.cube, (*results, *pending)
        points = np.array([record.units for record in records], dtype=float).reshape(-1, cube.size)
        infeasible = np.array([record.result.state == "infeasible" for record in records], dtype=float)
        count = min(math.ceil(GOOD_SHARE * len(results)), MAX_GOOD, int(np.isfinite(places).sum()))
        by_rank = np.maximum(count - np.arange(len(places)), 0.0) ** FAVOURITISM
        _, tie, sizes = np.unique(places, return_inverse=True, return_counts=True)
        shared = np.bincount(np.sort(tie), by_rank) / sizes  # Trials that tie share their weights.
        good = np.append(shared[tie], np.zeros(len(pending)))
        good *= count / max(good.sum(), 1)
        width = WIDTH * (max(len(results), 1) / 20) ** (-2 / (cube.size + 4)) * math.sqrt(min(cube.size, WIDEST_AT) / 4)
        heaviest = np.argsort(-good)[:MAX_GOOD]
        widths = np.maximum(width * cube.spread(points[heaviest], good[heaviest], SPREAD_PRIOR), 0.3 / cube.counts)
        places = np.append(places, np.full(len(pending), np.nan))
        return Estimator(points, places, good, (good == 0).astype(float), infeasible, widths)

    def _candidates(
        self, estimator: Estimator, history: History, rng: np.random.Generator
    ) -> list[tuple[Params, Params]]:
        """Allowed and new points near the good ones, each with the picks that give it."""
        found: list[tuple[Params, Params]] = []
        meter = Meter(CHECK_WORK)
        for _ in range(CANDIDATE_BATCHES):
            for units in self.cube.scatter(estimator.centres(rng), CANDIDATE_REACH * estimator.widths, rng).tolist():
                params = self.space.resolve(picks := self.at(units), meter)
                if not isinstance(params, Refusal) and history.is_new(params):
                    found.append((params, picks))
                if len(found) == self.candidates or meter.spent:
                    return found
        return found


def _places(history: History, results: Sequence[Record]) -> Array:
    if history.rung_steps is None or not results:
        return np.array(places(results))
    is_infeasible = [record.result.state == "infeasible" for record in results]
    return np.where(is_infeasible, np.inf, -history.model().finals()[0][: len(results)])
