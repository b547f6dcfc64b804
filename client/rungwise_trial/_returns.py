"""Turns what a tuned function returns or yields into reports, and keeps the model that comes with it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import rungwise_trial as trial
from rungwise_trial import _process, _settings, _values

if TYPE_CHECKING:
    from pathlib import Path

MODEL_FILE = "model.pickle"
_MAX_TEXT_LENGTH = 200


class _Score(float):
    model: object


class _Scores(dict[str, Any]):
    model: object


def with_model(score: Any, model: object) -> Any:
    """Returns the score, a number or a dict, with a fitted model that `results.model()` gives back."""
    result = _Scores(score) if hasattr(score, "keys") else _Score(score)
    result.model = model
    return result


def report(result: Any, settings: dict[str, Any]) -> None:
    metric, reporter = settings["metric"], _process.reporter()
    assert reporter is not None
    if unread := settings.get("unread"):
        reporter.warn("UnreadParameter", unread)
    if isinstance(result, Iterator):
        result, checkpoint = _report_each(result, settings)
        if result is None and checkpoint:
            trial.finish(checkpoint=checkpoint)
    is_all = not reporter.has_objective and not settings.get("usesTheClient", True)
    if result is None and is_all:
        raise TypeError("The function returned None. It must return its score, or yield one after each step.")
    if result is not None:
        metrics = _metrics(result, metric)
        if metric not in metrics and is_all:
            raise KeyError(f"The function gave no number for {metric!r}, only for {list(metrics)}. Pass metric=NAME.")
        trial.finish(metrics, checkpoint=_save(result, 0))


def _report_each(results: Iterator[Any], settings: dict[str, Any]) -> tuple[Any, str | None]:
    """Returns what the generator returns, and where the model of the step that gives the trial's value is."""
    metric, sign, best, saved, step = settings["metric"], settings.get("bestSign"), float("inf"), None, 0.0
    last, max_steps = None, _settings.number_from("RUNGWISE_MAX_STEPS", float("inf"))
    try:
        while True:
            try:
                metrics = _metrics(result := next(results), metric)
            except StopIteration as end:
                return end.value, saved or _save(last, step)
            has_result, given = step < max_steps and metric in metrics, metrics.pop("step", None)
            if has_result:
                step, last = step + 1 if given is None else given, None if sign else result
            # Training goes on in the same object, so it has to be saved before the next step.
            if has_result and (sign * metrics[metric] < best if sign else step >= max_steps):
                best, saved = (sign or 0) * metrics[metric], _save(result, step, saved)
            trial.report(metrics, step=given)
    finally:
        getattr(results, "close", list)()  # So that its `finally` blocks run when the trial is pruned.


def _metrics(result: Any, metric: str) -> dict[str, float]:
    """What is no number is kept as the trial's attributes."""
    if not hasattr(result, "keys") and _values.number(result) is None:
        raise TypeError(f"The function must give a number or a dict, got {type(result).__name__} {result!r:.80}.")
    metrics, attributes = dict[str, float](), dict[str, object]()
    for name, value in _flattened(dict(result) if hasattr(result, "keys") else {metric: result}, ""):
        if (number := _values.number(value)) is not None:
            metrics[name] = number
        elif name == metric:
            raise TypeError(f"{name!r} must be one number, got {type(value).__name__} {value!r:.80}.")
        else:
            value = value.item() if getattr(value, "shape", None) == () else value
            attributes[name] = value if value is None or isinstance(value, bool) else str(value)[:_MAX_TEXT_LENGTH]
    if attributes and (reporter := _process.reporter()):
        reporter.describe(attributes)
    return metrics


def _flattened(entries: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in entries.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def _save(result: object, step: float, instead_of: str | None = None) -> str | None:
    if not isinstance(result, (_Score, _Scores)):
        return None

    import shutil

    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """The user's own classes go by name, so that the model comes back as an instance of them."""

        def reducer_override(self, thing: Any) -> Any:
            is_named = callable(thing) and isinstance(name := getattr(thing, "__qualname__", None), str)
            if is_named and vars(sys.modules.get(thing.__module__, sys)).get(name or "") is thing:
                return NotImplemented
            return super().reducer_override(thing)

    def write(folder: Path) -> None:
        with (folder / MODEL_FILE).open("wb") as file:
            Pickler(file, pickle.HIGHEST_PROTOCOL).dump(result.model)

    saved = trial.save_checkpoint(step, write)
    if instead_of:
        shutil.rmtree(instead_of, ignore_errors=True)
    return saved
