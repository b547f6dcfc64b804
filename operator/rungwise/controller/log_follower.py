"""metrics.source: stdout. Follows an attempt's log, and hands what it prints to the report handler."""

import asyncio
import math

from rungwise.api.report import Report
from rungwise.api.trial import Trial
from rungwise.backend import ApiError
from rungwise.controller.cache import Cache
from rungwise.controller.log_reader import LogReader
from rungwise.controller.rate_limits import SHORTEST_PACE, Throttled
from rungwise.controller.report_handler import ReportHandler, Superseded
from rungwise.controller.writer import Writer
from rungwise.lifecycle.attempt import AttemptView
from rungwise.results.log_parser import log_parser
from rungwise.runtimes.base import Runtime, Waker

_PATIENCE_AFTER_EXIT = 180
# After an outage no verdict is given until the log has been read up to the present, when it falls quiet for a moment.
_BACKLOG_AFTER_SECONDS = 5
_CATCH_UP_SECONDS = 10


class LogFollower:
    """Its task ends when the whole log has been counted, can no longer matter, or is out of reach."""

    def __init__(
        self, cache: Cache, writer: Writer, runtime: Runtime, report_handler: ReportHandler, trial: Trial, waker: Waker
    ) -> None:
        self._cache, self._writer, self._runtime, self._report_handler = cache, writer, runtime, report_handler
        self._waker, self._index, self.attempt = waker, trial.index, trial.status.attempts
        self.trouble: str | None = None
        self.task = asyncio.create_task(self._follow())
        self.task.add_done_callback(lambda _: waker.wake_trial(trial.index))

    async def _follow(self) -> None:
        clock, give_up_at = self._cache.clock, math.inf
        while (view := self._view()) and clock() < give_up_at:
            if view.has_ended:
                give_up_at = min(give_up_at, clock() + _PATIENCE_AFTER_EXIT)
            try:
                await self._read_to_end(view)
                if view.has_ended:
                    return
            except Superseded:
                return
            except ApiError as error:
                self._set_trouble(f"The metrics in the log of {view.name} cannot be read: {error.message}")
                if view.has_ended and error.code in (400, 404):  # The log has gone with its container.
                    return
            await asyncio.sleep(2 if self.trouble else 0.25)

    async def _read_to_end(self, view: AttemptView) -> None:
        """Reading goes on while reports are stored, so that a slow write costs no line to the log's rotation."""
        async with self._writer.hold(self._index):
            if (trial := self._open_trial()) is None or trial.status.attempt is None:
                raise Superseded
        since, _, count = (trial.status.attempt.log_cursor or "").partition("/")
        reader = LogReader(log_parser(self._cache.state.spec), (since, int(count or 0)))
        if trial.status.unpassed_rung:  # An earlier stream ended with its verdict still open.
            reader.news.set()
        async with self._runtime.follow_log(trial, since or None) as batches:
            self._set_trouble(None)
            reading = asyncio.create_task(reader.read(batches))
            try:
                await self._store(reader, view)
                if reader.ended:
                    await reading
            finally:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)

    async def _store(self, reader: LogReader, view: AttemptView) -> None:
        clock = self._cache.clock
        has_backlog = clock() - (view.started_at or 0) > _BACKLOG_AFTER_SECONDS
        catch_up_until = clock() + _CATCH_UP_SECONDS if has_backlog else 0
        while self._open_trial():
            await reader.news.wait()
            behind = clock() < catch_up_until and await reader.keep_coming()
            if not behind:
                catch_up_until = 0
                reader.news.clear()
            ended, (reports, cursor) = reader.ended, reader.take()
            if reports or ((trial := self._open_trial()) and trial.status.unpassed_rung):
                await self._hand_over(reports, cursor, more=behind or ended)
            if ended:
                return
            if not behind and self._open_trial():
                await reader.wait_for_end(SHORTEST_PACE / 2)  # Lines that come meanwhile share the next write.

    async def _hand_over(self, reports: list[Report], cursor: str, more: bool) -> None:
        while True:
            more = more or bool((view := self._view()) and view.has_ended)
            try:
                await self._report_handler.take(self._index, self.attempt, reports, more, cursor)
                return
            except Throttled as throttled:
                await asyncio.sleep(throttled.retry_after)

    def _open_trial(self) -> Trial | None:
        """None once the attempt has an outcome."""
        trial = self._cache.state.trials.get(self._index)
        return trial if trial and trial.status.attempts == self.attempt and trial.status.open_attempt else None

    def _view(self) -> AttemptView | None:
        trial = self._open_trial()
        return self._runtime.view(trial) if trial else None

    def _set_trouble(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self._waker.wake_trial(self._index)
