"""Runs the function that `rungwise.tune` packed beside a script."""

from __future__ import annotations

import json
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import rungwise_trial as trial
from rungwise_trial import _values

_CANNOT_LOAD = 86


def run(script: str) -> None:
    folder = os.path.dirname(os.path.abspath(script))
    with open(os.path.join(folder, "function.json"), "rb") as file:
        settings = json.load(file)
    function, metric = _load(folder, settings["python"]), settings["metric"]
    result = function(_params(settings["keys"]))
    if isinstance(result, Iterator):
        result = _report_each(result, metric)
    if result is not None:
        trial.finish(_metrics(result, metric))


def _load(folder: str, python: list[int]) -> Any:
    theirs, ours = ("{}.{}".format(*version) for version in (python, sys.version_info))
    if theirs != ours:
        _give_up(f"The function comes from Python {theirs}, but the image has {ours}. Use an image with {theirs}.")
    try:
        with open(os.path.join(folder, "function.pickle"), "rb") as file:
            function, settings = pickle.load(file), file.read()
        if settings:
            from rungwise_trial import _module_state

            _module_state.restore(pickle.loads(settings))
        return function
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:600]
        _give_up(f"A trial cannot load the function ({cause}). It needs the same libraries, in the same versions.")


def _give_up(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(_CANNOT_LOAD)


def _params(all_keys: list[list[str]]) -> dict[str, Any]:
    """Nested as the space was."""
    paths = {".".join(keys): keys for keys in all_keys}
    params: dict[str, Any] = {}
    for name, value in json.loads(os.environ["RUNGWISE_PARAMS"]).items():
        *above, key = paths.get(name, [name])
        inner = params
        for each in above:
            inner = inner.setdefault(each, {})
        inner[key] = value
    return params


def _report_each(results: Iterator[Any], metric: str) -> Any:
    """Returns what the generator returns."""
    try:
        while True:
            try:
                metrics = _metrics(next(results), metric)
            except StopIteration as end:
                return end.value
            trial.report(metrics, step=metrics.pop("step", None))
    finally:
        getattr(results, "close", list)()  # So that its `finally` blocks run when the trial is pruned.


def _metrics(result: Any, metric: str) -> dict[str, Any]:
    if hasattr(result, "keys"):
        return dict(result)
    if _values.number(result) is None:
        raise TypeError(
            f"the function must give a number or a dict of numbers, got {type(result).__name__} {result!r:.80}"
        )
    return {metric: result}
