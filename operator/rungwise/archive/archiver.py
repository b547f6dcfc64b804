"""Writes one Tuning to the archive: its pods' logs, its reports and its objects."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from functools import partial

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.api.tuning import ArchiveStatus
from rungwise.archive import layout
from rungwise.archive.bucket import Bucket, BucketError, Denied
from rungwise.archive.layout import TRIALS_PER_FILE, Part
from rungwise.archive.log_copy import LogCopy
from rungwise.archive.parts import Parts
from rungwise.archive.uploads import PATIENCE_SECONDS, Uploads, retry_delay
from rungwise.backend import Backend
from rungwise.controller.cache import Cache
from rungwise.controller.recorder import Recorder
from rungwise.controller.tenants import CpuShare
from rungwise.pods.status import PodView

OPEN_SECONDS = 1
"""The longest that a pod which holds a GPU waits for its log to be opened."""
READ_SECONDS = 10
"""The longest that one which has ended waits for it to be read."""
_LOG_SECONDS, _REPORT_SECONDS, _OBJECT_SECONDS = 30, 5, 10
_TROUBLE_SHOWN_AFTER = 10
_AFTER_DELETION_SECONDS = 120
_NOT_ARCHIVED = ("managedFields", "resourceVersion")


class ArchiveRecorder(Recorder):
    keeps_reports = True

    def __init__(
        self, uploads: Uploads, cache: Cache, backend: Backend, cpu: CpuShare, wake_status: Callable[[], None]
    ) -> None:
        super().__init__(cache, backend, cpu, wake_status)
        self._uploads = uploads
        self._reports = self._parts("reports", "jsonl", _REPORT_SECONDS)
        self._copies: dict[str, tuple[LogCopy, asyncio.Task[bool]]] = {}
        self._copied: set[str] = set()
        self._sending: set[asyncio.Task[bool]] = set()
        self._changed_pages: set[int] = set()
        self._deleted_trials: dict[int, Trial] = {}
        self._written_tuning: Manifest | None = None
        self._writing: asyncio.Task[bool] | None = None
        self._hurry = asyncio.Event()
        self._is_loaded = self._has_gap = False

    def add_reports(self, lines: bytes) -> None:
        self._reports.add(lines)

    def tuning_changed(self) -> None:
        self._is_loaded = True
        if self._cache.state.stored.finished:
            self._reports.flush()
            self._hurry.set()
        self._write_objects_soon()

    def trial_changed(self, trial: Trial, is_deleted: bool) -> None:
        if not is_deleted:
            self._changed_pages.add(trial.index // TRIALS_PER_FILE)
            self._write_objects_soon()
        elif self._writing:  # Its last state may not be written yet.
            self._deleted_trials[trial.index] = trial
        attempt = trial.status.attempt
        if attempt and attempt.log_saved and attempt.pod in self._copies:  # A reused pod goes on with other trials.
            asyncio.get_running_loop().call_later(1, self._copies[attempt.pod][0].parts.flush)

    def pod_changed(self, pod: PodView) -> None:
        if pod.name in self._copies:
            self._copies[pod.name][0].note(pod)
        elif pod.started_at or pod.exit:
            self._copy(pod)

    async def before_deleting(self, pod: PodView) -> None:
        attempts = (self._cache.state.trials[index].status.attempt for index in self._cache.users_of(pod.name))
        if any(attempt and attempt.started_at for attempt in attempts):  # It may report before it is seen to run.
            self._copy(pod)
        if pod.name not in self._copies:
            return
        copy, task = self._copies[pod.name]
        if pod.over:
            await asyncio.wait([task], timeout=READ_SECONDS)
        elif not copy.is_open.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(copy.is_open.wait(), OPEN_SECONDS)

    def close(self, is_deleted: bool) -> None:
        """Unless it is deleted, the next leader writes the objects, and copies the logs again."""
        self._reports.flush()
        tasks = [task for _, task in self._copies.values()]
        if is_deleted:
            self._changed_pages.update(index // TRIALS_PER_FILE for index in self._cache.state.slots.active)
            self._hurry.set()
            self._write_objects_soon()
        elif self._writing:
            self._writing.cancel()
        self._is_loaded = False
        for task in tasks:
            task.get_loop().call_later(_AFTER_DELETION_SECONDS if is_deleted else 0, task.cancel)

    @property
    def trouble(self) -> str | None:
        if self._is_incomplete:
            return (
                "The archive has a gap: some logs, reports or Trials could not be read or written in time. The results "
                "are not affected. `logs` and `export --history` say what is missing."
            )
        since = self._uploads.failing_since
        if since and (self._sending or self._writing) and self._cache.clock() > since + _TROUBLE_SHOWN_AFTER:
            return "The archive cannot be written; the operator's log says why. Trials go on, and it keeps trying."
        return None

    def status(self) -> ArchiveStatus:
        is_done = self._cache.state.stored.finished and not (self._copies or self._sending or self._writing)
        bucket, gap = self._uploads.bucket, self._is_incomplete or None
        return ArchiveStatus(url=bucket.url, region=bucket.region, pending=not is_done or None, gap=gap)

    @property
    def _is_incomplete(self) -> bool:
        stored = self._cache.state.stored.archive
        return self._has_gap or bool(stored and stored.gap)

    # Logs and reports.

    def _key(self, path: str) -> str:
        return f"{layout.folder(self._cache.state.tuning)}/{path}"

    def _parts(self, folder: str, suffix: str, seconds: float) -> Parts:
        def send(part: Part, content: bytes) -> None:
            if task := self._uploads.send(self._cache.namespace, self._key(f"{folder}/{part.name(suffix)}"), content):
                self._sending.add(task)
                task.add_done_callback(self._sent)
            else:
                self._done(arrived=False)

        return Parts(send, self._cache.clock(), seconds, lambda: self._uploads.part_bytes)

    def _sent(self, task: asyncio.Task[bool]) -> None:
        self._sending.remove(task)
        self._done(task.cancelled() or task.result())

    def _done(self, arrived: bool) -> None:
        self._has_gap |= not arrived
        self._wake_status()

    def _copy(self, pod: PodView) -> None:
        cache = self._cache
        if pod.name in self._copied:
            return
        follow = partial(
            self._backend.follow_log, cache.namespace, pod.name, pod.exit.container if pod.exit else pod.container
        )
        copy = LogCopy(pod, follow, self._parts(f"logs/{pod.name}", "log", _LOG_SECONDS), self._cpu, cache.clock)

        def ended(task: asyncio.Task[bool]) -> None:
            self._uploads.open_logs -= 1
            del self._copies[pod.name]
            self._done(task.cancelled() or (task.result() and not copy.has_gap))

        self._uploads.open_logs += 1
        self._copied.add(pod.name)
        self._copies[pod.name] = copy, self._uploads.start(copy.run())
        self._copies[pod.name][1].add_done_callback(ended)

    # The objects. They are read from the cache when their turn comes, so waiting takes no memory.

    def _write_objects_soon(self) -> None:
        if self._is_loaded and not self._writing and self._has_objects_to_write():
            self._writing = self._uploads.start(self._write_objects())

    def _has_objects_to_write(self) -> bool:
        return bool(self._changed_pages) or self._tuning() != self._written_tuning

    async def _write_objects(self) -> bool:
        clock, failing_since, arrived = self._cache.clock, None, True
        while self._has_objects_to_write():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _OBJECT_SECONDS if self._written_tuning else 0)
            try:
                await self._write_changes()
                failing_since = None
            except BucketError:
                failing_since = failing_since or clock()
                has_ended = self._cache.state.stored.finished or not self._is_loaded
                if has_ended and clock() > failing_since + PATIENCE_SECONDS:
                    self._changed_pages, self._written_tuning, arrived = set(), self._tuning(), False
                else:
                    self._wake_status()
                    await asyncio.sleep(retry_delay(clock() - failing_since))
            if self._is_loaded and not self._cache.state.stored.finished:
                self._hurry.clear()
        self._writing = None
        self._deleted_trials.clear()
        self._done(arrived)
        return arrived

    async def _write_changes(self) -> None:
        tuning = self._tuning()  # First, so that the Trials in the archive are at least as new as it is.
        for page in sorted(self._changed_pages):
            await self._cpu.wait()
            self._changed_pages.remove(page)
            try:
                async with self._uploads.turn(self._cache.namespace) as bucket:
                    await self._write_page(bucket, page)
            except BucketError:
                self._changed_pages.add(page)
                raise
        async with self._uploads.turn(self._cache.namespace) as bucket:
            await bucket.put_async(self._key("tuning.json"), json.dumps(tuning).encode())
        self._written_tuning = tuning

    async def _write_page(self, bucket: Bucket, page: int) -> None:
        """A Trial that has been deleted stays in its file."""
        state, key = self._cache.state, self._key(layout.trials_file(page))
        indexes = range(page * TRIALS_PER_FILE, min(state.next_index, (page + 1) * TRIALS_PER_FILE))
        with self._cpu.metered():
            known = filter(None, (state.trials.get(index) or self._deleted_trials.get(index) for index in indexes))
            lines = {trial.index: json.dumps(trial.to_dict()).encode() for trial in known}
        try:
            earlier, is_hidden = await bucket.get_async(key) if len(lines) < len(indexes) else None, False
        except Denied:  # S3 says that of a missing key to whoever may not list the bucket.
            earlier, is_hidden = None, True
        for line in (earlier or b"").splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                lines.setdefault(json.loads(line)["spec"]["index"], line)
        await bucket.put_async(key, b"".join(lines[index] + b"\n" for index in sorted(lines)), only_if_new=is_hidden)

    def _tuning(self) -> Manifest:
        """Without what changes when this is written."""
        manifest = self._cache.manifest
        metadata = {key: value for key, value in manifest["metadata"].items() if key not in _NOT_ARCHIVED}
        status = {key: value for key, value in (manifest.get("status") or {}).items() if key != "archive"}
        return manifest | {"metadata": metadata, "status": status}
