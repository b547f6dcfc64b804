"""Loads the model that a function returned with its score."""

import pickle
import tempfile
from typing import Any

from rungwise.sdk import NotFound, Results, bundled


def load_model(results: Results, key: int | str) -> Any:
    trial = results.with_files(key)
    if trial.status.files:
        remedy = 'To keep more, pass checkpoints={"keep": N}.'
        raise NotFound(f"The model of {trial.name} was removed, since only the best few are kept. {remedy}")
    if (point := results.result(trial).point) and point.checkpoint:
        with tempfile.TemporaryDirectory() as folder:
            if (file := results.fetch(key, folder) / "checkpoint" / bundled.client("_returns").MODEL_FILE).exists():
                with file.open("rb") as opened:
                    return pickle.load(opened)
    remedy = "The function has to end with `return rungwise.with_model(score, model)`."
    raise NotFound(f"{trial.name} is {trial.status.phase.lower()}, and has left no model. {remedy}")
