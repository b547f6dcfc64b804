"""Reads one stream of a log, and gathers its reports until they are stored."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator

from rungwise.api.report import MAX_BATCH, Report
from rungwise.results.log_parser import LogParser

_SLICE_SECONDS = 0.005
_QUIET_SECONDS = 0.2


class LogReader:
    """Its cursor is a line's time, and how many lines with metrics have had that very time."""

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
