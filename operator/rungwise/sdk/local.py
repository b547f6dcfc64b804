"""Tunings that run as processes on this machine, and are saved in a folder."""

import contextlib
import dataclasses
import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rungwise.api import GROUP
from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.backend import Kind
from rungwise.lifecycle import names
from rungwise.local import folder as files
from rungwise.local.code import Code, without_files
from rungwise.local.machine import Machine, adapt, find_gpus
from rungwise.pods import template
from rungwise.reports import journal
from rungwise.sdk import bundled, manifests
from rungwise.sdk.backup import Backup
from rungwise.sdk.changes import OnChange, answer, with_revision
from rungwise.sdk.errors import ManifestError, Refused
from rungwise.sdk.logs import LogRequest
from rungwise.sdk.results import Results
from rungwise.sdk.store import Folder, Notify, Store, Submission, log_note

if TYPE_CHECKING:
    from rungwise.local.runner import Runner

DEFAULT_FOLDER = ".rungwise"
_WORKDIR_ANNOTATION = f"{GROUP}/working-directory"
_POLL_SECONDS = 0.25
_BYTES_OF_THE_END = 1 << 20


class Local(Store):
    """A submitted Tuning runs while this object is open. Closing it suspends what has not ended."""

    def __init__(self, folder: Folder = DEFAULT_FOLDER, notify: Notify = log_note) -> None:
        super().__init__(notify)
        if sys.platform == "win32":
            raise Refused("Local runs need Linux or macOS. On Windows, run Rungwise in WSL, or use a cluster.", 400)
        self.place = f"in {folder}"
        self.folder = Path(folder).absolute()
        is_default = self.folder == Path(DEFAULT_FOLDER).absolute()
        self._flag = "--local" if is_default else f"--dir {shlex.quote(str(folder))}"
        self._runners: dict[str, Runner] = {}

    def run(
        self, tuning: Tuning | Manifest, code: Folder | None = None, replace: bool = False, on_change: OnChange = None
    ) -> Results:
        name = self.submit(tuning, code, replace, on_change)
        try:
            return self.wait(name)
        finally:
            self._stop(name, suspend=True)

    def follow(self, name: str) -> Iterator[Results]:
        yield from super().follow(name)
        self._stop(name, suspend=False)

    def suspend(self, name: str) -> None:
        # With no process to take note of it, an edit would make an ended Tuning look unfinished.
        if self.is_running(name) or not self.results(name).finished:
            super().suspend(name)

    def resume(self, name: str, on_change: OnChange = None) -> None:
        """If no process runs the Tuning, this one takes it up."""
        if self.is_running(name):
            super().resume(name, on_change)
            return
        old = self.results(name)
        checked = manifests.check(old.manifest | {"spec": old.manifest["spec"] | {"suspend": None}}, started=True)
        self._submit(Submission(checked, Path(self._workdir(old.manifest)).absolute(), old, on_change=on_change))

    def is_running(self, name: str) -> bool:
        self._require(name)
        return self._folder(name).is_running()

    def tunings(self) -> list[Manifest]:
        found = sorted(file.parent.name for file in self.folder.glob("*/tuning.json"))
        return list(filter(None, map(self._read_tuning, found)))

    def _log(self, request: LogRequest) -> Iterator[bytes] | None:
        folder = self._folder(request.tuning.name)
        return _read_log(folder, request) if folder.log(request.pod).exists() else None

    def delete(self, name: str) -> None:
        self._require(name)
        self._stop(name, suspend=True)
        folder = self._folder(name)
        with self._lock(folder):
            _clear(folder)
            shutil.rmtree(folder.functions, ignore_errors=True)
            folder.lock_file.unlink()
        with contextlib.suppress(OSError):  # Checkpoints stay.
            folder.path.rmdir()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # Each one is stopped, even if another is interrupted.
            for name in self._runners:
                stack.callback(self._stop, name, suspend=True)

    def _read_tuning(self, name: str) -> Manifest | None:
        return self._folder(name).tuning()

    def _submit(self, submission: Submission) -> None:
        from rungwise.local.runner import Runner  # Slow to import, and commands that only read have no use for it.

        checked, workdir, old, replace, on_change, beside = submission
        machine = Machine(workdir or Path.cwd(), find_gpus(), bundled.CLIENT.parent)
        earlier = old.tuning.spec if old and old.tuning.status.spec_locked else None
        spec, notes = adapt(checked.manifest["spec"], machine, earlier)
        notes += [f"The {each['kind']} beside the Tuning is skipped: it needs a cluster." for each in beside]
        code = self._code(checked.tuning, machine.workdir)
        files_before = old.tuning.spec.fingerprints if old else {}
        spec["fingerprints"] = without_files(spec.get("fingerprints", {})) | code.fingerprints(files_before)
        if old:
            manifests.check_edit(old.tuning, TuningSpec.model_validate(spec))
            spec |= answer(old, spec, on_change, self._notify)
        for note in notes:
            self._notify(note)
        metadata = checked.manifest["metadata"]
        annotations = metadata.get("annotations", {}) | {_WORKDIR_ANNOTATION: str(machine.workdir)}
        folder = self._folder(checked.tuning.name)
        self._stop(folder.name, suspend=True)
        if folder.is_foreign():
            raise Refused(f"{folder.path} holds files that are not a Tuning's. Choose another folder for the results.")
        folder.create()
        with contextlib.ExitStack() as unless_started:
            lock = unless_started.enter_context(self._lock(folder))
            if replace:
                _clear(folder)
                folder.create()
            folder.apply_edits()
            stored = folder.tuning() or files.created(checked.manifest | {"spec": spec})
            if old and "status" in stored and "revisions" not in stored["status"]:
                stored = stored | {"status": with_revision(old).to_dict()}
            folder.save(files.revised(stored, spec=spec, metadata=stored["metadata"] | {"annotations": annotations}))
            code.freeze()
            self._runners[folder.name] = Runner(folder, lock, dataclasses.replace(machine, code=code))
            unless_started.pop_all()

    def _submit_beside(self, original: Results, manifest: Manifest) -> None:
        workdir, stored = self._workdir(original.manifest), original.tuning.spec.fingerprints
        now = self._code(original.tuning, Path(workdir)).fingerprints(stored)
        if changed := [name for name in now if stored and stored.get(name) != now[name]]:
            self._notify(f"This runs today's code: {', '.join(changed[:5])} changed since {original.tuning.name} ran.")
        self.submit(manifest, code=workdir)

    def _code(self, tuning: Tuning, workdir: Path) -> Code:
        container = template.training_container(template.pod_spec(tuning.spec), tuning.spec.container)
        return Code(self._folder(tuning.name).code, workdir, [*container["command"], *(container.get("args") or ())])

    def _workdir(self, stored: Manifest) -> str:
        workdir: str = (stored["metadata"].get("annotations") or {}).get(_WORKDIR_ANNOTATION, ".")
        if not Path(workdir).is_dir():
            advice = f"Carry on from its new place with `rungwise run {self._flag} FILE`."
            raise ManifestError(f"{stored['metadata']['name']} ran in {workdir}, which is gone. {advice}")
        return workdir

    def _checkpoint_root(self, name: str) -> str:
        return str(self._folder(name).checkpoints)

    def _restore(self, backup: Backup) -> None:
        folder = self._folder(backup.name)
        if folder.is_foreign():
            raise Refused(f"{folder.path} holds files that are not a Tuning's. Choose another folder for the results.")
        folder.create()
        with self._lock(folder):
            _clear(folder)
            folder.create()
            tuning = files.created(backup.tuning)
            tuning["status"] = tuning["status"] | {"observedGeneration": tuning["metadata"]["generation"]}
            owner = {"ownerReferences": [names.owned_by(Tuning.model_validate(tuning)).to_dict()]}
            for trial in backup.trials:
                folder.save(files.created(trial | {"metadata": trial["metadata"] | owner}))
            folder.reports.write_text("".join(json.dumps(each) + "\n" for each in backup.reports))
            folder.save(tuning)  # Last, since it is what makes the folder a Tuning's.

    def _updates(self, name: str, endless: bool = False) -> Iterator[Results]:
        self._require(name)  # Before the lock is tried, which needs the folder.
        folder, was_full = self._folder(name), False
        read_journal = _JournalReader(folder)
        while True:
            is_full = name in self._runners and self._runners[name].disk_is_full
            if is_full != was_full:
                waiting = f"The disk of {self.folder} is full. Nothing is lost: the run goes on when there is room."
                self._notify(waiting if is_full else "There is room on the disk again.")
            was_full = is_full
            began, was_running = time.thread_time(), folder.is_running()
            results = Results(self._require(name), folder.trial_models(), read_journal)
            yield results
            if (runner := self._runners.get(name)) and runner.error:
                raise Refused(f"The local run broke down: {runner.error}") from runner.error
            if endless and results.finished:  # One that `resume` took up lets go of the folder.
                self._stop(name, suspend=False)
            if not was_running and not endless:
                raise Refused(f"No process runs {name}. Carry on with `rungwise resume {self._flag} {name}`.")
            # With thousands of trials, looking at them must not take the interpreter from the controller.
            time.sleep(min(10, max(_POLL_SECONDS, 9 * (time.thread_time() - began) * (name in self._runners))))

    def _edit(self, name: str, changes: Manifest) -> None:
        self._require(name)
        self._folder(name).edit(Kind.TUNING, name, changes)

    def _edit_trial(self, name: str, trial: Trial, changes: Manifest) -> None:
        self._folder(name).edit(Kind.TRIAL, trial.name, changes)

    def _folder(self, name: str) -> files.Folder:
        return files.Folder(self.folder, name)

    def _lock(self, folder: files.Folder) -> IO[bytes]:
        if held := folder.lock():
            return held
        name = folder.name
        raise Refused(f"Another process is running {name}. Follow it with `rungwise watch {self._flag} {name}`.")

    def _stop(self, name: str, suspend: bool) -> None:
        if runner := self._runners.pop(name, None):
            runner.stop(suspend)


class _JournalReader:
    """Reads only what has been added since its last call."""

    def __init__(self, folder: files.Folder) -> None:
        self._file, self._offset = folder.reports, 0
        self._journal: journal.Journal = {}

    def __call__(self) -> journal.Journal:
        with contextlib.suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._offset)
            content = file.read().rpartition(b"\n")[0]
            self._offset += len(content)
            journal.read(self._journal, content.splitlines())
        return self._journal


def _read_log(folder: files.Folder, request: LogRequest) -> Iterator[bytes]:
    with folder.log(request.pod).open("rb") as log:
        if request.only_the_end:
            log.seek(max(0, log.seek(0, 2) - _BYTES_OF_THE_END))
        while True:
            may_grow = request.follow and (folder.pods / request.pod).exists() and folder.is_running()
            yield from iter(lambda: log.read(1 << 16), b"")
            if not may_grow:
                return
            time.sleep(_POLL_SECONDS)


def _clear(folder: files.Folder) -> None:
    (folder.path / "tuning.json").unlink(missing_ok=True)
    folder.reports.unlink(missing_ok=True)
    for part in ("trials", "logs", "edits", "pods", "code"):
        shutil.rmtree(folder.path / part, ignore_errors=True)
