"""Reads an attempt's log as fast as it comes, and gathers its reports until they are stored."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from rungwise.api.base import format_duration
from rungwise.api.report import MAX_BATCH, Report
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Attempt
from rungwise.api.warnings import WarningCode
from rungwise.controller.rate_limits import Bucket
from rungwise.controller.tenants import CpuShare
from rungwise.logs.gaps import GapFinder, seconds_of
from rungwise.logs.parser import LogParser

_SLICE_SECONDS = 0.005
_LINES_AT_ONCE = 64
# Past this rate only the lines with the objective or a step are parsed.
_PARSED_PER_SECOND, _PARSED_IN_A_BURST = 500, 5000
_BURST_SECONDS = 0.05
_SILENCE_BEFORE_BURST = 3


@dataclass
class Pending:
    """Reports that have been read but not stored, and the place in the log that they reach to."""

    reports: list[Report] = field(default_factory=list)
    objectives: dict[tuple[float | None, float], float] = field(default_factory=dict)
    """When each step and value was printed."""
    cursor: str = ""
    context: str = ""

    @property
    def is_burst(self) -> bool:
        """Whether several steps were printed in an instant, as they are when output is buffered."""
        times = self.objectives.values()
        steps = {value if step is None else step for step, value in self.objectives}
        return len(steps) > 1 and max(times) - min(times) < _BURST_SECONDS


class LogReader:
    """Its cursor is a line's time, and how many lines have had that very time."""

    def __init__(
        self, spec: TuningSpec, attempt: Attempt, has_rungs: bool, cpu: CpuShare, clock: Callable[[], float]
    ) -> None:
        self._parser, self._objective = LogParser(spec, attempt.log_context), spec.objective.metric
        self._has_rungs, self._cpu, self._clock = has_rungs, cpu, clock
        since, _, count = (attempt.log_cursor or "").partition("/")
        self._cursor = since, int(count or 0)
        self._resumes_stored_cursor = bool(since)
        self._allowance = Bucket(_PARSED_PER_SECOND, _PARSED_IN_A_BURST, clock)
        self._last_objective_at = seconds_of(since) or attempt.started_at or clock()
        self._gaps = GapFinder(self._last_objective_at, clock())
        self._taken, self._end = asyncio.Event(), asyncio.Event()
        self.pending = Pending()
        self.news = asyncio.Event()
        self.batches = 0

    @property
    def since(self) -> str | None:
        return self._cursor[0] or None

    @property
    def ended(self) -> bool:
        """Whether the present stream has."""
        return self._end.is_set()

    def start(self, batches: AsyncIterator[list[tuple[str, str]]]) -> asyncio.Task[None]:
        self._end.clear()
        return asyncio.create_task(self._read(batches))

    async def wait_for_end(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._end.wait(), seconds)

    def finish(self) -> None:
        """The container has ended, and all of its log has been read."""
        self.pending.reports += self._parser.finish()
        self._warn_of(self._gaps.finish())

    def take(self) -> Pending:
        taken, self.pending = self.pending, Pending()
        if times := taken.objectives.values():
            silence, self._last_objective_at = min(times) - self._last_objective_at, max(times)
            if self._has_rungs and taken.is_burst and silence >= _SILENCE_BEFORE_BURST:
                message = (
                    f"{len(times)} values of {self._objective} arrived at once, after "
                    f"{format_duration(round(silence))} with none. They count, but too late to stop a loser early. "
                    "The script probably buffers its output: flush after each line, or run it under `stdbuf -oL`."
                )
                taken.reports.append(Report(warnings={WarningCode.ALL_AT_ONCE: message}))
        taken.cursor, taken.context = f"{self._cursor[0]}/{self._cursor[1]}", self._parser.context
        self._taken.set()
        return taken

    async def _read(self, batches: AsyncIterator[list[tuple[str, str]]]) -> None:
        start, seen = self._cursor, 0
        try:
            async for batch in batches:
                self.batches += 1
                if batch:
                    self._look_for_gap(batch)
                if seen >= 0:  # The stream may start before the cursor.
                    for place, (moment, _) in enumerate(batch):
                        seen += moment == start[0]
                        if (moment, seen) > start:
                            batch, seen = batch[place:], -1
                            break
                if seen < 0:
                    await self._parse(batch)
                if self.pending.reports:
                    self.news.set()
                await self._cpu.wait()
                if len(self.pending.reports) >= MAX_BATCH:
                    self._taken.clear()
                    await self._taken.wait()
        finally:
            self._end.set()
            self.news.set()

    async def _parse(self, batch: list[tuple[str, str]]) -> None:
        slice_began, arrived_at = time.monotonic(), self._clock()
        place = 0
        while place < len(batch):
            is_in_allowance = self._allowance.wait_for(1) == 0
            group = batch[place : place + (1 if is_in_allowance else _LINES_AT_ONCE)]
            place += len(group)
            if is_in_allowance:
                self._allowance.take(1)
                reports = self._parser.parse(group[0][1])
            else:
                reports = self._parser.skim([line for _, line in group])
            moment = group[-1][0]
            same = sum(each == moment for each, _ in group)
            self._cursor = max(self._cursor, (moment, same + self._cursor[1] * (moment == self._cursor[0])))
            self.pending.reports += reports
            for report in reports:
                if (value := report.metrics.get(self._objective)) is not None:
                    self.pending.objectives[report.step, value] = seconds_of(moment) or arrived_at
            if time.monotonic() - slice_began > _SLICE_SECONDS:
                self._cpu.charge(time.monotonic() - slice_began)
                await asyncio.sleep(_SLICE_SECONDS)  # A chatty log must not hold up other trials' verdicts.
                await self._cpu.wait()
                slice_began = time.monotonic()
        self._cpu.charge(time.monotonic() - slice_began)

    def _look_for_gap(self, batch: list[tuple[str, str]]) -> None:
        first, last = seconds_of(batch[0][0]), seconds_of(batch[-1][0])
        if first is None or last is None:
            return
        gap = self._gaps.add(last, sum(len(line) for _, line in batch), self._clock())
        if self._resumes_stored_cursor and batch[0][0] > self._cursor[0]:  # The line that we had reached has gone.
            gap = first - (seconds_of(self._cursor[0]) or first)
        self._resumes_stored_cursor = False
        self._warn_of(gap)

    def _warn_of(self, gap: float | None) -> None:
        if gap:
            message = (
                f"Up to {format_duration(round(gap))} of the log was rotated away before it was read, so values of "
                f"{self._objective} may be missing, and steps that are counted may be too low. Print less, or report "
                "over HTTP."
            )
            self.pending.reports.append(Report(warnings={WarningCode.LOG_GAP: message}))
