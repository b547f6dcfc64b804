"""What the framework callbacks share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any, Literal

import rungwise_trial as trial
from rungwise_trial import _folders, _settings, _values
from rungwise_trial._sender import say

Unit = Literal["epoch", "step"]
# Gives every rank the value that rank 0 passed.
Broadcast = Callable[[Any], Any]

_LEARNING_RATES = ("lr", "initial_lr", "max_lr", "min_lr")


def checked_unit(unit: Unit) -> Unit:
    if unit not in ("epoch", "step"):
        raise ValueError(f"unit must be 'epoch' or 'step', got {unit!r}")
    return unit


def has_checkpoint_folder() -> bool:
    return bool(os.environ.get("RUNGWISE_CHECKPOINT_DIR"))


def own_folder(folder: str) -> str:
    """Where a framework should write instead, if other trials could write to the same folder."""
    if not _folders.may_be_shared(folder):
        return folder
    own = _folders.own_folder(folder)
    say(f"other trials may write to {folder}, so this one writes to {own}")
    return own


def should_save(step: float, save_every_report: bool) -> bool:
    final = step >= _settings.number_from("RUNGWISE_MAX_STEPS", inf)
    if not has_checkpoint_folder():
        _folders.note_not_kept("The callback saves no checkpoint without a volume")
    return has_checkpoint_folder() and (save_every_report or final or trial.may_pause_at(step))


def scalars(logged: Mapping[str, Any]) -> dict[str, float]:
    """Frameworks also log text and matrices, and more names than one report holds."""
    objective = os.environ.get("RUNGWISE_OBJECTIVE")
    metrics: dict[str, float] = {}
    # A Trial keeps the history of the first few.
    for name in sorted(logged, key=lambda name: (name != objective, "loss" not in str(name))):
        value = _values.number(logged[name])
        if value is not None and _values.is_metric_name(name) and len(metrics) < _values.MAX_METRICS:
            metrics[name] = value
    return metrics


def report_for_all_ranks(
    step: float, logged: Mapping[str, Any], checkpoint: str | None, *, is_rank_zero: bool, broadcast: Broadcast
) -> None:
    """Rank 0 reports. A stop is raised on every rank, or the others would wait for rank 0 in their next collective."""
    verdict = None
    if is_rank_zero:
        try:
            trial.report(scalars(logged), step=step, checkpoint=checkpoint)
        except trial.Stopped as stopped:
            verdict = stopped
    verdict = broadcast(verdict)
    if verdict is not None:
        raise verdict


def require_restored(restored: bool, remedy: str) -> None:
    if trial.restore_from() and not restored:
        raise RuntimeError(f"This trial must go on from {trial.restore_from()}, but training starts anew: {remedy}.")


def scale_learning_rate(optimizer: Any, schedulers: Iterable[Any], group_index: int, factor: float) -> None:
    """Multiply one PyTorch parameter group's learning rate, and keep its place in its schedule."""
    group = optimizer.param_groups[group_index]
    for key in _LEARNING_RATES:
        if key in group:
            group[key] = group[key] * factor
    waiting = list(schedulers)
    for scheduler in waiting:
        waiting += getattr(scheduler, "_schedulers", [])  # the parts of SequentialLR and ChainedScheduler
        for rates in ("base_lrs", "max_lrs"):
            if hasattr(scheduler, rates):
                getattr(scheduler, rates)[group_index] *= factor


def report_round(number: int, logged: Mapping[str, Any]) -> None:
    """Reports a boosting round. Which of the library's names is meant decides the winner, so it is never guessed."""
    objective = os.environ.get("RUNGWISE_OBJECTIVE")
    if objective and objective not in logged:
        remedy = f"Make one of these the metric: {', '.join(logged)}." if logged else "Give it a validation set."
        raise ValueError(f"The training has no metric {objective!r}. {remedy}")
    trial.report(scalars(logged), step=number)
