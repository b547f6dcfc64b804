"""Checkpoints that appear whole or not at all, and go when nothing needs them."""

from __future__ import annotations

import os

from rungwise_trial import _folders, _settings, _values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

_PARTIAL = ".partial-"
_reported: list[str] = []
"""These lie in the trial's folder, the oldest first. Those of earlier attempts are among them."""
_unreported: set[str] = set()
_removed: set[str] = set()
default_keep: int | None = None


def restore_from() -> str | None:
    """The checkpoint to load before training, exactly as it was reported, or None for a fresh start."""
    path = os.environ.get("RUNGWISE_RESTORE_FROM")
    if path and os.path.isabs(path) and not os.path.exists(path):
        import glob

        if not glob.glob(glob.escape(path) + ".*"):  # TensorFlow names a checkpoint by the start of its files' names.
            raise FileNotFoundError(f"This trial must go on from the checkpoint {path}, which is gone.")
    return path or None


def restore_step() -> float:
    """The step at which `restore_from()` was reported, or 0. A whole number comes as an int."""
    return _settings.number_from("RUNGWISE_RESTORE_STEP", 0)


def save_checkpoint(step: float, write: Callable[[Path], object]) -> str | None:
    """Call `write` with an empty folder, then give the folder its final name and return that, to pass to `report`.

    When the trial has no checkpoint folder, `write` is not called and the result is None.
    """
    step = _values.checked_step(step)
    directory = os.environ.get("RUNGWISE_CHECKPOINT_DIR")
    if not directory:
        _folders.note_not_kept("save_checkpoint() saves nothing without a volume")
        return None

    import shutil
    import zlib
    from pathlib import Path

    root = Path(directory)
    attempt = f"{_PARTIAL}{zlib.crc32(os.environ.get('RUNGWISE_REPORT_URL', '').encode()):08x}-"
    for leftover in root.glob(_PARTIAL + "*"):
        if not leftover.name.startswith(attempt):  # those of this attempt may be another rank's work in progress
            shutil.rmtree(leftover, ignore_errors=True)

    # A later attempt may repeat a step, and must not replace what was reported for it.
    name = f"step-{step:.15g}-{os.urandom(4).hex()}"
    partial = root / (attempt + name)
    partial.mkdir(parents=True)
    try:
        write(partial)
        for path in [*partial.rglob("*"), partial]:
            if not path.is_symlink():
                _sync(path)
        partial.rename(root / name)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    _sync(root)
    _unreported.add(str(root / name))
    return str(root / name)


def check_reported(checkpoint: str) -> None:
    if os.path.abspath(checkpoint) in _removed and not os.path.exists(checkpoint):
        raise ValueError(f"The checkpoint {checkpoint} has been removed. Raise checkpoints.keepPerTrial.")
    _folders.note_if_lost(checkpoint, f"The checkpoint {checkpoint[:200]}")


def remove_surplus(checkpoint: str, needed: list[str] | None) -> None:
    """Call it after reporting a checkpoint, with those that the operator has then said it needs."""
    keep = int(_settings.number_from("RUNGWISE_KEEP_CHECKPOINTS", default_keep or 0))
    root, path = os.path.join(os.environ.get("RUNGWISE_CHECKPOINT_DIR", "?"), ""), os.path.abspath(checkpoint)
    if not keep or not path.startswith(root) or path.startswith(root + _folders.OUTPUTS):
        return

    import glob
    import shutil

    def whole(part: str) -> str:
        top = root + part[len(root) :].partition(os.sep)[0]
        return top if top.startswith(root + "step-") else part

    if not _reported:
        _reported.extend(sorted(set(glob.glob(glob.escape(root) + "step-*-*")) - _unreported, key=os.path.getmtime))
    _reported[:] = [*(each for each in _reported if each != whole(path)), whole(path)]
    kept = [os.path.join(os.path.abspath(each), "") for each in (*(needed or ()), *_reported[-keep:])]
    for each in _reported[:-keep] if needed else ():
        if not any(other.startswith(each + os.sep) or (each + os.sep).startswith(other) for other in kept):
            _reported.remove(each)
            _removed.add(each)
            if os.path.isfile(each):
                os.remove(each)
            shutil.rmtree(each, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
