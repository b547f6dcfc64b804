"""Brings a trial's checkpoint and output files into a folder, with a record of the trial beside them."""

import contextlib
import json
import posixpath
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from rungwise.api.base import Manifest, show
from rungwise.api.trial import Trial
from rungwise.files.channel import Channel
from rungwise.files.download import download, inside
from rungwise.files.selection import FETCHED
from rungwise.files.trees import Notify
from rungwise.sdk.errors import ManifestError, NotFound
from rungwise.sdk.files import write_whole
from rungwise.sdk.results import Results

_OUTPUTS = ".outputs"


def fetch(
    results: Results,
    key: int | str,
    folder: Path | None,
    places: tuple[str, str],
    connect: Callable[[], AbstractContextManager[Channel]],
    notify: Notify,
) -> Path:
    """`places` are the root of the checkpoints, and where relative paths start, if that outlives a trial."""
    if (trial := results.with_files(key)) is not results.trial(key):
        notify(f"{results.best.trial} has no files of a whole training, so these are of its repeat {trial.name}.")
    folder = folder or Path(trial.name)
    record = _record(results, trial)
    earlier = _earlier_files(folder, trial)
    own = posixpath.join(places[0], results.tuning.origin_uid, trial.name)
    label, checkpoint = _checkpoint(results, trial, notify)
    reachable = checkpoint and (places[1] or posixpath.isabs(checkpoint))
    source = posixpath.normpath(posixpath.join(places[1], checkpoint)) if checkpoint and reachable else ""
    with connect() as channel:
        in_folder, outputs, *saved = channel.ask("find", paths=[own, f"{own}/{_OUTPUTS}", *filter(None, [source])])
        files = {}
        for path, size in in_folder.items():
            if not re.match(
                rf"{re.escape(_OUTPUTS)}/|\.partial-|step-[^/]+-[0-9a-f]{{8}}/", name := path[len(own) + 1 :]
            ):
                files[f"files/{name}"] = path, size
        for path, size in outputs.items():
            name = path[len(own) + len(_OUTPUTS) + 2 :]
            files[re.sub(r"^(checkpoint[^/]*|files)/", r"output-\1/", name)] = path, size
        for path, size in saved[0].items() if saved else ():
            name = path[len(source) + 1 :] if path.startswith(f"{source}/") else posixpath.basename(path)
            files.pop(f"files/{path[len(own) + 1 :]}", None)
            files[f"{label}/{name}"] = path, size
        if files:
            folder.mkdir(parents=True, exist_ok=True)
            _write(folder / f".{FETCHED}", record | {"files": dict.fromkeys([*earlier, *files])})
            (folder / FETCHED).unlink(missing_ok=True)
            for name in earlier - files.keys():
                inside(folder, name).unlink(missing_ok=True)
            _write(folder / FETCHED, record | {"files": download(channel, files, folder, notify)})
            (folder / f".{FETCHED}").unlink()
    if outputs and record["step"] not in (None, trial.status.step):
        notify(f"The value is that of step {show(record['step'])}, but the output files are as the trial left them.")
    if checkpoint and not (saved and saved[0]):
        remedy = "Save it with save_checkpoint() or in output_dir(), where it outlives the trial."
        remedy = "It has been removed, or was not copied here with the Tuning." if source.startswith(own) else remedy
        raise NotFound(f"The checkpoint of {trial.name}, {checkpoint}, is gone. {remedy}")
    if not files:
        cause = (
            "checkpoints.keep has removed them."
            if trial.status.files
            else "It saves them with save_checkpoint() or in output_dir()."
        )
        raise NotFound(f"{trial.name} has no files. {cause}")
    if not trial.status.finished:
        notify(f"{trial.name} has not ended, so its files may change.")
    return folder


def _checkpoint(results: Results, trial: Trial, notify: Notify) -> tuple[str, str | None]:
    """Returns a folder's name and a path. Only the checkpoint that gave the trial's value is called `checkpoint`."""
    status, point = trial.status, results.result(trial).point
    path, label = point.checkpoint if point else None, "checkpoint"
    latest = status.restore_point.step if status.restore_point else None
    was_overwritten = point and path == status.checkpoint and latest is not None and latest > point.step
    if status.checkpoint and (not path or (was_overwritten and not (status.closing and status.closing.checkpoint))):
        path, label = status.checkpoint, f"checkpoint-at-step-{show(latest or 0)}"
        notify(
            f"{trial.name} has no checkpoint of the step that gave its value. Its latest one is fetched, as {label}/."
        )
    if path and "://" in path:
        notify(f"The checkpoint of {trial.name} is at {path}. Copy it from there with that store's own tool.")
        return label, None
    others = (each for each in results.trials if each is not trial and each.status.checkpoint == path)
    if path and trial.name not in path and (other := next(others, None)):
        notify(f"{other.name} has saved to {path} too, so it is not fetched. Save in output_dir() instead.")
        return label, None
    return label, path


def _record(results: Results, trial: Trial) -> Manifest:
    status, spec, point = trial.status, results.tuning.spec, results.result(trial).point
    installed = results.tuning.status.installed
    record: Manifest = {
        "tuning": results.tuning.name,
        "trial": trial.name,
        "phase": status.phase.value,
        "params": results.params(trial),
        "objective": spec.objective.metric,
        "value": status.value,
        "step": point.step if point else None,
        "metrics": results.result(trial).metrics,
        "seed": results.state.seed_of(trial),
        "revision": status.revision,
        "imageDigest": status.image_digest,
    }
    if status.revision == results.state.revisions.current and (parts := results.state.revisions.parts):
        record |= {"fingerprints": parts.fingerprints, "packages": installed.packages if installed else []}
    return record


def _earlier_files(folder: Path, trial: Trial) -> set[str]:
    """Files of two trials must not mix, and the user's own are never replaced."""
    for name in (f".{FETCHED}", FETCHED):
        with contextlib.suppress(FileNotFoundError, ValueError):
            if (record := json.loads((folder / name).read_bytes()))["trial"] != trial.name:
                problem = f"{folder} holds the files of {record['trial']}, not of {trial.name}."
                raise ManifestError(f"{problem} Remove it, or name another folder.")
            return set(record["files"])
    if folder.exists() and any(folder.iterdir()):
        raise ManifestError(f"{folder} is not empty. Name a new folder.")
    return set()


def _write(file: Path, record: Manifest) -> None:
    write_whole(file, json.dumps(record, indent=2).encode() + b"\n")
