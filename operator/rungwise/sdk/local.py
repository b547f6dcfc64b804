"""Tunings that run as processes on this machine, and are saved in a folder."""

import contextlib
import dataclasses
import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rungwise.api import GROUP
from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.backend import Kind
from rungwise.files.channel import Channel, on_this_machine
from rungwise.lifecycle import names
from rungwise.lifecycle.revisions import DATA
from rungwise.local import folder as stored_files
from rungwise.local.code import Code, without_files
from rungwise.local.gpus import find_gpus
from rungwise.local.machine import Machine, adapt
from rungwise.pods import template
from rungwise.reports import journal
from rungwise.sdk import bundled, manifests
from rungwise.sdk.backup import Backup
from rungwise.sdk.changes import OnChange, answer, with_revision
from rungwise.sdk.errors import ManifestError, Refused
from rungwise.sdk.logs import LogRequest
from rungwise.sdk.project import Folder, Project, with_data
from rungwise.sdk.results import Results
from rungwise.sdk.store import Notify, Store, Submission, log_note

if TYPE_CHECKING:
    from rungwise.local.runner import Runner

DEFAULT_FOLDER = ".rungwise"
_WORKDIR_ANNOTATION = f"{GROUP}/working-directory"
_WITHIN_ANNOTATION = f"{GROUP}/folder-in-working-directory"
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

    @property
    def flags(self) -> str:
        return self._flag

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
        if old.runs_a_function:
            self._notify("This runs the function as it was at the last call of `tune`. To run edits, call that again.")
        checked = manifests.check(old.manifest | {"spec": old.manifest["spec"] | {"suspend": None}}, started=True)
        self._submit(Submission(checked, self._project(old), old, on_change=on_change))

    def is_running(self, name: str) -> bool:
        self._require(name)
        return self._folder(name).is_running()

    def tunings(self) -> list[Manifest]:
        found = sorted(file.parent.name for file in self.folder.glob("*/tuning.json"))
        return list(filter(None, map(self._read_tuning, found)))

    def _log(self, request: LogRequest) -> Iterator[bytes] | None:
        folder = self._folder(request.tuning.name)
        return _read_log(folder, request) if folder.log(request.pod).exists() else None

    def delete(self, name: str, files: bool = False) -> str | None:
        """The files of a Tuning that was deleted without them can still be removed."""
        folder = self._folder(name)
        own = folder.checkpoints
        if not (files and manifests.is_name(name) and own.is_dir() and not folder.tuning()):
            own /= Tuning.model_validate(self._require(name)).origin_uid
            self._stop(name, suspend=True)
            with self._lock(folder):
                _clear(folder)
                shutil.rmtree(folder.functions, ignore_errors=True)
                folder.lock_file.unlink()
        if files:
            for link in (each for each in folder.checkpoints.glob("*/*/.outputs/*") if each.is_relative_to(own)):
                if link.is_symlink() and (output := link.resolve()).name == link.parents[1].name:
                    shutil.rmtree(output, ignore_errors=True)
            shutil.rmtree(own, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.checkpoints.rmdir()
        with contextlib.suppress(OSError):
            folder.path.rmdir()
        whose = f"The files of an earlier {name}" if files else "Its files"
        remedy = f"`rungwise delete --files {name} {self._flag}` removes them."
        return f"{whose} stay in {folder.checkpoints}. {remedy}" if folder.checkpoints.exists() else None

    def _files(self, tuning: Tuning) -> AbstractContextManager[Channel]:
        return on_this_machine()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # Each one is stopped, even if another is interrupted.
            for name in self._runners:
                stack.callback(self._stop, name, suspend=True)

    def _read_tuning(self, name: str) -> Manifest | None:
        return self._folder(name).tuning()

    def _submit(self, submission: Submission) -> None:
        from rungwise.local.runner import Runner  # Slow to import, and commands that only read have no use for it.

        checked, project, old, replace, on_change, beside = submission
        machine = Machine(project.code or Path.cwd(), find_gpus(), bundled.CLIENT.parent)
        earlier = old.tuning.spec if old and old.tuning.status.spec_locked else None
        spec, notes = adapt(checked.manifest["spec"], machine, earlier)
        notes += [f"The {each['kind']} beside the Tuning is skipped: it needs a cluster." for each in beside]
        code = self._code(checked.tuning, machine.workdir)
        files_before = old.tuning.spec.fingerprints if old else {}
        spec["fingerprints"] = without_files(spec.get("fingerprints", {})) | code.fingerprints(files_before)
        spec["fingerprints"] = with_data(spec["fingerprints"], project.data_trees(self._notify))
        for name, path in project.data.items():
            spec["data"] = spec.get("data", {}) | {name: _relative(path, machine.workdir) or str(path)}
        if old:
            manifests.check_edit(old.tuning, TuningSpec.model_validate(spec))
            spec |= answer(old, spec, on_change, self._notify)
        for note in notes:
            self._notify(note)
        metadata = checked.manifest["metadata"]
        annotations = metadata.get("annotations", {}) | {_WORKDIR_ANNOTATION: str(machine.workdir)}
        annotations[_WITHIN_ANNOTATION] = _relative(self.folder, machine.workdir)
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
            stored = folder.tuning() or stored_files.created(checked.manifest | {"spec": spec})
            if old and "status" in stored and "revisions" not in stored["status"]:
                stored = stored | {"status": with_revision(old).to_dict()}
            folder.save(
                stored_files.revised(stored, spec=spec, metadata=stored["metadata"] | {"annotations": annotations})
            )
            code.freeze()
            self._runners[folder.name] = Runner(folder, lock, dataclasses.replace(machine, code=code))
            unless_started.pop_all()

    def _submit_beside(self, original: Results, manifest: Manifest) -> None:
        project, stored = self._project(original), original.tuning.spec.fingerprints
        now = self._code(original.tuning, project.code or Path()).fingerprints(stored)
        now = with_data(now, project.data_trees(self._notify))
        if changed := [name for name in now if stored and stored.get(name) != now[name]]:
            self._notify(f"This runs today's code: {', '.join(changed[:5])} changed since {original.tuning.name} ran.")
        self.submit(manifest, project.code, data=project.data)

    def _code(self, tuning: Tuning, workdir: Path) -> Code:
        container = template.training_container(template.pod_spec(tuning.spec), tuning.spec.container)
        return Code(self._folder(tuning.name).code, workdir, [*container["command"], *(container.get("args") or ())])

    def _workdir(self, stored: Manifest) -> str:
        """Results that lie within the project move with it."""
        annotations = stored["metadata"].get("annotations") or {}
        within = Path(annotations.get(_WITHIN_ANNOTATION, ""))
        if within.parts and self.folder.parts[-len(within.parts) :] == within.parts:
            return str(self.folder.parents[len(within.parts) - 1])
        return str(Path(annotations.get(_WORKDIR_ANNOTATION, ".")).absolute())

    def _project(self, results: Results) -> Project:
        if not (workdir := Path(self._workdir(results.manifest))).is_dir():
            advice = f"Carry on from its new place with `rungwise run {self._flag} FILE`."
            raise ManifestError(f"{results.tuning.name} ran in {workdir}, which is gone. {advice}")
        spec = results.tuning.spec
        return Project(
            workdir, {name: workdir / path for name, path in spec.data.items() if DATA + name in spec.fingerprints}
        )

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
            tuning = stored_files.created(backup.tuning)
            tuning["status"] = tuning["status"] | {"observedGeneration": tuning["metadata"]["generation"]}
            owner = {"ownerReferences": [names.owned_by(Tuning.model_validate(tuning)).to_dict()]}
            for trial in backup.trials:
                folder.save(stored_files.created(trial | {"metadata": trial["metadata"] | owner}))
            folder.reports.write_text("".join(json.dumps(each) + "\n" for each in backup.reports))
            folder.save(tuning)  # Last, since it is what makes the folder a Tuning's.

    def _updates(self, name: str, endless: bool = False) -> Iterator[Results]:
        self._require(name)  # Before the lock is tried, which needs the folder.
        folder, was_full = self._folder(name), False
        read_journal = _JournalReader(folder, "")
        while True:
            is_full = name in self._runners and self._runners[name].disk_is_full
            if is_full != was_full:
                waiting = f"The disk of {self.folder} is full. Nothing is lost: the run goes on when there is room."
                self._notify(waiting if is_full else "There is room on the disk again.")
            was_full = is_full
            began, was_running = time.thread_time(), folder.is_running()
            manifest, unattended_since = self._require(name), None if was_running else folder.last_sign_of_life()
            if read_journal.uid != manifest["metadata"]["uid"]:  # `run --replace` starts a new file.
                read_journal = _JournalReader(folder, manifest["metadata"]["uid"])
            yield Results(manifest, folder.trial_models(), read_journal, self, unattended_since)
            if (runner := self._runners.get(name)) and runner.error:
                raise Refused(f"The local run broke down: {runner.error}") from runner.error
            if not was_running and not endless:
                raise Refused(f"No process runs {name}. Carry on with `rungwise resume {self._flag} {name}`.")
            # With thousands of trials, looking at them must not take the interpreter from the controller.
            time.sleep(min(10, max(_POLL_SECONDS, 9 * (time.thread_time() - began) * (name in self._runners))))

    def _edit(self, name: str, changes: Manifest) -> None:
        self._require(name)
        self._folder(name).edit(Kind.TUNING, name, changes)

    def _edit_trial(self, name: str, trial: Trial, changes: Manifest) -> None:
        self._folder(name).edit(Kind.TRIAL, trial.name, changes)

    def _folder(self, name: str) -> stored_files.Folder:
        return stored_files.Folder(self.folder, name)

    def _lock(self, folder: stored_files.Folder) -> IO[bytes]:
        if held := folder.lock():
            return held
        name = folder.name
        raise Refused(f"Another process is running {name}. Follow it with `rungwise watch {self._flag} {name}`.")

    def _stop(self, name: str, suspend: bool) -> None:
        if runner := self._runners.pop(name, None):
            runner.stop(suspend)


class _JournalReader:
    """Reads only what has been added since its last call."""

    def __init__(self, folder: stored_files.Folder, uid: str) -> None:
        self._file, self._offset, self.uid = folder.reports, 0, uid
        self._journal: journal.Journal = {}

    def __call__(self) -> journal.Journal:
        with contextlib.suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._offset)
            content = file.read().rpartition(b"\n")[0]
            self._offset += len(content)
            journal.read(self._journal, content.splitlines())
        return self._journal


def _relative(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else ""


def _read_log(folder: stored_files.Folder, request: LogRequest) -> Iterator[bytes]:
    with folder.log(request.pod).open("rb") as log:
        if request.only_the_end:
            log.seek(max(0, log.seek(0, 2) - _BYTES_OF_THE_END))
        while True:
            may_grow = request.follow and (folder.pods / request.pod).exists() and folder.is_running()
            yield from iter(lambda: log.read(1 << 16), b"")
            if not may_grow:
                return
            time.sleep(_POLL_SECONDS)


def _clear(folder: stored_files.Folder) -> None:
    (folder.path / "tuning.json").unlink(missing_ok=True)
    folder.reports.unlink(missing_ok=True)
    for part in ("trials", "logs", "edits", "pods", "code"):
        shutil.rmtree(folder.path / part, ignore_errors=True)
