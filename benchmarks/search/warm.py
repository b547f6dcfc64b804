"""Searches that learn from earlier ones, on tables of learning curves: `python -m benchmarks.search.warm CURVES`.

Each table gets three relatives, and one whole search of each is what the new search knows. A relative has the table's
configurations and another scale. Its ranks are a blend of the table's own and those of the table mirrored in about half
of its parameters. A misleading relative is such a one upside down, and an unrelated one is only the mirror image.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # Before numpy loads.

import numpy as np
from scipy import stats

from benchmarks import ray_sandbox
from benchmarks.search import methods
from benchmarks.search.ours import Rungwise, tuning_for
from benchmarks.search.replay import Method, Setting, replay
from benchmarks.search.scoring import FLOOR
from benchmarks.search.tables import Table, read_tables
from rungwise.results.record import TrialResult

WHOLE, QUARTER = Setting(workers=4, trainings=32), Setting(workers=4, trainings=8)
BLENDS = {"related": (0.8, 0.6), "misleading": (-0.8, -0.6), "unrelated": (0, 1)}
RELATIVES = 3
FAMILIES = 3
"""The seeds share this many sets of relatives."""
_tables = cache(read_tables)


def relative(table: Table, kind: str, seed: int) -> Table:
    rng, unused = np.random.default_rng(seed), np.zeros(len(table.losses), dtype=bool)
    is_mirrored = rng.permutation(len(table.columns)) < (len(table.columns) + 1) // 2
    mirrored = np.where(is_mirrored, [each.count - 1 for each in table.columns] - table.positions, table.positions)
    names = [each.name for each in table.columns]
    twins = [table.nearest_row(dict(zip(names, row, strict=True)), unused) for row in mirrored]
    ranks = stats.rankdata(np.nan_to_num(table.losses, nan=np.inf), axis=0)
    scores, (own, other) = stats.norm.ppf(ranks / (len(ranks) + 1)), BLENDS[kind]
    falling = 10 / np.arange(1, table.steps + 1) ** 0.5
    return replace(table, losses=(own * scores + other * scores[twins] + falling) * 10 ** rng.uniform(-2, 2))


@cache
def earlier_search(curves: Path, number: int, kind: str, seed: int) -> list[TrialResult]:
    table = relative(_tables(curves)[number], kind, seed)
    replay(search := Rungwise(tuning_for(table, WHOLE), 1000 + seed), table, WHOLE)
    return [each for each in search.state.table.rows.values() if not each.is_live]


def mean_regret(curves: Path, number: int, who: str, setting: Setting, seeds: range, folder: Path) -> float:
    def warm(table: Table, setting: Setting, seed: int) -> Method:
        first = seed % FAMILIES * RELATIVES
        earlier = [earlier_search(curves, number, who, each) for each in range(first, first + RELATIVES)]
        return Rungwise(tuning_for(table, setting), seed, earlier=earlier)

    cold = {each.key: each for each in (methods.OURS, *methods.SCORED_PEERS)}
    entrant = cold.get(who) or methods.Entrant(who, who, warm)
    return fmean(methods.run(entrant, _tables(curves)[number], setting, folder, seed) for seed in seeds) + FLOOR


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.warm", description=__doc__)
    parser.add_argument("curves", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=BLENDS, default=list(BLENDS))
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cache", type=Path, default=Path("build/search-runs"))
    options = parser.parse_args()
    ray_sandbox.enter()
    options.cache.mkdir(parents=True, exist_ok=True)
    seeds, numbers = range(options.first_seed, options.first_seed + options.seeds), range(len(_tables(options.curves)))

    def regrets(who: str, setting: Setting) -> np.ndarray:
        runs = [pool.submit(mean_regret, options.curves, at, who, setting, seeds, options.cache) for at in numbers]
        return np.array([each.result() for each in runs])

    def row(kind: str, budget: str, against: str, ratios: np.ndarray) -> None:
        print(f"| {kind} | {budget} | {against} | {geometric_mean(ratios):.2f} | {ratios.max():.2f} |", flush=True)

    print("| Earlier searches | Budget | Against | Score | Worst table |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(options.processes) as pool:
        for kind in options.kinds:
            row(kind, "whole", "our cold search", regrets(kind, WHOLE) / regrets(methods.OURS.key, WHOLE))
        if "related" in options.kinds:
            ours = regrets("related", QUARTER)
            row("related", "a quarter", "our cold search on a quarter", ours / regrets(methods.OURS.key, QUARTER))
            peers = np.min([regrets(each.key, WHOLE) for each in methods.SCORED_PEERS], axis=0)
            row("related", "a quarter", "the better peer on the whole", ours / peers)


if __name__ == "__main__":
    main()
