"""What a trial costs when the function does nothing: `rungwise.tune` beside Ray Tune and Optuna, on this machine."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks import ray_sandbox
from benchmarks.speed.rows import Row
from tests.e2e.harness import ROOT, run

FEW, MANY = 5, 45
EARLY, LATE, AROUND = 50, 5000, 40


def measure() -> Iterator[Row]:
    with tempfile.NamedTemporaryFile() as output:
        run(sys.executable, "-m", __name__, output.name, cwd=ROOT)
        costs = json.load(output)
    row = partial(Row, "tune(): the cost of one more trial", costs["rungwise"], "ms")
    yield row("Ray", costs["ray"], at_most=0.1)
    yield row("Ray, reuse_actors", costs["ray_reused"], at_most=2)
    yield row("Optuna", costs["optuna"])
    yield Row(f"tune(): trial {LATE:,} of a search", costs["late"], "ms", f"trial {EARLY}", costs["early"], at_most=1.5)
    yield Row(
        "tune(): memory of 4 trials at once, besides the caller", costs["memory"], "MB", "their data", 1000, at_most=1.5
    )


def _rungwise(trials: int) -> None:
    import rungwise

    results = rungwise.tune(lambda params: params["x"], {"x": rungwise.uniform(0, 1)}, trials=trials, quiet=True)
    assert results.tuning.status.trials.succeeded == trials


def _early_and_late() -> dict[str, float]:
    """The mean time from one trial to the next, by the trials' own clock, over 80 trials around each."""
    import rungwise

    def note_the_time(params: dict[str, Any]) -> Any:
        return {"value": params["x"], "at": time.time()}

    results = rungwise.tune(note_the_time, {"x": rungwise.uniform(0, 1)}, trials=LATE + AROUND, quiet=True)
    times = [row["metrics.at"] for row in results.rows()]
    # A new process starts at each thousandth trial. That is no growth, and the early trials have none.
    gaps = {index: times[index] - times[index - 1] for index in range(1, len(times)) if index % 1000}
    return {
        name: 1000 * fmean(gap for index, gap in gaps.items() if abs(index - middle) <= AROUND)
        for name, middle in (("early", EARLY), ("late", LATE))
    }


def _memory() -> dict[str, float]:
    """Each trial reads all of the data. Shared pages count once, since each process is charged its part of them."""
    import numpy as np
    import psutil

    import rungwise

    data, caller = np.ones(125_000_000), os.getpid()

    def meet(stage: str) -> None:
        Path(f"{stage}-{os.getpid()}").touch()
        deadline = time.monotonic() + 60
        while len(list(Path().glob(f"{stage}-*"))) < 4:
            assert time.monotonic() < deadline, "another trial has failed"
            time.sleep(0.1)

    def objective(params: dict[str, Any]) -> float:
        data.sum()
        meet("read")
        total = 0
        for each in psutil.Process(caller).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += each.memory_full_info().pss
        meet("measured")
        return total / 1e6

    results = rungwise.tune(objective, {"x": [1, 2, 3, 4]}, trials=4, parallelism=4, mode="max", quiet=True)
    return {"memory": results.best.value}


def _ray(trials: int, **options: Any) -> None:
    from ray import tune

    config = tune.TuneConfig(metric="loss", mode="min", num_samples=trials, max_concurrent_trials=1, **options)
    grid = tune.Tuner(
        lambda params: {"loss": params["x"]},
        param_space={"x": tune.uniform(0, 1)},
        tune_config=config,
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    assert (len(grid), grid.num_errors) == (trials, 0)


def _optuna(trials: int) -> None:
    import optuna

    optuna.create_study().optimize(lambda trial: trial.suggest_float("x", 0, 1), trials)


def _cost(search: Callable[[int], None], many: int = MANY) -> float:
    """The difference between a long search and a short one, so that starting up does not count."""
    seconds = {}
    for trials in (1, FEW, many):
        began = time.perf_counter()
        search(trials)
        seconds[trials] = time.perf_counter() - began
    return 1000 * (seconds[many] - seconds[FEW]) / (many - FEW)


def main() -> None:
    ray_sandbox.enter()
    import ray

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        costs = {"optuna": _cost(_optuna)} | _early_and_late() | _memory()
        ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
        try:
            reused = partial(_ray, reuse_actors=True)
            costs |= {"ray": _cost(_ray), "ray_reused": median(_cost(reused, 205) for _ in range(3))}
        finally:
            ray.shutdown()
        costs["rungwise"] = median(_cost(_rungwise, 205) for _ in range(3))
    Path(sys.argv[1]).write_text(json.dumps(costs))


if __name__ == "__main__":
    main()
