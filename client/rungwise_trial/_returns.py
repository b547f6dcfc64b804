"""Turns what a tuned function returns or yields into reports, and keeps the model that comes with it."""

from __future__ import annotations

import operator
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
        result, models = _report_each(result, settings)
        if result is None and models:
            reporter.report_closing({}, None, models)
    is_all = not reporter.has_objective and not settings.get("usesTheClient", True)
    if result is None and is_all:
        raise TypeError("The function returned None. It must return its score, or yield one after each step.")
    if result is not None:
        metrics = _metrics(result, metric)
        if metric not in metrics and is_all:
            raise KeyError(f"The function gave no number for {metric!r}, only for {list(metrics)}. Pass metric=NAME.")
        trial.finish(metrics, checkpoint=_save(result, 0))


def _report_each(results: Iterator[Any], settings: dict[str, Any]) -> tuple[Any, list[tuple[float, str]]]:
    """Returns what the generator returns, and the saved models of the steps that may give the trial's value."""
    metric, step, last = settings["metric"], 0.0, None
    max_steps = _settings.number_from("RUNGWISE_MAX_STEPS", float("inf"))
    # A step that lacks a metric of the objective may not count, so each set of metrics has its own leader.
    leaders = dict[frozenset[str], tuple[tuple[bool, float], float, "str | None"]]()
    try:
        while True:
            try:
                metrics = _metrics(result := next(results), metric)
            except StopIteration as end:
                saved = {at: path for _, at, path in leaders.values()}
                if step in saved and not saved[step]:
                    saved[step] = _save(last, step)
                return end.value, sorted((at, path) for at, path in saved.items() if path)
            has_result, given = step < max_steps and metric in metrics, metrics.pop("step", None)
            if has_result:
                step, last = step + 1 if given is None else given, result
                merit, may_stay = _merit(metrics, step, settings)
                leader = leaders.get(kind := frozenset(settings.get("secondary", ())).intersection(metrics))
                if leader is None or merit < leader[0]:
                    # Training goes on in the same object, so it has to be saved before the next step.
                    path = _save(result, step, leader and leader[2]) if may_stay or step >= max_steps else None
                    leaders[kind] = merit, step, path
            trial.report(metrics, step=given)
    finally:
        getattr(results, "close", list)()  # So that its `finally` blocks run when the trial is pruned.


def _merit(metrics: dict[str, float], step: float, settings: dict[str, Any]) -> tuple[tuple[bool, float], bool]:
    """Ranks a step as the operator does, the lowest first. Also says if it may be the result although more follow."""

    def hold(conditions: list[tuple[str, str, float]]) -> bool:
        return all(getattr(operator, test)(metrics[name], bound) for name, test, bound in conditions if name in metrics)

    is_feasible = hold(settings.get("conditions", []))
    if sign := settings.get("bestSign"):
        return (not is_feasible, sign * metrics[settings["metric"]]), True
    meets_target = is_feasible and "target" in settings and hold([settings["target"]])
    return (not meets_target, -step), meets_target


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
