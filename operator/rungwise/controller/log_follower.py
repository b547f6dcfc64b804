"""metrics.source: stdout. Follows an attempt's log and hands what it prints to the report_handler."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable

from rungwise.api.report import MAX_BATCH, Report
from rungwise.api.trial import Trial
from rungwise.backend import ApiError
from rungwise.controller.cache import Cache
from rungwise.controller.rate_limits import SHORTEST_PACE, Throttled
from rungwise.controller.report_handler import ReportHandler, Superseded
from rungwise.pods.status import PodView
from rungwise.results.log_parser import LogParser
from rungwise.validation.checks import log_parser

_PATIENCE_AFTER_EXIT = 180
_SLICE_SECONDS = 0.005
# After an outage no verdict is given until the log has been read up to the present, when it falls quiet for a moment.
_BACKLOG_AFTER_SECONDS = 5
_CATCH_UP_SECONDS = 10
_QUIET_SECONDS = 0.2


class LogFollower:
    """Its task ends when the whole log has been counted, can no longer matter, or is out of reach."""

    def __init__(
        self, cache: Cache, report_handler: ReportHandler, trial: Trial, pod: PodView, changed: Callable[[], None]
    ) -> None:
        self.pod_uid = pod.uid
        self.trouble: str | None = None
        self._changed = changed
        self.task = asyncio.create_task(self._follow(cache, _Follower(cache, report_handler, trial, pod), pod.name))
        self.task.add_done_callback(lambda _: changed())

    async def _follow(self, cache: Cache, follower: "_Follower", name: str) -> None:
        give_up_at = math.inf
        while (pod := cache.pods.get(name)) and follower.attempt_is_open() and cache.clock() < give_up_at:
            if has_exited := pod.exit is not None or pod.over:
                give_up_at = min(give_up_at, cache.clock() + _PATIENCE_AFTER_EXIT)
            try:
                await follower.read_to_end(opened=lambda: self._set_trouble(None))
                if has_exited:
                    return
            except Superseded:
                return
            except ApiError as error:
                self._set_trouble(f"The metrics in the log of {name} cannot be read: {error.message}")
                if has_exited and error.code in (400, 404):  # The log has gone with its container.
                    return
            await asyncio.sleep(2 if self.trouble else 0.25)

    def _set_trouble(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self._changed()


class _Follower:
    """Its cursor is a line's time, and how many lines with metrics have had that very time."""

    def __init__(self, cache: Cache, report_handler: ReportHandler, trial: Trial, pod: PodView) -> None:
        assert trial.status.attempt is not None
        self._cache, self._report_handler, self._pod = cache, report_handler, pod
        self._index, self._attempt = trial.index, trial.status.attempts
        self._parser = log_parser(cache.state.spec)

    def attempt_is_open(self) -> bool:
        trial = self._cache.state.trials.get(self._index)
        return trial is not None and trial.status.attempts == self._attempt and trial.status.open_attempt is not None

    async def read_to_end(self, opened: Callable[[], None]) -> None:
        """Reading goes on while reports are stored, so that a slow write costs no line to the log's rotation."""
        cache, pod = self._cache, self._pod
        async with cache.hold(self._index) as trial:
            stored = trial.status.attempt.log_cursor if trial and trial.status.attempt else None
        since, _, count = (stored or "").partition("/")
        lines = _Lines(self._parser, (since, int(count or 0)))
        if trial and trial.status.unpassed_rung:  # An earlier stream ended with its verdict still open.
            lines.news.set()
        async with cache.backend.follow_log(cache.namespace, pod.name, pod.container, since or None) as batches:
            opened()
            reading = asyncio.create_task(lines.read(batches))
            try:
                await self._store(lines)
                if lines.ended:
                    await reading
            finally:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)

    async def _store(self, lines: "_Lines") -> None:
        clock = self._cache.clock
        has_backlog = clock() - (self._pod.started_at or 0) > _BACKLOG_AFTER_SECONDS
        catch_up_until = clock() + _CATCH_UP_SECONDS if has_backlog else 0
        while self.attempt_is_open():
            await lines.news.wait()
            behind = clock() < catch_up_until and await lines.keep_coming()
            if not behind:
                catch_up_until = 0
                lines.news.clear()
            ended, (reports, cursor) = lines.ended, lines.take()
            if reports or self._verdict_is_open():
                await self._hand_over(reports, cursor, more=behind or ended)
            if ended:
                return
            if not behind and self.attempt_is_open():
                await lines.wait_for_end(SHORTEST_PACE / 2)  # Lines that come meanwhile share the next write.

    def _verdict_is_open(self) -> bool:
        return self.attempt_is_open() and self._cache.state.trials[self._index].status.unpassed_rung is not None

    async def _hand_over(self, reports: list[Report], cursor: str, more: bool) -> None:
        pod = self._cache.pods.get(self._pod.name)
        while True:
            try:
                await self._report_handler.take(
                    self._index, self._attempt, reports, more or bool(pod and pod.exit), cursor
                )
                return
            except Throttled as throttled:
                await asyncio.sleep(throttled.retry_after)


class _Lines:
    """The reports that have been read from one stream and not yet stored."""

    def __init__(self, parser: LogParser, start: tuple[str, int]) -> None:
        self.news = asyncio.Event()
        self._parser, self._start, self._cursor = parser, start, start
        self._reports: list[Report] = []
        self._batches = 0
        self._taken, self._end = asyncio.Event(), asyncio.Event()

    @property
    def ended(self) -> bool:
        return self._end.is_set()

    async def read(self, batches: AsyncIterator[list[tuple[str, str]]]) -> None:
        seen: Counter[str] = Counter()
        try:
            async for batch in batches:
                slice_began = time.monotonic()
                self._batches += 1
                for moment, line in batch:
                    if found := self._parser.parse(line):
                        seen = seen if moment in seen else Counter()
                        seen[moment] += 1
                        if (moment, seen[moment]) > self._start:
                            self._reports += found
                            self._cursor = max(self._cursor, (moment, seen[moment]))
                    if time.monotonic() - slice_began > _SLICE_SECONDS:
                        await asyncio.sleep(_SLICE_SECONDS)  # A chatty log must not hold up other trials' verdicts.
                        slice_began = time.monotonic()
                if self._reports:
                    self.news.set()
                if len(self._reports) >= MAX_BATCH:
                    self._taken.clear()
                    await self._taken.wait()
        finally:
            self._end.set()
            self.news.set()

    async def keep_coming(self) -> bool:
        batches = self._batches
        await self.wait_for_end(_QUIET_SECONDS)
        return self._batches != batches or len(self._reports) >= MAX_BATCH

    async def wait_for_end(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._end.wait(), seconds)

    def take(self) -> tuple[list[Report], str]:
        reports, self._reports = self._reports, []
        self._taken.set()
        return reports, f"{self._cursor[0]}/{self._cursor[1]}"
