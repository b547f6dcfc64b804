"""metrics.source: stdout. Follows an attempt's log, and hands what it prints to the report handler."""

import asyncio
import math

from rungwise.api.report import MAX_BATCH
from rungwise.api.trial import Trial
from rungwise.backend import ApiError
from rungwise.controller.cache import Cache
from rungwise.controller.log_reader import LogReader, Pending
from rungwise.controller.rate_limits import SHORTEST_PACE, Throttled
from rungwise.controller.report_handler import ReportHandler, Superseded
from rungwise.controller.tenants import CpuShare
from rungwise.controller.writer import Writer
from rungwise.lifecycle.attempt import AttemptView
from rungwise.runtimes.access import Waker
from rungwise.runtimes.base import Runtime

_PATIENCE_AFTER_EXIT = 180
# After an outage no verdict is given until the log has been read up to the present, when it falls quiet for a moment.
_BACKLOG_AFTER_SECONDS = 5
_CATCH_UP_SECONDS = 10
_QUIET_SECONDS = 0.2
_LINGER_SECONDS = 0.05
_EXIT_SECONDS = 3


class LogFollower:
    """Its task ends when the whole log has been counted, can no longer matter, or is out of reach."""

    def __init__(
        self,
        cache: Cache,
        writer: Writer,
        runtime: Runtime,
        report_handler: ReportHandler,
        cpu: CpuShare,
        trial: Trial,
        waker: Waker,
    ) -> None:
        self._cpu = cpu
        self._cache, self._writer, self._runtime, self._report_handler = cache, writer, runtime, report_handler
        self._waker, self._index, self.attempt = waker, trial.index, trial.status.attempts
        self.trouble: str | None = None
        self._reader: LogReader | None = None
        self.task = asyncio.create_task(self._follow())
        self.task.add_done_callback(lambda _: waker.wake_trial(trial.index))

    async def _follow(self) -> None:
        clock, give_up_at = self._cache.clock, math.inf
        while (view := self._view()) and clock() < give_up_at:
            if view.has_ended:
                give_up_at = min(give_up_at, clock() + _PATIENCE_AFTER_EXIT)
            try:
                reader = await self._read_to_end(view)
                if view.has_ended:
                    reader.finish()
                    await self._hand_over(reader.take(), more=True)
                    return
            except Superseded:
                return
            except ApiError as error:
                self._reader = None  # Only what is stored says whether a write arrived.
                self._set_trouble(f"The metrics in the log of {view.name} cannot be read: {error.message}")
                if view.has_ended and error.code in (400, 404):  # The log has gone with its container.
                    return
            await asyncio.sleep(2 if self.trouble else 0.25)

    async def _read_to_end(self, view: AttemptView) -> LogReader:
        """Reading goes on while reports are stored, so that a slow write costs no line to the log's rotation."""
        cache = self._cache
        async with self._writer.hold(self._index):
            if (trial := self._open_trial()) is None or trial.status.attempt is None:
                raise Superseded
        has_backlog = self._reader is None and cache.clock() - (view.started_at or 0) > _BACKLOG_AFTER_SECONDS
        rungs = cache.state.rungs_of(trial)
        reader = self._reader = self._reader or LogReader(
            cache.state.spec, trial.status.attempt, bool(rungs), self._cpu, cache.clock
        )
        if trial.status.unpassed_rung:  # An earlier stream ended with its verdict still open.
            reader.news.set()
        async with self._runtime.follow_log(trial, reader.since) as batches:
            self._set_trouble(None)
            reading = reader.start(batches)
            try:
                await self._store(reader, cache.clock() + _CATCH_UP_SECONDS if has_backlog else 0)
                if reader.ended:
                    await reading
            finally:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)
        return reader

    async def _store(self, reader: LogReader, catch_up_until: float) -> None:
        while self._open_trial():
            await reader.news.wait()
            behind = self._cache.clock() < catch_up_until and await _keeps_coming(reader)
            if not behind:
                catch_up_until = 0
                await self._wait_for_the_rest(reader)
                reader.news.clear()
            ended = reader.ended
            await self._hand_over(reader.take(), more=behind or ended)
            if ended:
                return
            if not behind and self._open_trial():
                await reader.wait_for_end(SHORTEST_PACE / 2)  # Lines that come meanwhile share the next write.

    async def _wait_for_the_rest(self, reader: LogReader) -> None:
        """Buffered output comes all at once as the script exits. To prune that trial would save nothing."""
        trial, objectives = self._open_trial(), reader.pending.objectives
        if trial is None or not objectives or not (rungs := self._cache.state.rungs_of(trial)):
            return
        await reader.wait_for_end(_LINGER_SECONDS)
        starts_at_the_end = trial.status.last is None and (next(iter(objectives))[0] or 0) >= rungs[-1] > rungs[0]
        if reader.pending.is_burst or starts_at_the_end:
            await reader.wait_for_end(_EXIT_SECONDS)

    async def _hand_over(self, pending: Pending, more: bool) -> None:
        # An empty request would count as a heartbeat.
        while pending.reports or ((trial := self._open_trial()) and trial.status.unpassed_rung):
            more = more or bool((view := self._view()) and view.has_ended)
            place = {"log_cursor": pending.cursor, "log_context": pending.context}
            try:
                await self._report_handler.take(self._index, self.attempt, pending.reports, self._cpu, more, place)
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


async def _keeps_coming(reader: LogReader) -> bool:
    batches = reader.batches
    await reader.wait_for_end(_QUIET_SECONDS)
    return reader.batches != batches or len(reader.pending.reports) >= MAX_BATCH
