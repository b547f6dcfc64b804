"""Reports from PyTorch Lightning.

trainer = Trainer(callbacks=[RungwiseCallback()])
trainer.fit(model, ckpt_path=rungwise_trial.restore_from())
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rungwise_trial as trial
from rungwise_trial import _callbacks, _folders

# Lightning comes under two names, and a Trainer accepts only callbacks of its own.
if TYPE_CHECKING:
    Callback = object
elif "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback
else:
    try:
        from lightning.pytorch import Callback
    except ModuleNotFoundError:
        from pytorch_lightning import Callback

_FILE = "lightning.ckpt"


class RungwiseCallback(Callback):
    """Reports every logged number after validation, or after each epoch if there is no validation.

    Unless the module logs a `train_loss`, that is the mean loss of rank 0's batches since the last report.

    `unit` is what `maxSteps` counts: finished epochs, or optimizer steps. With `save_every_report` off, a checkpoint
    is saved only where the trial may pause and at its end.
    """

    def __init__(self, unit: _callbacks.Unit = "epoch", *, save_every_report: bool = True) -> None:
        self._unit = _callbacks.checked_unit(unit)
        self._save_every_report = save_every_report
        self._validated = False
        self._loss_sum: Any = 0.0
        self._batches = 0
        # Each optimizer's parameter groups as the script configured them: in this trial, and in the restored one.
        self._configured: list[list[dict[str, Any]]] = []
        self._restored: list[list[dict[str, Any]]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"configured": self._configured}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict["configured"]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Lightning sets its checkpoint callbacks up last, so they have not chosen a folder yet."""
        default = os.path.join(trainer.log_dir or trainer.default_root_dir, "checkpoints")
        for saver in trainer.checkpoint_callbacks:
            if hasattr(saver, "dirpath") and _folders.may_be_shared(folder := str(saver.dirpath or default)):
                saver.dirpath = os.path.realpath(_callbacks.own_folder(folder))

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._configured = [[_options(group) for group in optimizer.param_groups] for optimizer in trainer.optimizers]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        _callbacks.require_restored(trainer.global_step > 0, "pass ckpt_path=rungwise_trial.restore_from() to fit()")
        # Lightning has put the parent's hyperparameters back into the optimizers. A PBT clone needs its own.
        for optimizer, old_groups, new_groups in zip(trainer.optimizers, self._restored, self._configured):
            schedulers = [c.scheduler for c in trainer.lr_scheduler_configs if c.scheduler.optimizer is optimizer]
            for index, (old, new) in enumerate(zip(old_groups, new_groups)):
                changed = {key: value for key, value in new.items() if value != old.get(key)}
                if "lr" in changed and old["lr"]:
                    _callbacks.scale_learning_rate(optimizer, schedulers, index, changed.pop("lr") / old["lr"])
                optimizer.param_groups[index].update(changed)
        self._restored = []

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loss: Any = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if hasattr(loss, "detach"):  # It stays on the GPU until it is reported, so that no step waits for it.
            self._loss_sum = self._loss_sum + loss.detach().float().mean() * trainer.accumulate_grad_batches
            self._batches += 1

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._validated = True
            if self._unit == "step":
                self._report(trainer, trainer.global_step)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # An epoch that skipped validation still shows the validation metrics of an earlier one.
        if not trainer.enable_validation or (self._validated and self._unit == "epoch"):
            self._report(trainer, trainer.current_epoch + 1 if self._unit == "epoch" else trainer.global_step)
        self._validated = False

    def _report(self, trainer: Any, step: int) -> None:
        broadcast = trainer.strategy.broadcast
        logged = trainer.callback_metrics  # on every rank: reading it may synchronise them
        if self._batches and "train_loss" not in logged:
            logged = {"train_loss": self._loss_sum / self._batches, **logged}
        self._loss_sum, self._batches = 0.0, 0
        checkpoint = None
        if broadcast(trainer.is_global_zero and _callbacks.should_save(step, self._save_every_report)):

            def write(folder: Path | None) -> None:
                trainer.save_checkpoint(broadcast(folder) / _FILE, weights_only=False)  # every rank must take part

            if trainer.is_global_zero:
                checkpoint = os.path.join(str(trial.save_checkpoint(step, write)), _FILE)
            else:
                write(None)
        _callbacks.report_for_all_ranks(
            step, logged, checkpoint, is_rank_zero=trainer.is_global_zero, broadcast=broadcast
        )


def _options(group: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in group.items() if isinstance(value, (int, float, tuple))}
    options = {key: value for key, value in options.items() if not key.endswith("_lr")}
    if "lr" in group:  # a scheduler has already replaced lr with its first value, 0 for a warm-up
        options["lr"] = float(group.get("initial_lr", group["lr"]))
    return options
