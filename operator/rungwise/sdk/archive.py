"""Tunings in the archive, which may be gone from their cluster."""

import contextlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.archive.bucket import Bucket, BucketError
from rungwise.lifecycle import names
from rungwise.pods.build import Site
from rungwise.reports import journal
from rungwise.sdk.backup import Backup
from rungwise.sdk.errors import NotFound, Refused
from rungwise.sdk.logs import LogRequest, archived_log
from rungwise.sdk.results import Results
from rungwise.sdk.store import Notify, Store, Submission, log_note
from rungwise.validation.stored import read_tuning

_POLL_SECONDS = 5
_READS_AT_ONCE = 16
_UID_LENGTH = 8


class Archive(Store):
    """It only reads. Where a name was used more than once, NAME is the latest Tuning, and NAME.UID an earlier one."""

    def __init__(self, url: str, namespace: str | None = None, notify: Notify = log_note) -> None:
        super().__init__(notify)
        with _refusals():
            self._bucket = Bucket(url)
            found = [namespace] if namespace else self._bucket.folders("")
        if not found:
            raise NotFound(f"The archive {url} is empty.")
        if len(found) > 1:
            raise Refused(f"Choose one of the archive's namespaces with -n: {', '.join(found[:20])}.", 400)
        self.namespace, self.place = found[0], f"in the archive of the namespace {found[0]}"

    def tunings(self) -> list[Manifest]:
        with _refusals(), ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            by_name = pool.map(self._namesakes, self._bucket.folders(self.namespace))
            return [manifest for found in by_name for _, manifest in found.values()]

    def follow(self, name: str) -> Iterator[Results]:
        """A Tuning that was deleted before its end would never reach it."""
        yield (results := self.results(name))
        if not results.finished:
            raise Refused(f"{name} had not ended when it was last archived. Follow it on its cluster.")

    def close(self) -> None:
        pass

    def _namesakes(self, name: str) -> dict[str, tuple[str, Manifest]]:
        """The folder and the manifest of each Tuning that has had this name, by the name that it has here."""
        found = []
        for uid in self._bucket.folders(f"{self.namespace}/{name}"):
            key = f"{self.namespace}/{name}/{uid}/tuning.json"
            if content := self._bucket.get(key):
                with _damage(key):
                    manifest = json.loads(content)
                    found.append((read_tuning(manifest)[0].metadata.creation_timestamp or 0, uid, manifest))
        named = {}
        for place, (_, uid, manifest) in enumerate(sorted(found, key=lambda each: each[:2], reverse=True)):
            alias = f"{name}.{uid[:_UID_LENGTH]}" if place else name
            renamed = manifest | {"metadata": manifest["metadata"] | {"name": alias}}
            named[alias] = f"{self.namespace}/{name}/{uid}", renamed
        return named

    def _find(self, name: str) -> tuple[str, Manifest] | None:
        stem, _, uid = name.rpartition(".")
        with _refusals():
            return self._namesakes(name).get(name) or (self._namesakes(stem).get(name) if stem and uid else None)

    def _read_tuning(self, name: str) -> Manifest | None:
        return found[1] if (found := self._find(name)) else None

    def _updates(self, name: str, endless: bool = False) -> Iterator[Results]:
        versions: dict[str, str] = {}
        trials: dict[int, Trial] = {}
        reports: journal.Journal = {}
        read_already: set[str] = set()
        while True:
            folder, manifest = self._find(name) or ("", self._require(name))
            owner = names.owned_by(read_tuning(manifest)[0])
            with _refusals():
                known, versions = versions, self._bucket.files(f"{folder}/trials")
                for key, content in self._read([key for key in versions if versions[key] != known.get(key)]):
                    with _damage(key):
                        for trial in map(Trial.model_validate_json, content.splitlines()):
                            trial.metadata.owner_references = [owner]
                            trials[trial.index] = trial
            yield Results(manifest, trials.values(), partial(self._read_reports, folder, reports, read_already))
            time.sleep(_POLL_SECONDS)

    def _read_reports(self, folder: str, reports: journal.Journal, read_already: set[str]) -> journal.Journal:
        with _refusals():
            new = [key for key in self._bucket.files(f"{folder}/reports") if key not in read_already]
            for key, content in self._read(new):
                journal.read(reports, content.splitlines())
                read_already.add(key)
        return reports

    def _read(self, keys: list[str]) -> Iterator[tuple[str, bytes]]:
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            yield from (
                (key, content or b"") for key, content in zip(keys, pool.map(self._bucket.get, keys), strict=True)
            )

    def _log(self, request: LogRequest) -> Iterator[bytes] | None:
        found = self._find(request.tuning.name)
        with _refusals():
            return archived_log(self._bucket, found[0], request) if found else None

    def _checkpoint_root(self, name: str) -> str:
        return Site.checkpoint_root

    def delete(self, name: str, files: bool = False) -> NoReturn:
        _refuse_changes()

    def _files(self, tuning: Tuning) -> NoReturn:
        raise Refused("An archive holds no checkpoints or output files. Fetch them from the cluster.", 400)

    def _restore(self, backup: Backup) -> None:
        _refuse_changes()

    def _submit(self, submission: Submission) -> None:
        _refuse_changes()

    def _submit_beside(self, original: Results, manifest: Manifest) -> None:
        _refuse_changes()

    def _edit(self, name: str, changes: Manifest) -> None:
        _refuse_changes()

    def _edit_trial(self, name: str, trial: Trial, changes: Manifest) -> None:
        _refuse_changes()


def _refuse_changes() -> NoReturn:
    raise Refused("An archive can only be read. To go on with a Tuning, `backup --archive` and `restore` it.", 400)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except BucketError as error:
        raise Refused(str(error)) from None


@contextlib.contextmanager
def _damage(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refused(f"{key} in the archive is damaged: {str(error).splitlines()[0]}") from None
