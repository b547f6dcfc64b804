"""Reports from Keras 3.

callback = RungwiseCallback()
model.fit(..., callbacks=[callback], initial_epoch=callback.initial_epoch)
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rungwise_trial as trial
from rungwise_trial import _callbacks, _folders, _process

if TYPE_CHECKING:
    Callback = object
else:
    from keras.callbacks import Callback

_WEIGHTS_FILE = "model.weights.h5"
_PROGRESS_FILE = "rungwise.json"
_ALL_EPOCHS = 10**9  # A fit that starts there trains nothing.


class _Progress:
    """Of the whole process, so that a second fit counts on from the first even if it has a callback of its own."""

    fits = epochs = iterations = 0


class RungwiseCallback(Callback):
    """Reports each epoch's logs, and restores the weights and the optimizer when the trial goes on from a checkpoint.

    `unit` is what `maxSteps` counts: finished epochs, or optimizer steps. With `save_every_report` off, a checkpoint
    is saved only where the trial may pause and at its end.
    """

    model: Any

    def __init__(self, unit: _callbacks.Unit = "epoch", *, save_every_report: bool = True) -> None:
        super().__init__()
        self._unit = _callbacks.checked_unit(unit)
        self._save_every_report = save_every_report
        self._source = trial.restore_from()
        self._restored = json.loads(Path(self._source, _PROGRESS_FILE).read_text()) if self._source else {}
        self._configured_rate = 0.0
        self._fit = self._first_epoch = self._iterations_before = 0
        self._epochs_before: int | None = None

    @property
    def initial_epoch(self) -> int:
        """For the next `fit`: the epochs that the restored checkpoint has behind it."""
        saved_in = self._restored.get("fit", 0)
        if _Progress.fits < saved_in:
            return _ALL_EPOCHS
        return int(self._restored.get("epochs", 0)) if _Progress.fits == saved_in else 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit, self._first_epoch, self._epochs_before = _Progress.fits, self.initial_epoch, None
        _Progress.fits += 1
        optimizer = self.model.optimizer
        self._configured_rate = float(optimizer.learning_rate)
        _warn_of_shared_files(sys._getframe(1).f_locals.get("self"))
        if self._source is not None and self._fit == self._restored.get("fit", 0):
            self._restore(self._source, optimizer)
        self._iterations_before = max(0, _Progress.iterations - int(optimizer.iterations))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        _callbacks.require_restored(epoch >= self._first_epoch, "pass initial_epoch=callback.initial_epoch to fit()")
        if self._epochs_before is None:
            self._epochs_before = max(0, _Progress.epochs - epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        _Progress.epochs = (self._epochs_before or 0) + epoch + 1
        _Progress.iterations = self._iterations_before + int(self.model.optimizer.iterations)
        step = _Progress.epochs if self._unit == "epoch" else _Progress.iterations

        def write(folder: Path) -> None:
            self.model.save_weights(folder / _WEIGHTS_FILE)
            totals = {"allEpochs": _Progress.epochs, "allIterations": _Progress.iterations}
            progress = {"fit": self._fit, "epochs": epoch + 1, "learningRate": self._configured_rate, **totals}
            (folder / _PROGRESS_FILE).write_text(json.dumps(progress))

        save = _callbacks.should_save(step, self._save_every_report)
        checkpoint = trial.save_checkpoint(step, write) if save else None
        trial.report(_callbacks.scalars(logs or {}), step=step, checkpoint=checkpoint)

    def _restore(self, source: str, optimizer: Any) -> None:
        if not self.model.built:
            raise RuntimeError("A checkpoint can only be loaded into a built model: start it with keras.Input.")
        if not optimizer.built:
            optimizer.build(self.model.trainable_variables)
        self.model.load_weights(Path(source, _WEIGHTS_FILE))
        _Progress.epochs = self._restored.get("allEpochs", self._restored["epochs"])
        _Progress.iterations = self._restored.get("allIterations", 0)
        # Unless it follows a schedule, the learning rate came back with the weights. A PBT clone needs its own.
        old_rate = self._restored["learningRate"]
        if old_rate and old_rate != self._configured_rate and hasattr(optimizer.learning_rate, "assign"):
            optimizer.learning_rate = float(optimizer.learning_rate) * self._configured_rate / old_rate


def _warn_of_shared_files(callback_list: Any) -> None:
    """They are not moved, as the other frameworks' folders are, because Keras scripts load them again by name."""
    for other in getattr(callback_list, "callbacks", ()):
        path = getattr(other, "filepath", None) or getattr(other, "backup_dir", None)
        if path and _folders.may_be_shared(path) and (reporter := _process.reporter()):
            message = (
                f"{type(other).__name__} writes to {path}, as every other trial does, so a trial may load another's "
                "weights from there. Put it into rungwise_trial.output_dir()."
            )
            reporter.warn("SharedOutput", message)
