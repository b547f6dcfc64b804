"""Read a Rungwise trial's parameters, report its metrics and save its checkpoints.

Everything comes from the environment, so this works from any thread, child process or DDP rank.
Outside a trial `params` returns the defaults and nothing is reported or saved.
"""

from __future__ import annotations

import os

from rungwise_trial import _checkpoints, _process, _values
from rungwise_trial._checkpoints import restore_from, restore_step, save_checkpoint
from rungwise_trial._folders import data_dir, output_dir
from rungwise_trial._params import params
from rungwise_trial._shared import shared
from rungwise_trial._verdicts import Paused, Stopped

TYPE_CHECKING = False  # importing `typing` would double the cost of importing this package
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import SupportsFloat

__version__ = "0.3.0"
__all__ = [
    "Paused",
    "Stopped",
    "data_dir",
    "finish",
    "flush",
    "may_pause_at",
    "name",
    "output_dir",
    "params",
    "report",
    "restore_from",
    "restore_step",
    "save_checkpoint",
    "seed",
    "shared",
]


def name() -> str | None:
    """The trial's name, or None outside a trial."""
    return os.environ.get("RUNGWISE_TRIAL") or None


def seed(default: int = 0) -> int:
    """The seed for this training: one for all trials of a search, and another for each repeat under `confirm`."""
    return int(os.environ.get("RUNGWISE_SEED") or default)


def report(
    metrics: Mapping[str, SupportsFloat] | None = None,
    *,
    step: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **named: SupportsFloat,
) -> None:
    """Report metrics after `step` units of training, and raise `Stopped` if the trial should end.

    Give metrics as keywords, or as a mapping when their names are not identifiers. Without `step`, reports of
    the objective count up from 1, or from the restored step. `checkpoint` names a finished save of this step.
    """
    values = _values.checked_metrics(metrics, named)
    if step is not None:
        step = _values.checked_step(step)
    if checkpoint is not None:
        _checkpoints.check_reported(checkpoint := _values.checked_checkpoint(checkpoint))
    reporter = _process.reporter()
    if reporter is not None:
        try:
            reporter.report(step, values, checkpoint)
        finally:
            if checkpoint is not None:
                _checkpoints.remove_surplus(checkpoint, reporter.needed_checkpoints)


def finish(
    metrics: Mapping[str, SupportsFloat] | None = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    **named: SupportsFloat,
) -> None:
    """Report the trial's closing result, such as a mean over folds or the score of restored weights.

    It replaces the result of the learning curve, and does not end the script. Without the objective, it makes the
    result so far final. `checkpoint` names the model that gave it.
    """
    values = _values.checked_metrics(metrics, named)
    if checkpoint is not None:
        _checkpoints.check_reported(checkpoint := _values.checked_checkpoint(checkpoint))
    reporter = _process.reporter()
    if reporter is not None:
        reporter.report_closing(values, checkpoint)


def flush(timeout: float | None = None) -> bool:
    """Send every earlier report now. Return False if the operator has not answered in `timeout` seconds."""
    reporter = _process.reporter()
    return reporter is None or reporter.flush(timeout)


def may_pause_at(step: float) -> bool:
    """Whether reporting the objective at `step` can pause the trial, so that the report needs a checkpoint."""
    reporter = _process.reporter()
    return reporter is not None and reporter.may_pause_at(step)


_process.begin()
