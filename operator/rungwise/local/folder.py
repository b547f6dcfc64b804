"""One Tuning's files. Only the holder of its lock writes objects; other commands leave their edits for that holder."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import nlargest
from pathlib import Path
from typing import IO, NamedTuple

from pydantic import ValidationError

from rungwise import migrations
from rungwise.api.base import Manifest, Model, format_time
from rungwise.api.errors import first_problem
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.backend import Kind
from rungwise.reports import journal

NAMESPACE = "local"


class _Edit(Model):
    kind: Kind
    name: str
    changes: Manifest


class _Known(NamedTuple):
    version: tuple[int, ...] | None
    content_hash: int
    loaded: tuple[Manifest, object]


class Folder:
    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.path = root.absolute() / name
        self.checkpoints = self.path / "checkpoints"
        self.functions = self.path / "functions"
        self.code = self.path / "code"
        self.pods = self.path / "pods"
        self.reports = self.path / "reports.jsonl"
        self.lock_file = self.path / "lock"
        self._trials = self.path / "trials"
        self._edits = self.path / "edits"
        pattern = rf'("(?:checkpoint|restoreFrom)": ")/[^"]*/{re.escape(name)}/checkpoints/(?=[0-9a-f-]{{36}}/)'
        self._checkpoint_root = re.compile(pattern.encode(errors="replace"))
        self._cache: dict[str, _Known] = {}

    def create(self) -> None:
        for folder in (self._trials, self._edits, self.path / "logs"):
            folder.mkdir(parents=True, exist_ok=True)

    def is_foreign(self) -> bool:
        """Whether someone else's files are here. A deleted Tuning leaves only its checkpoints."""
        # Git and buckets drop empty folders, so a copy may lack `edits`.
        is_ours = self._edits.exists() or (self._trials.is_dir() and self._file(Kind.TUNING, self.name).exists())
        return not is_ours and any(path != self.checkpoints for path in self.path.glob("*"))

    def log(self, pod: str) -> Path:
        return self.path / "logs" / f"{pod}.log"

    def read(self, kind: str, name: str) -> Manifest | None:
        try:
            return self._load(str(self._file(kind, name)), kind)[0]
        except FileNotFoundError:
            return None

    def tuning(self) -> Manifest | None:
        return self.read(Kind.TUNING, self.name)

    def latest_neighbours(self, most: int) -> Iterator[Manifest]:
        """Yields the other Tunings of its folder that can be read, the last to have changed first."""
        files = []
        for file in self.path.parent.glob("*/tuning.json"):
            with suppress(OSError):
                files += [(file.stat().st_mtime, file.parent.name)] * (file.parent != self.path)
        for _, name in nlargest(most, files):
            with suppress(OSError):
                yield from filter(None, [Folder(self.path.parent, name).tuning()])

    def trials(self) -> list[Manifest]:
        return [self._load(file, Kind.TRIAL)[0] for file in self._trial_files()]

    def trial_models(self) -> list[Trial]:
        loaded = (self._load(file, Kind.TRIAL) for file in self._trial_files())
        return [model if isinstance(model, Trial) else Trial.model_validate(manifest) for manifest, model in loaded]

    def save(self, manifest: Manifest) -> None:
        content = _write(file := self._file(manifest["kind"], manifest["metadata"]["name"]), manifest)
        self._cache[str(file)] = _Known(None, hash(content), (manifest, None))

    def try_lock(self, shared: bool = False) -> IO[bytes] | None:
        """Close the file to let go. The kernel does so when the process dies."""
        import fcntl  # Windows has none, and must be able to import this module.

        file = self.lock_file.open("ab")
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def lock(self) -> IO[bytes] | None:
        """None if a run has it. Other commands hold it only for a moment, so they are waited for."""
        for _ in range(20):
            if held := self.try_lock():
                return held
            time.sleep(0.05)
        return None

    def last_sign_of_life(self) -> float:
        return max(path.stat().st_mtime for path in (self.lock_file, self._trials) if path.exists())

    def is_running(self) -> bool:
        if held := self.try_lock(shared=True):
            held.close()
        return held is None

    def edit(self, kind: Kind, name: str, changes: Manifest) -> None:
        """Change fields of an object's spec, where None removes one. Returns when that is stored."""
        self._edits.mkdir(exist_ok=True)
        file = self._edits / f"{time.time_ns()}-{uuid.uuid4().hex}.json"
        _write(file, {"kind": kind, "name": name, "changes": changes})
        while file.exists():
            if held := self.try_lock():
                with held:
                    alive_at = self.last_sign_of_life()
                    if self.apply_edits() and kind == Kind.TRIAL:  # An edit is no sign that a run is alive.
                        os.utime(self._trials, (alive_at, alive_at))
            else:
                time.sleep(0.02)

    def apply_edits(self) -> list[Manifest]:
        """For the holder of the lock. Returns the objects that changed."""
        changed = []
        for file in sorted(self._edits.glob("*.json")):
            edit = _parse(str(file), file.read_bytes(), _Edit.model_validate)[0]
            if old := self.read(edit["kind"], edit["name"]):
                spec = {key: value for key, value in (old["spec"] | edit["changes"]).items() if value is not None}
                changed.append(revised(old, spec=spec))
                self.save(changed[-1])
            file.unlink()
        return changed

    def _file(self, kind: str, name: str) -> Path:
        return self.path / "tuning.json" if kind == Kind.TUNING else self._trials / f"{name}.json"

    def _trial_files(self) -> list[str]:
        """As text, since ten thousand Paths take longer to make than their files to look at."""
        names = os.listdir(self._trials) if self._trials.is_dir() else ()
        return [f"{self._trials}{os.sep}{name}" for name in names if name.endswith(".json")]

    def _load(self, file: str, kind: str) -> tuple[Manifest, object]:
        stat = os.stat(file)
        # File times are coarse, and inodes are reused, so a young file is known only by its content.
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size) if time.time() - stat.st_mtime > 2 else None
        known = self._cache.get(file)
        if known and version and known.version == version:
            return known.loaded
        with open(file, "rb") as opened:
            content = opened.read()
        if known and known.content_hash == hash(content):
            loaded = known.loaded
        elif kind == Kind.TRIAL:
            loaded = _parse(file, self._moved_here(content), _check_trial)
        else:
            advice = f"Fix it, or remove {self.path} with all its results."
            loaded = _parse(file, self._moved_here(content), _check_tuning, advice)
        self._cache[file] = _Known(version, hash(content), loaded)
        return loaded

    def _moved_here(self, content: bytes) -> bytes:
        """Checkpoints are stored by their whole paths, and the folder may have been moved or copied since."""
        own = json.dumps(f"{self.checkpoints}/")[1:-1].encode()
        return self._checkpoint_root.sub(lambda found: found[1] + own, content)


def created(manifest: Manifest) -> Manifest:
    """With the metadata that an API server gives a new object."""
    identity = {"namespace": NAMESPACE, "uid": str(uuid.uuid4()), "creationTimestamp": format_time(time.time())}
    return manifest | {"metadata": manifest["metadata"] | identity | {"resourceVersion": "1", "generation": 1}}


def revised(old: Manifest, **parts: Manifest) -> Manifest:
    """The next version of an object, with these of metadata, spec and status replaced."""
    new, metadata = old | parts, old["metadata"]
    if old["kind"] == Kind.TUNING and "spec" in parts and "status" in new:
        new["status"] = new["status"] | migrations.meaning_hash_to_add(old)
    counters = {
        "resourceVersion": str(int(metadata["resourceVersion"]) + 1),
        "generation": metadata["generation"] + (new["spec"] != old["spec"]),
    }
    return new | {"metadata": new["metadata"] | counters}


def _parse(
    file: str, text: bytes, check: Callable[[Manifest], object], advice: str = "Remove it to carry on without it."
) -> tuple[Manifest, object]:
    """Returns the content, and what `check` made of it."""
    try:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
        return content, check(content)
    except ValueError as error:
        cause = first_problem(error, "") if isinstance(error, ValidationError) else error
        raise OSError(f"{file} is damaged ({cause}). {advice}") from None


def _check_tuning(manifest: Manifest) -> None:
    Tuning.model_validate(manifest)
    _check_identity(manifest, Kind.TUNING)


def _check_trial(manifest: Manifest) -> Trial:
    trial = Trial.model_validate(manifest)
    status = trial.status
    journal.kept_curves("", status)
    if status.value is not None and not (status.closing or (status.last and status.best)):
        raise ValueError("status.value is there without status.last and status.best")
    _check_identity(manifest, Kind.TRIAL)
    return trial


def _check_identity(manifest: Manifest, kind: Kind) -> None:
    """What `created` adds. The models let it be missing, as it is in an object that has not been stored."""
    if manifest.get("kind") != kind:
        raise ValueError(f"it is no {kind}")
    metadata = manifest["metadata"]
    for key in ("namespace", "uid", "resourceVersion", "generation"):
        if not metadata.get(key):
            raise ValueError(f"metadata.{key} is missing")
    int(metadata["resourceVersion"])


def _write(file: Path, manifest: Manifest) -> bytes:
    unfinished = file.with_suffix(".tmp")
    unfinished.write_bytes(content := json.dumps(manifest).encode())
    unfinished.replace(file)
    return content
