"""What can be done with Tunings, the same on a cluster and in a local folder."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self, Unpack

from pydantic import JsonValue

from rungwise.api.base import Manifest
from rungwise.api.errors import did_you_mean
from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.files.channel import Channel
from rungwise.pods import shared_log
from rungwise.pods.placeholders import check_data
from rungwise.sdk import edits, manifests, steered
from rungwise.sdk.backup import Backup
from rungwise.sdk.changes import OnChange, answer
from rungwise.sdk.errors import NotFound, Refused
from rungwise.sdk.fetching import fetch
from rungwise.sdk.logs import LogCutShort, LogRequest
from rungwise.sdk.project import Extras, Folder, Project
from rungwise.sdk.rerun import rerun_manifest
from rungwise.sdk.results import Results
from rungwise.search import Params
from rungwise.validation.stored import read_tuning

Notify = Callable[[str], None]
log_note: Notify = logging.getLogger("rungwise").warning


class Submission(NamedTuple):
    checked: manifests.Checked
    project: Project
    old: Results | None
    """This is the Tuning that it updates."""
    replace: bool = False
    """True if there is a namesake to delete, once all checks have passed."""
    on_change: OnChange = None
    beside: Sequence[Manifest] = ()


class Store(ABC):
    place: str
    """For messages: `in the namespace default`."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify

    @property
    def flags(self) -> str:
        """These are what a command needs to reach the same place."""
        return ""

    def __enter__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        """A copy of an estimator that holds this runs in the same place."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        tuning: Tuning | Manifest,
        code: Folder | None = None,
        replace: bool = False,
        on_change: OnChange = None,
        **extras: Unpack[Extras],
    ) -> Results:
        """Submit a Tuning and wait for its end."""
        name = self.submit(tuning, code, replace, on_change, **extras)
        try:
            return self.wait(name)
        finally:
            self._stop(name, suspend=True)

    def submit(
        self,
        tuning: Tuning | Manifest,
        code: Folder | None = None,
        replace: bool = False,
        on_change: OnChange = None,
        beside: Sequence[Manifest] = (),
        **extras: Unpack[Extras],
    ) -> str:
        """Create a Tuning, or update and carry on its namesake, and return the name. `replace` deletes that first.

        If the namesake has results of other code or settings, `on_change` must say what becomes of them.
        `beside` are other objects to apply with it, on a cluster. `extras` are `data`, `requirements` and `claim`.
        """
        project, given = Project.of(code, extras), manifests.check(tuning, started=True)
        old = self._read_tuning(name := given.tuning.name)
        kept = self._runnable(name) if old and not replace else None
        before = kept.tuning if kept else None
        merged = project.applied_to(steered.merged(given.manifest, old if kept else None, self._notify), before)
        checked = manifests.check(merged, started=True)
        check_data(checked.tuning.spec, project.data)
        manifests.check_size(checked.manifest["spec"], before)
        manifests.check_new_points(checked, before)
        self._submit(Submission(checked, project, kept, replace and old is not None, on_change, beside))
        return name

    def wait(self, name: str, timeout: float | None = None) -> Results:
        """The results once the Tuning has succeeded or failed. Raises TimeoutError, and leaves it running."""
        began = time.monotonic()
        for results in self.follow(name):
            if timeout is not None and time.monotonic() - began > timeout and not results.finished:
                raise TimeoutError(f"{name} has not ended after {timeout} s: {results.tuning.status.message}")
        return results

    def follow(self, name: str) -> Iterator[Results]:
        """The results about once a second, up to and with the final ones."""
        for results in self._updates(name):
            yield results
            if results.finished:
                return

    def watch(self, name: str) -> Iterator[Results]:
        """As `follow`, but it goes on after the end, and raises at once if the results cannot be read."""
        return self._updates(name, endless=True)

    def results(self, name: str) -> Results:
        return next(self._updates(name))

    def is_running(self, name: str) -> bool:
        """False if the Tuning needs a process of the user's, and has none."""
        return True

    def suspend(self, name: str) -> None:
        self._edit(name, {"suspend": True})

    def resume(self, name: str, on_change: OnChange = None) -> None:
        results = self.results(name)
        self._edit(name, {"suspend": None} | answer(results, results.manifest["spec"], on_change, self._notify))

    def extend(
        self,
        name: str,
        trials: int = 0,
        parallelism: int | None = None,
        timeout: str | None = None,
        gpu_time: str | None = None,
        steps: float = 0,
    ) -> None:
        """Allow this many more trials, this much more of the budget, and set a new parallelism or timeout."""
        self._edit(name, edits.extend(self._runnable(name), trials, parallelism, timeout, gpu_time, steps))

    def add(self, name: str, point: Params) -> Params:
        """Run this point next, and allow one more trial for it. Returns it as it was added to initialPoints."""
        self._edit(name, changes := edits.add(self._runnable(name), point))
        added: Params = changes["initialPoints"][-1]
        return added

    def widen(
        self,
        name: str,
        parameter: str,
        low: float | None = None,
        high: float | None = None,
        choices: Sequence[JsonValue] = (),
        trials: int = 0,
    ) -> None:
        """Move the ends of a parameter's range, or add choices, and allow this many more trials."""
        self._edit(name, edits.widen(self._runnable(name), parameter, low, high, choices, trials))

    def rerun(self, name: str, trial: int | str = "best", settings: Params | None = None, new_name: str = "") -> str:
        """Submit a new Tuning that trains this trial's point, with these changes, to its end. Returns its name."""
        results, taken = self._runnable(name), {each["metadata"]["name"] for each in self.tunings()}
        if new_name in taken:
            raise Refused(f"There is already a Tuning {new_name} {self.place}.", 422)
        numbered = (f"{name[:240].rstrip('.-')}-rerun{f'-{number}' if number > 1 else ''}" for number in count(1))
        new_name = new_name or next(each for each in numbered if each not in taken)
        found = None if trial == "best" and results.best.trial_deleted else results.trial(trial)
        if found and found.spec.parent:
            self._notify(f"{found.name} is a pbt clone. Only its own parameters are used, not its whole schedule.")
        if found and (since := results.state.revisions.changes_since(found.status.revision)) and found.status.revision:
            self._notify(f"This runs the present revision, and not that of {found.name}. Since then, {since}.")
        params, seed = found.spec.params if found else results.best.params, results.state.seed_of(found)
        manifest = rerun_manifest(results.manifest["spec"], new_name, params, seed, settings or {})
        if (listed := manifest["spec"].get("requirements")) and (installed := results.tuning.status.installed):
            listed["constraints"] = sorted({*listed.get("constraints", ()), *installed.packages})
        self._submit_beside(results, manifest)
        return new_name

    def stop(self, name: str, trial: int | str) -> Trial:
        found = self.results(name).trial(trial)
        if found.status.finished:
            raise Refused(f"{found.name} has ended already, as {found.status.phase}.")
        self._edit_trial(name, found, {"stop": True})
        return found

    def retry(self, name: str, trial: int | str | None = None) -> list[Trial]:
        """Run one failed or cancelled trial again, or else every failed one. Returns them."""
        results = self._runnable(name)
        chosen = retryable(results, trial)
        if chosen and results.state.revisions.change:  # Mending a crash is no reason to doubt the trials that ran.
            self._edit(name, answer(results, results.manifest["spec"], None, self._notify, is_retry=True))
        for each in chosen:
            self._edit_trial(name, each, {"stop": None, "retry": each.status.observed_retry + 1})
        return chosen

    def log(
        self,
        name: str,
        trial: Trial,
        follow: bool = False,
        pod: int = 0,
        attempt: int | None = None,
        only_the_end: bool = False,
        notify: Notify | None = None,
    ) -> Iterator[bytes]:
        """The log of an attempt, by default the latest, or its stored tail if that is all there is. `pod` is a rank."""
        tuning, notify = read_tuning(self._require(name))[0], notify or self._notify
        request = LogRequest.of(tuning, trial, attempt, pod, follow, only_the_end, notify)
        whose = "of the pod that failed first, or else of pod 0" if tuning.spec.nodes > 1 else "of the trial's log"
        note = f"The pod's own log is not available, so this is the stored end {whose}."
        try:
            if request and (chunks := self._log(request)):
                is_side_by_side = bool(trial.status.attempt and trial.status.attempt.slot is not None)
                yield from shared_log.own_part(chunks, trial.name, is_side_by_side) if request.is_shared else chunks
                return
        except LogCutShort:
            notify("The archive does not have the end of this log.")
            note = f"The stored end {whose} follows, and may repeat some lines."
        if attempt not in (None, trial.status.attempts):
            notify("Only the end of the latest attempt's log is stored in the Trial.")
            return
        tail = (self.results(name).trial(trial.index) if trial.status.open_attempt else trial).status.log_tail
        if tail:
            notify(note)
        yield (tail or "").encode()

    def fetch(self, name: str, trial: int | str = "best", to: Folder | None = None) -> Path:
        """Copies a trial's checkpoint and output files into a folder, by default of its name, and returns that."""
        results = self.results(name)
        places, connect = (
            (self._checkpoint_root(name), self._workdir(results.manifest)),
            partial(self._files, results.tuning),
        )
        return fetch(results, trial, None if to is None else Path(to).expanduser(), places, connect, self._notify)

    def backup(self, name: str) -> Backup:
        """A finished or suspended Tuning with its Trials. Checkpoints and whole logs are no part of it."""
        return Backup.of(self.results(name), self._checkpoint_root(name), self._shipped_code(name))

    def restore(self, backup: Backup) -> None:
        """Under its own name, which must be free."""
        name = manifests.check(backup.tuning, started=True).tuning.name
        if self._read_tuning(name):
            raise Refused(f"There is already a Tuning {name} {self.place}.")
        moved = backup.moved_to(self._checkpoint_root(name))
        self._restore(moved)
        if folder := moved.checkpoint_folder():
            self._notify(f"Trials of {name} look for their checkpoints in {folder}. Copy them there if they are not.")

    def _shipped_code(self, name: str) -> list[Manifest]:
        return []

    def _workdir(self, stored: Manifest) -> str:
        """Returns the folder that the Tuning's trials start in, if that outlives them."""
        return ""

    def _stop(self, name: str, suspend: bool) -> None:  # noqa: B027
        """Ends what this process runs of the Tuning."""

    def _runnable(self, name: str) -> Results:
        results = self.results(name)
        if results.tuning.is_imported:
            raise Refused(
                f"{name} holds imported results, and cannot run trials. "
                f'To search on, start a Tuning of another name with warmStart: {{tunings: ["{name}"]}}.',
                422,
            )
        return results

    def _require(self, name: str) -> Manifest:
        if manifests.is_name(name) and (manifest := self._read_tuning(name)):
            return manifest
        known = [each["metadata"]["name"] for each in self.tunings()]
        raise NotFound(f"There is no Tuning {name!r} {self.place}.{did_you_mean(name, known)}")

    @abstractmethod
    def tunings(self) -> list[Manifest]:
        """Every Tuning, as it is stored."""

    @abstractmethod
    def _log(self, request: LogRequest) -> Iterator[bytes] | None:
        """None if it is gone."""

    @abstractmethod
    def delete(self, name: str, files: bool = False) -> str | None:
        """Delete a Tuning and its Trials, and with `files` its files too. Returns a sentence about what stays."""

    @abstractmethod
    def _files(self, tuning: Tuning) -> AbstractContextManager[Channel]:
        """Opens a way to the files that its trials have left."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _checkpoint_root(self, name: str) -> str: ...

    @abstractmethod
    def _restore(self, backup: Backup) -> None: ...

    @abstractmethod
    def _read_tuning(self, name: str) -> Manifest | None: ...

    @abstractmethod
    def _submit(self, submission: Submission) -> None: ...

    @abstractmethod
    def _submit_beside(self, original: Results, manifest: Manifest) -> None:
        """Submit a new Tuning with the code that this one runs."""

    @abstractmethod
    def _updates(self, name: str, endless: bool = False) -> Iterator[Results]:
        """The first comes at once."""

    @abstractmethod
    def _edit(self, name: str, changes: Manifest) -> None: ...

    @abstractmethod
    def _edit_trial(self, name: str, trial: Trial, changes: Manifest) -> None: ...


def retryable(results: Results, trial: int | str | None) -> list[Trial]:
    """Returns that trial, or else every failed one."""
    chosen = [each for each in results.trials if each.status.phase is TrialPhase.FAILED]
    if trial is not None:
        chosen = [results.trial(trial)]
        if (phase := chosen[0].status.phase) not in (TrialPhase.FAILED, TrialPhase.CANCELLED):
            raise Refused(f"{chosen[0].name} is {phase}; only a failed or cancelled trial can be retried.")
        if not results.state.in_search(chosen[0]):
            raise Refused(f"{chosen[0].name} ran before the search started over, and is no part of it now.")
    return [each for each in chosen if results.state.in_search(each)]
