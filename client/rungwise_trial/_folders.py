"""Where a trial finds its data, and where its files go so that they outlive it."""

from __future__ import annotations

import contextlib
import os

from rungwise_trial import _process

OUTPUTS = ".outputs"


def data_dir(name: str, default: str | os.PathLike[str] | None = None) -> str:
    """Returns where `--data NAME=PATH` is. Outside a trial it returns `default`, or else the name itself."""
    import json

    given: dict[str, str] = json.loads(os.environ.get("RUNGWISE_DATA") or "{}")
    if name in given:
        return given[name]
    if default is None and os.environ.get("RUNGWISE_TRIAL"):
        known = f"It has {', '.join(given)}." if given else f"Run it with --data {name}=PATH."
        raise LookupError(f"This Tuning has no data called {name!r}. {known}")
    return name if default is None else os.fspath(default)


def output_dir(base: str | os.PathLike[str] = "output") -> str:
    """Returns a folder of this trial's own, which `rungwise fetch` brings home. Outside a trial it is `base`.

    It lies below `base`, unless that would go with the pod and the Tuning has a volume.
    """
    files = os.environ.get("RUNGWISE_FILES_DIR")
    if not files:
        note_if_lost(base, "What the script saves in output_dir()")
        return own_folder(base)
    relative = os.path.relpath(base)
    label = (os.path.abspath(base) if relative.startswith("..") else relative).strip("./").replace(os.sep, "-")
    kept = os.path.join(files, OUTPUTS, label or "output")
    if not outlives_the_pod(base):
        os.makedirs(kept, exist_ok=True)
        return kept
    folder = own_folder(base)
    os.makedirs(os.path.dirname(kept), exist_ok=True)
    # A relative link moves with the project.
    is_fixed = relative.startswith("..") or not os.environ.get("RUNGWISE_LOCAL")
    target = os.path.realpath(folder)
    with contextlib.suppress(FileExistsError):
        os.symlink(target if is_fixed else os.path.relpath(target, os.path.realpath(os.path.dirname(kept))), kept)
    return folder


def own_folder(base: str | os.PathLike[str]) -> str:
    folder = os.path.join(base, os.environ.get("RUNGWISE_TRIAL", "")).rstrip(os.sep) or os.sep
    os.makedirs(folder, exist_ok=True)
    return folder


def outlives_the_pod(path: str | os.PathLike[str]) -> bool:
    import json

    if "RUNGWISE_VOLUMES" not in os.environ or "://" in os.fspath(path):
        return True
    roots = [*json.loads(os.environ["RUNGWISE_VOLUMES"]), os.path.dirname(os.environ.get("RUNGWISE_FILES_DIR", ""))]
    return any(os.path.join(os.path.realpath(path), "").startswith(os.path.join(root, "")) for root in roots if root)


def note_if_lost(path: str | os.PathLike[str], what: str) -> None:
    if not outlives_the_pod(path):
        has_volume = os.environ.get("RUNGWISE_FILES_DIR")
        note_not_kept(f"{what} goes with the pod", "Use save_checkpoint() or output_dir()." if has_volume else None)


def note_not_kept(problem: str, remedy: str | None = None) -> None:
    if reporter := _process.reporter():
        remedy = remedy or "Add `checkpoints: {}` to the spec of a new Tuning, and `rungwise run` gives it a volume."
        reporter.warn("NotKept", f"{problem}, so it cannot be fetched. {remedy}")


def may_be_shared(path: str | os.PathLike[str]) -> bool:
    """Whether another trial could write to the same place: locally, or on a mounted volume."""
    name, place = os.environ.get("RUNGWISE_TRIAL"), os.path.abspath(path)
    if not name or name in place or "://" in os.fspath(path):
        return False
    while not os.path.exists(place):
        place = os.path.dirname(place)
    return bool(os.environ.get("RUNGWISE_LOCAL")) or os.stat(place).st_dev != os.stat(os.sep).st_dev
