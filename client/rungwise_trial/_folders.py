"""Keeps trials that see one disk out of each other's output folders."""

from __future__ import annotations

import os


def output_dir(base: str | os.PathLike[str] = "output") -> str:
    """A folder of this trial's own below `base`, created if need be. Outside a trial it is `base` itself."""
    folder = os.path.join(base, os.environ.get("RUNGWISE_TRIAL", "")).rstrip(os.sep) or os.sep
    os.makedirs(folder, exist_ok=True)
    return folder


def may_be_shared(path: str | os.PathLike[str]) -> bool:
    """Whether another trial could write to the same place: locally, or on a mounted volume."""
    name, place = os.environ.get("RUNGWISE_TRIAL"), os.path.abspath(path)
    if not name or name in place or "://" in os.fspath(path):
        return False
    while not os.path.exists(place):
        place = os.path.dirname(place)
    return bool(os.environ.get("RUNGWISE_LOCAL")) or os.stat(place).st_dev != os.stat(os.sep).st_dev
