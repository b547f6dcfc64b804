"""Searches without early stopping, beside Optuna's samplers: `python -m benchmarks.search.functions`.

A score is (our regret + floor) / (the best peer's + floor), as a geometric mean over problems. The best peer is the
one with the lowest such mean in that row.
"""

import argparse
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from random import Random
from statistics import geometric_mean
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # Before numpy loads.

import numpy as np

from benchmarks.search.methods import OURS
from benchmarks.search.tables import read_tables
from rungwise.api.spec import TuningSpec
from rungwise.results.record import TrialResult
from rungwise.search import Search, Space

FLOOR = 0.01
PEERS = ("tpe", "gp", "cmaes")
Point = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    parameters: list[Point]
    regret: Callable[[Point], float]
    noise: float = 0
    """A search sees the regret with this much noise, and is judged by the point that looked best."""
    earlier: Sequence[Callable[[Point], float]] = ()
    """The losses of earlier searches, each of 60 random points."""


def _floats(count: int, low: float = 0, high: float = 1) -> list[Point]:
    return [{"name": f"x{axis}", "float": {"min": low, "max": high}} for axis in range(count)]


def bbob(function: int, size: int, seed: int) -> Problem:
    import ioh

    found = ioh.get_problem(function, seed + 1, size)
    return Problem(_floats(size, -5, 5), lambda point: found([point[f"x{at}"] for at in range(size)]) - found.optimum.y)


def bowl(kind: str, size: int, seed: int) -> Problem:
    """`kind` is edge, noisy, mixed or conditional; or right or wrong, for what `near` says of the optimum."""
    rng = Random(f"{kind in ('right', 'wrong', 'plain') or kind} {size} {seed}")
    best = [
        rng.choice([rng.uniform(0, 0.1), rng.uniform(0.9, 1)]) if kind == "edge" else rng.uniform(0.1, 0.9)
        for _ in range(size)
    ]
    weights, costs, parameters = (
        [10 ** rng.uniform(0, 1.5) for _ in best],
        rng.sample([0, 0.3, 0.6, 1.5], 4),
        _floats(size),
    )
    if kind in ("right", "wrong"):
        for each, value in zip(parameters, best, strict=True):
            each["float"]["near"] = min(1, max(0, value + rng.gauss(0, 0.05))) if kind == "right" else (value + 0.5) % 1
    if kind in ("mixed", "conditional"):
        parameters = [
            {"name": "kind", "choice": list("abcd")},
            {"name": "depth", "int": {"min": 1, "max": 8}},
            *parameters,
        ]
    owners = {f"x{axis}": "abcd"[axis % 4] for axis in range(1, size)} if kind == "conditional" else {}
    parameters = [
        each | ({"when": f"kind == '{owners[each['name']]}'"} if each["name"] in owners else {}) for each in parameters
    ]

    def regret(point: Point) -> float:
        gaps = [weights[at] * (point[f"x{at}"] - best[at]) ** 2 for at in range(size) if f"x{at}" in point]
        others = costs["abcd".index(point["kind"])] + 0.1 * abs(point["depth"] - seed % 8 - 1) if "kind" in point else 0
        return math.log1p(sum(gaps)) + others

    return Problem(parameters, regret, noise=0.1 * (kind == "noisy"))


def family(kind: str, function: int, size: int, seed: int) -> Problem:
    """A BBOB function after three related or misleading searches: shifted and rescaled, or upside down as well."""
    problem, rng, sign = bbob(function, size, seed), Random(seed), 1 if kind == "related" else -1

    def relative(scale: float, shifts: Point) -> Callable[[Point], float]:
        return lambda point: sign * scale * problem.regret({name: point[name] + shifts[name] for name in point})

    shifts = ({f"x{axis}": rng.gauss(0, 0.5) for axis in range(size)} for _ in range(3))
    return replace(problem, earlier=[relative(10 ** rng.uniform(-2, 2), each) for each in shifts])


def final_values(folder: str, number: int, _seed: int) -> Problem:
    table = _tables(folder)[number]
    regrets, used = table.regrets(), np.zeros(len(table.losses), dtype=bool)
    parameters = [
        {"name": each.name}
        | (
            {"int": {"min": 0, "max": each.count - 1}}
            if each.ordered
            else {"choice": list(map(str, range(each.count)))}
        )
        for each in table.columns
    ]

    def regret(point: Point) -> float:
        used[row := table.nearest_row({name: int(value) for name, value in point.items()}, used & ~used.all())] = True
        return float(regrets[row])

    return Problem(parameters, regret)


_tables = cache(lambda folder: read_tables(Path(folder)))
Ask = Callable[[int], tuple[Point | None, Callable[[float], object]]]


def _ours(algorithm: str, problem: Problem, trials: int, workers: int, seed: int) -> Ask:
    fields = {
        "parameters": problem.parameters,
        "maxTrials": trials,
        "parallelism": workers,
        "search": {"algorithm": algorithm},
    }
    spec = TuningSpec.model_validate({"objective": {"metric": "loss", "mode": "min"}, "template": {}, **fields})
    search = Search(spec, Space(spec), seed)
    for source, loss in enumerate(problem.earlier):
        draws = Search(spec, Space(spec), 1000 * seed + source, algorithm="random")
        points = filter(None, map(draws.suggest, range(60)))
        search.learn_from(source, [TrialResult(each, "completed", loss=loss(each)) for each in points])

    def ask(number: int) -> Any:
        if (point := search.suggest(number)) is not None:
            search.observe(number, TrialResult(point, "running"))
        return point, lambda loss: search.observe(number, TrialResult(point or {}, "completed", loss=loss))

    return ask


def _optuna(algorithm: str, problem: Problem, workers: int, seed: int) -> Ask:
    import optuna

    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    kinds = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler, "cmaes": optuna.samplers.CmaEsSampler}
    study = optuna.create_study(sampler=kinds[algorithm](seed=seed))

    def ask(_: int) -> Any:
        trial, point = study.ask(), Point()
        for each in problem.parameters:
            if "when" in each and each["when"] != f"kind == '{point['kind']}'":
                continue
            suggest, bounds = (
                trial.suggest_float if "float" in each else trial.suggest_int,
                each.get("float") or each.get("int"),
            )
            name = each["name"]
            point[name] = (
                suggest(name, bounds["min"], bounds["max"])
                if bounds
                else trial.suggest_categorical(name, each["choice"])
            )
        return point, lambda loss: study.tell(trial, loss)

    return ask


def run(method: str, case: tuple[Any, ...], trials: int, workers: int, folder: Path) -> list[float]:
    """Returns the regret after each trial. Workers finish in the order in which they began."""
    owner, _, algorithm = method.partition(" ")
    release = OURS.version if owner == "ours" else version("optuna")
    path = folder / "-".join(Path(str(each)).name for each in (method, release, *case, trials, workers))
    if not path.exists():
        problem, seed = globals()[case[0]](*case[1:]), case[-1]
        ask = (
            _ours(algorithm, problem, trials, workers, seed)
            if owner == "ours"
            else _optuna(algorithm, problem, workers, seed)
        )
        running, seen, curve, rng = [], (math.inf, math.inf), [], Random(seed)
        for number in range(trials + workers - 1):
            running += [ask(number)] if number < trials else []
            if number >= workers - 1:
                point, tell = running.pop(0)
                if point is not None:
                    tell(loss := (regret := problem.regret(point)) + rng.gauss(0, problem.noise))
                    seen = min(seen, (loss, regret))
                curve.append(seen[1])
        path.write_text(json.dumps(curve))
    found: list[float] = json.loads(path.read_text())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.functions", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["bbob", "others", "edge", "near", "earlier"])
    parser.add_argument("--curves", help="a folder of tables, whose final values are searched under `others`")
    parser.add_argument("--trials", type=int, nargs="+", default=[25, 60, 300])
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 5, 10])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--functions", type=int, nargs="+", default=range(1, 25))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--algorithm", default="auto")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cache", type=Path, default=Path("build/search-runs"))
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    ours, peers, seeds = f"ours {options.algorithm}", [f"optuna {each}" for each in options.peers], options.seeds
    many = range(10 * seeds[0], 10 * (seeds[0] + len(seeds)))

    def regret(method: str, cases: list[tuple[Any, ...]], trials: int, workers: int) -> float:
        # A peer does not plan by the number of trials, so its one long run has all the shorter ones in it.
        length = max(trials, *options.trials) if method in peers else trials
        runs = [pool.submit(run, method, case, length, workers, options.cache) for case in cases]
        return geometric_mean(each.result()[trials - 1] + FLOOR for each in runs)

    def row(label: str, cases: list[tuple[Any, ...]], trials: int, workers: int, others: list[str]) -> float:
        best, name = min((regret(each, cases, trials, workers), each) for each in others)
        score = regret(ours, cases, trials, workers) / best
        print(f"| {label} | {trials} | {workers} | {score:.2f} | {name.replace('ours ', '')} |", flush=True)
        return score

    print("| Problems | Trials | At a time | Score | Against |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(options.processes) as pool:
        if "bbob" in options.parts:
            scores = [
                row(
                    f"BBOB, {size} dimensions",
                    list(product(["bbob"], options.functions, [size], seeds)),
                    trials,
                    workers,
                    peers,
                )
                for workers, size, trials in product(options.workers, options.sizes, options.trials)
            ]
            print(f"| BBOB, overall | | | {geometric_mean(scores):.2f} | |")
        for trials in (each for each in options.trials if each <= 60 and "others" in options.parts):
            for kind in ("mixed", "conditional", "noisy"):
                row(kind, list(product(["bowl"], [kind], [5], many)), trials, 1, peers)
            if options.curves:
                cases = product(["final_values"], [options.curves], range(len(_tables(options.curves))), seeds)
                row("Final values of the tables", list(cases), trials, 1, peers)
        for trials, workers in ((10, 1), (16, 8)) if "edge" in options.parts else ():
            row(
                "Optimum near an edge",
                list(product(["bowl"], ["edge"], [1, 2, 5], many)),
                trials,
                workers,
                ["ours random"],
            )
        for kind, trials in product(("right", "wrong"), (15, 60)) if "near" in options.parts else ():
            told, plain = (
                regret(ours, list(product(["bowl"], [each], [2, 5], many)), trials, 1) for each in (kind, "plain")
            )
            print(f"| `near` is {kind} | {trials} | 1 | {told / plain:.2f} | no `near` |", flush=True)
        for kind, trials in product(("related", "misleading"), (15, 60)) if "earlier" in options.parts else ():
            warm, cold = (
                regret(ours, list(product(*first, options.functions, [2, 5], seeds)), trials, 1)
                for first in ([["family"], [kind]], [["bbob"]])
            )
            print(f"| Earlier searches are {kind} | {trials} | 1 | {warm / cold:.2f} | none |", flush=True)


if __name__ == "__main__":
    main()
