"""Reports from Hugging Face's Trainer.

trainer = Trainer(..., callbacks=[RungwiseCallback()])
trainer.train(resume_from_checkpoint=rungwise_trial.restore_from())
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rungwise_trial as trial
from rungwise_trial import _callbacks, _checkpoints

if TYPE_CHECKING:
    TrainerCallback = object
    distributed: Any
else:
    from torch import distributed
    from transformers import TrainerCallback

_OPTIONS_FILE = "rungwise.json"
_BEST = "best"
_OPTIONS = ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")


class RungwiseCallback(TrainerCallback):
    """Reports the metrics of every evaluation during training, so `eval_strategy` sets the pace.

    `train_loss` is the loss that the Trainer logged last since the evaluation before, so `logging_steps` matters.

    `unit` is what `maxSteps` counts: epochs, or optimizer steps. With `save_every_report` off, a checkpoint is saved
    only where the trial may pause and at its end.
    """

    def __init__(self, unit: _callbacks.Unit = "epoch", *, save_every_report: bool = True) -> None:
        self._unit = _callbacks.checked_unit(unit)
        self._save_every_report = save_every_report
        self._training = False
        self._awaiting_save: dict[str, Any] = {}
        self._logged: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        args.output_dir = _callbacks.own_folder(args.output_dir)
        _checkpoints.default_keep = args.save_total_limit
        if args.eval_strategy == "no":
            raise ValueError("RungwiseCallback reports evaluations: set eval_strategy to 'epoch' or 'steps'.")
        if args.save_strategy == "best" and _callbacks.has_checkpoint_folder():
            raise ValueError("With save_strategy='best' the Trainer ignores RungwiseCallback's requests to save.")
        remedy = "pass resume_from_checkpoint=rungwise_trial.restore_from() to train()"
        _callbacks.require_restored(state.global_step > 0, remedy)
        if (restored := trial.restore_from()) and (options := Path(restored, _OPTIONS_FILE)).exists():
            _apply_own_options(args, json.loads(options.read_text()), parts["optimizer"], parts["lr_scheduler"])
        if restored and args.load_best_model_at_end and _best_step(state):
            _bring_back_the_best(args, state, Path(restored))
        self._training = True

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._training = False

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **parts: Any) -> None:
        if "loss" in logs:
            self._logged = {"train_loss": logs["loss"]}

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **parts: Any) -> None:
        if not self._training:
            return
        metrics, self._logged = {**self._logged, **metrics}, {}
        save = state.is_world_process_zero and _callbacks.should_save(self._step(state), self._save_every_report)
        # Only the Trainer can save, and it does so after an evaluation that follows training, not after eval_on_start.
        if _broadcast(save) and self._step(state) > trial.restore_step():
            control.should_save = True
            self._awaiting_save.update(metrics)
        else:
            self._report(state, metrics, None)

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        metrics, self._awaiting_save = self._awaiting_save, {}
        if not metrics:
            return

        def write(own: Path | None) -> None:
            """Each rank has saved its own part, perhaps on a disk that only its pod sees."""
            folder = _broadcast(own)
            _copy_missing(Path(args.output_dir, f"checkpoint-{state.global_step}"), folder)
            if args.load_best_model_at_end and _best_step(state) not in (None, state.global_step):
                _copy_missing(Path(args.output_dir, f"checkpoint-{_best_step(state)}"), folder / _BEST)
            if own:
                (folder / _OPTIONS_FILE).write_text(json.dumps({name: getattr(args, name) for name in _OPTIONS}))
            _barrier()

        _barrier()
        checkpoint = None
        if state.is_world_process_zero:
            checkpoint = trial.save_checkpoint(self._step(state), write)
        else:
            write(None)
        self._report(state, metrics, checkpoint)

    def _step(self, state: Any) -> float:
        return round(float(state.epoch or 0), 6) if self._unit == "epoch" else int(state.global_step)

    def _report(self, state: Any, metrics: dict[str, Any], checkpoint: str | None) -> None:
        _callbacks.report_for_all_ranks(
            self._step(state), metrics, checkpoint, is_rank_zero=state.is_world_process_zero, broadcast=_broadcast
        )


def _apply_own_options(args: Any, old: dict[str, float], optimizer: Any, scheduler: Any) -> None:
    """The Trainer has put the parent's hyperparameters back into the optimizer. A PBT clone needs its own."""
    changed = {name for name in _OPTIONS if getattr(args, name) != old[name]}
    schedulers = [getattr(scheduler, "scheduler", scheduler)]  # Accelerate may have wrapped it
    for index, group in enumerate(optimizer.param_groups):
        if "learning_rate" in changed and old["learning_rate"]:
            _callbacks.scale_learning_rate(optimizer, schedulers, index, args.learning_rate / old["learning_rate"])
        # The Trainer's second group holds the biases and norms, which never decay.
        if "weight_decay" in changed and (group.get("weight_decay") or index == 0):
            group["weight_decay"] = args.weight_decay
        if changed & {"adam_beta1", "adam_beta2"} and "betas" in group:
            group["betas"] = (args.adam_beta1, args.adam_beta2)
        if "adam_epsilon" in changed and "eps" in group:
            group["eps"] = args.adam_epsilon


def _best_step(state: Any) -> int | None:
    return getattr(state, "best_global_step", None)  # Transformers has it since 4.50.


def _bring_back_the_best(args: Any, state: Any, restored: Path) -> None:
    """The restored state names it by a path in an earlier pod, or in the folder of a clone's parent."""
    saved = restored if _best_step(state) == state.global_step else restored / _BEST
    if saved.exists():
        state.best_model_checkpoint = str(own := Path(args.output_dir, f"checkpoint-{_best_step(state)}"))
        if state.is_local_process_zero:
            _copy_missing(saved, own)
        _barrier()


def _copy_missing(source: Path, target: Path) -> None:
    """Several ranks may do so at once. The first to create a file fills it."""
    for file in filter(Path.is_file, source.rglob("*")):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), copy.open("xb") as out, file.open("rb") as original:
            shutil.copyfileobj(original, out, 1 << 20)
            out.flush()
            os.fsync(out.fileno())


def _barrier() -> None:
    if _is_distributed():
        distributed.barrier()


def _is_distributed() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def _broadcast(value: Any) -> Any:
    box = [value]
    if _is_distributed():
        distributed.broadcast_object_list(box)
    return box[0]
