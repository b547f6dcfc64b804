"""Compares Rungwise's search with its peers on real learning curves. Exits with 1 if the first target is missed."""

import argparse
import os
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HF_HUB_OFFLINE="1")  # Before numpy loads.

import numpy as np

from benchmarks import ray_sandbox
from benchmarks.search import fronts, methods, output, scoring
from benchmarks.search.replay import Setting
from benchmarks.search.tables import Table, TableError, read_tables

SETTINGS = {
    "main": Setting(workers=4, trainings=32),
    "wide": Setting(workers=16, trainings=64),
    "start-up": Setting(workers=4, trainings=32, start_up=1),
    "timed": Setting(workers=4, trainings=32, timed=True),
    "front": Setting(workers=4, trainings=32),
}
AT_HALF = replace(methods.OURS, label="Rungwise, half the budget")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("curves", type=Path, help="a folder of tables, as benchmarks/search/README.md describes")
    parser.add_argument("--seeds", type=int, default=30, help="runs in the main setting (default: %(default)s)")
    parser.add_argument("--other-seeds", type=int, default=10, help="in the other settings (default: %(default)s)")
    parser.add_argument("--front-seeds", type=int, default=100, help="with two objectives (default: %(default)s)")
    parser.add_argument("--cqr-seeds", type=int, default=2, help="of Syne Tune, which is slow; 0 leaves it out")
    parser.add_argument("--first-seed", type=int, default=0, help="tune on other seeds than the reported ones")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="default: all")
    parser.add_argument("--variants", nargs="+", choices=[each.key for each in methods.VARIANTS], default=[])
    parser.add_argument("--cache", type=Path, default=Path("build/search-runs"), help="default: %(default)s")
    options = parser.parse_args()
    if (
        min(options.seeds, options.other_seeds, options.front_seeds, options.cqr_seeds or 2) < 2
        or options.first_seed < 0
    ):
        parser.error("error bars need 2 seeds or more, and --first-seed may not be negative.")
    ray_sandbox.enter()
    try:
        tables = read_tables(options.curves)
    except TableError as error:
        parser.error(str(error))
    options.cache.mkdir(parents=True, exist_ok=True)

    print(", ".join(f"{peer.package} {peer.version}" for peer in (*methods.SCORED_PEERS, methods.CQR)))
    results = {}
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name in options.settings:
            setting, seeds = SETTINGS[name], _seeds_by_entrant(name, options)
            suitable = [table for table in tables if table.paces is not None or not (setting.timed or name == "front")]
            if suitable and name == "front":
                own = range(options.first_seed, options.first_seed + options.front_seeds)
                print(f"\nHypervolume of loss and seconds after {setting.trainings} full trainings\n")
                print(fronts.compare(pool, suitable, setting, own, options.cache), flush=True)
            elif suitable:
                results[name] = [_contest(pool, table, setting, seeds, options.cache) for table in suitable]
                print(f"\nRegret after {setting.trainings} full trainings at {setting.label}\n")
                print(output.regret_table(results[name]), flush=True)
    return _judge(results["main"]) if "main" in results else 0


def _seeds_by_entrant(setting: str, options: argparse.Namespace) -> dict[methods.Entrant, range]:
    counts = {methods.OURS: options.seeds if setting == "main" else options.other_seeds}
    counts |= {AT_HALF: counts[methods.OURS]} if setting in ("main", "wide") else {}
    counts |= dict.fromkeys([methods.ASHA, *methods.SCORED_PEERS], counts[methods.OURS])
    counts |= {variant: options.other_seeds for variant in methods.VARIANTS if variant.key in options.variants}
    counts |= {methods.CQR: options.cqr_seeds} if setting == "main" and options.cqr_seeds else {}
    return {entrant: range(options.first_seed, options.first_seed + count) for entrant, count in counts.items()}


def _contest(
    pool: Executor, table: Table, setting: Setting, seeds: dict[methods.Entrant, range], cache: Path
) -> scoring.Contest:
    print(f"Replaying {table.name} at {setting.label}", file=sys.stderr, flush=True)
    runs = {
        entrant: pool.map(
            partial(methods.run, entrant, table, setting.halved() if entrant is AT_HALF else setting, cache), own
        )
        for entrant, own in seeds.items()
    }
    return scoring.Contest(table.name, {entrant: np.array(list(regrets)) for entrant, regrets in runs.items()})


def _judge(contests: list[scoring.Contest]) -> int:
    lost = ", ".join(contest.table for contest in contests if contest.is_lost) or "none"
    score, at_half = scoring.overall(contests, methods.OURS), scoring.overall(contests, AT_HALF)
    print(f"\nTables on which the better peer wins beyond the error bars: {lost}")
    print(f"Score at an equal budget (target {scoring.TARGET:.2f} or less): {score:.3f}")
    print(f"Score at half the budget (target {scoring.TARGET_AT_HALF:.2f} or less): {at_half:.3f}")
    return int(score > scoring.TARGET)


if __name__ == "__main__":
    sys.exit(main())
