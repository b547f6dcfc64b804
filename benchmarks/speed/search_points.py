"""The trainings that every side of the search benchmark does. Run by itself, it is the floor: one process, one loop."""

import functools
import sys
from pathlib import Path
from typing import Any

# As ASHA stops twelve trials of the demo.
STOPS = (27, 3, 27, 3, 9, 3, 3, 27, 3, 9, 3, 3)
POINTS = [{"lr": round(0.001 * 1.3**place, 6), "stop": stop} for place, stop in enumerate(STOPS)]


def train_point(point: dict[str, Any], report: Any = lambda **_: None) -> None:
    """For the peers, whose process keeps the data set once it has loaded it."""
    sys.path.append(str(Path(__file__).parents[2] / "trainer-image"))
    import train

    if not hasattr(train.read_idx, "cache_info"):
        train.read_idx = functools.cache(train.read_idx)
    params, train.trial.report = train.DEFAULTS | point | {"epochs": point["stop"]}, report
    train.torch.manual_seed(params["seed"])
    train.fit(train.build_model(params), params)


if __name__ == "__main__":
    for each in POINTS:
        train_point(each)
