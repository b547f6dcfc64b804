"""Ray Tune's side of the search benchmark. Prints the seconds from its first trial's start to its last one's end."""

import os
import sys
import tempfile
import time
from typing import Any

from benchmarks import ray_sandbox
from benchmarks.speed.search_points import POINTS, train_point


def trainable(config: dict[str, Any]) -> None:
    from ray import tune

    train_point(config["point"], lambda step, accuracy, **_: tune.report({"accuracy": accuracy}))


def main() -> None:
    ray_sandbox.enter()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
    import ray
    from ray import tune

    moments = []

    class Clock(tune.Callback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            moments[:1] = moments[:1] or [time.monotonic()]

        def on_trial_complete(self, *_: object, **__: object) -> None:
            moments.append(time.monotonic())

    ray.init(num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False)
    try:
        with tempfile.TemporaryDirectory() as storage:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": 1, "gpu": 1}),
                param_space={"point": tune.grid_search(POINTS)},
                tune_config=tune.TuneConfig(reuse_actors=sys.argv[1] == "reused"),
                run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[Clock()]),
            ).fit()
    finally:
        ray.shutdown()
    assert len(moments) == 1 + len(POINTS)
    print(moments[-1] - moments[0])


if __name__ == "__main__":
    main()
