"""Prints the seconds for which each search holds one GPU: `python -m benchmarks.gpu`. REHEARSE=1 uses the CPU."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import ray_sandbox
from benchmarks.gpu import models
from rungwise.local.gpus import find_gpus
from rungwise.sdk import Local


def loop(model: str) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, models.__file__, model], check=True)
    return time.monotonic() - began


def ours(model: str, container: dict[str, Any] | None = None, **fields: Any) -> list[Any]:
    """Returns the trials' statuses."""
    main = {"name": "main", "image": "none", "command": [sys.executable, "models.py", model], **(container or {})}
    spec = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": [{"name": "rate", "choice": list(models.RATES)}],
        "search": {"algorithm": "grid"},
        "maxSteps": models.EPOCHS,
        "scheduler": {"algorithm": "none"},
        "parallelism": 1,
        "template": {"spec": {"containers": [main]}},
        **fields,
    }
    manifest = {"apiVersion": "rungwise.dev/v1alpha1", "kind": "Tuning", "metadata": {"name": model}, "spec": spec}
    with tempfile.TemporaryDirectory() as folder, Local(folder) as store:
        statuses = [each.status for each in store.run(manifest, code=Path(__file__).parent).trials]
    assert [each.reason for each in statuses] == ["Completed"] * len(models.RATES), statuses[0].message
    return statuses


def held(model: str, **fields: Any) -> float:
    statuses = ours(model, **fields)
    return float(max(each.finished_at for each in statuses) - min(each.attempt.created_at for each in statuses))


def in_new_pods(model: str, has_volume: bool) -> float:
    """A pod begins with empty caches. Here each trial has a new home and temporary folder for that."""
    with tempfile.TemporaryDirectory() as folder:
        own = f"{folder}/$(trial.name)"
        env = {"HOME": own, "TMPDIR": own} | ({"RUNGWISE_CACHE_DIR": f"{folder}/volume"} if has_volume else {})
        script = 'mkdir "$HOME" && unset TORCHINDUCTOR_CACHE_DIR && exec "$0" models.py "$1"'
        variables = [{"name": name, "value": value} for name, value in env.items()]
        return held(model, container={"command": ["sh", "-c", script, sys.executable, model], "env": variables})


def in_ray(model: str, gpu: float = 1, reuse_actors: bool = False) -> float:
    from ray import tune

    moments: list[float] = []

    class Clock(tune.Callback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            moments[:1] = moments[:1] or [time.monotonic()]

        def on_trial_complete(self, *_: object, **__: object) -> None:
            moments.append(time.monotonic())

    def trainable(config: dict[str, Any]) -> None:
        models.train(model, config["rate"], lambda **metrics: tune.report(metrics))

    with tempfile.TemporaryDirectory() as storage, contextlib.redirect_stdout(io.StringIO()):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": gpu}),
            param_space={"rate": tune.grid_search(list(models.RATES))},
            tune_config=tune.TuneConfig(reuse_actors=reuse_actors),
            run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[Clock()]),
        ).fit()
    assert len(moments) == 1 + len(models.RATES)
    return moments[-1] - moments[0]


RAY = {"Ray": in_ray, "Ray, reuse_actors": partial(in_ray, reuse_actors=True), "Ray, 0.25": partial(in_ray, gpu=0.25)}
OURS = {
    "Rungwise": held,
    "podReuse": partial(held, podReuse={}),
    "trialsPerGpu: 4": partial(held, parallelism=4, gpus={"trialsPerGpu": 4}),
}


def compare(names: list[str], rounds: int) -> None:
    import ray

    sides: dict[str, Callable[[str], float]] = {"Loop": loop, **RAY, **OURS}
    ray.init(num_cpus=4, num_gpus=1, include_dashboard=False, log_to_driver=False)
    print(f"| Seconds | {' | '.join(sides)} | Our best to Ray's best |\n{'|---' * (len(sides) + 2)}|")
    try:
        for model in names:
            if model == "transformer":
                loop(model)  # Every side then finds the compiled kernels on this machine's disk.
            turns = [[side(model) for side in sides.values()] for _ in range(rounds)]
            seconds = dict(zip(sides, map(median, zip(*turns, strict=True)), strict=True))
            ratio = min(seconds[each] for each in OURS) / min(seconds[each] for each in RAY)
            print(f"| {model} | {' | '.join(f'{each:.1f}' for each in seconds.values())} | {ratio:.2f} |", flush=True)
    finally:
        ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(models.BATCHES), help="models, or `caches`")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if not (gpus := find_gpus() if models.IS_REAL else ["GPU-pretend"]):
        sys.exit("This machine shows no GPU. To rehearse on the CPU, run `make bench-gpu REHEARSE=1`.")
    os.environ.update(CUDA_VISIBLE_DEVICES=gpus[0], OMP_NUM_THREADS="1", PYTHONPATH=str(Path(__file__).parents[2]))
    ray_sandbox.enter()
    print(
        f"On {models.torch.cuda.get_device_name() if models.IS_REAL else 'the CPU'}, PyTorch {models.torch.__version__}"
    )
    if names := [each for each in options.parts if each != "caches"]:
        compare(names, options.rounds)
    if "caches" in options.parts:
        cold, warm = (in_new_pods("transformer", has_volume) for has_volume in (False, True))
        print(f"New pods: {warm:.1f} s with a volume, {cold:.1f} s without. The ratio is {warm / cold:.2f}.")


if __name__ == "__main__":
    main()
