"""Follows one Tuning for the pages that show it, and tells each page what has changed since it last asked."""

import asyncio
import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from rungwise.api.trial import Trial
from rungwise.sdk import Results, Store
from rungwise.ui import content
from rungwise.ui.content import Json

_IDLE_SECONDS = 60
_CLOCK_SECONDS = 5
"""How often times move on while nothing else does."""

T = TypeVar("T")


class Feed:
    """It ends at its first error, or when nobody has asked for a while. Whoever asks next makes a new one."""

    def __init__(self, store: Store, name: str) -> None:
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._lock = threading.Lock()
        self._asked_at, self._shown_at = time.monotonic(), 0.0
        self._series, self._version = secrets.token_hex(4), 0
        self._results: Results | None = None
        self._overview: Json = {}
        self._rows: dict[int, tuple[Trial, Json]] = {}
        self._error: Exception | None = None
        self.has_ended = False
        threading.Thread(target=self._follow, args=(store, name), daemon=True, name=f"feed {name}").start()

    async def changes(self, cursor: str, patience: float) -> Json:
        """Waits for something newer than `cursor`, which is from an earlier answer, or empty for everything."""
        seen = self._seen(cursor)
        self._asked_at = time.monotonic()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._newer_than(seen), patience if seen else None)
        return await self.read(lambda _: self._changes_since(self._seen(cursor)))

    async def read(self, view: Callable[[Results], T]) -> T:
        """The results must not be kept: their state changes in place."""
        self._asked_at = time.monotonic()
        await self._newer_than(0)
        return await asyncio.to_thread(self._read, view)

    def close(self) -> None:
        self.has_ended = True
        self._wake()

    def _seen(self, cursor: str) -> int:
        series, _, version = cursor.partition(".")
        return int(version) if series == self._series and version.isdecimal() else 0

    async def _newer_than(self, version: int) -> None:
        while self._version <= version and not self.has_ended:
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _read(self, view: Callable[[Results], T]) -> T:
        with self._lock:
            if self._error or self._results is None:
                raise self._error or ConnectionAbortedError("The server is stopping.")
            return view(self._results)

    def _changes_since(self, seen: int) -> Json:
        rows = [row for _, row in self._rows.values() if row["version"] > seen]
        return {"cursor": f"{self._series}.{self._version}", "whole": not seen, "tuning": self._overview, "rows": rows}

    def _follow(self, store: Store, name: str) -> None:
        try:
            for results in store.watch(name):
                if self.has_ended or time.monotonic() - self._asked_at > _IDLE_SECONDS:
                    break
                with self._lock:
                    is_news = self._take_in(results)
                if is_news:
                    self._loop.call_soon_threadsafe(self._wake)
        except Exception as error:
            self._error = error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.close)

    def _take_in(self, results: Results) -> bool:
        before, rows, now = self._results, self._rows, time.time()
        if before and _identity(before) != _identity(results):
            before, self._series = None, secrets.token_hex(4)
            rows.clear()
        changed = [each for each in results.trials if _differs(rows.get(each.index), each)]
        lost_some = len(rows) + sum(each.index not in rows for each in changed) > len(results.trials)
        is_on_time = results.finished or results.unattended_since is not None or now - self._shown_at < _CLOCK_SECONDS
        if before and not changed and not lost_some and before.manifest == results.manifest and is_on_time:
            return False
        if before and not lost_some and _basis(before) == _basis(results):
            # Indexing thousands of trials anew would take longer than all the rest.
            results.state = state = before.state
            state.note_stored(results.tuning.status)
            for trial in changed:
                state.put(trial)
        for index in rows.keys() - results.state.trials.keys() if lost_some else ():
            del rows[index]
        for trial in changed:
            rows[trial.index] = trial, content.row(results, trial) | {"version": self._version + 1}
        self._results, self._overview, self._shown_at = results, content.overview(results, now), now
        self._version += 1
        return True


def _differs(known: tuple[Trial, Json] | None, trial: Trial) -> bool:
    return known is None or (known[0] is not trial and known[0] != trial)


def _identity(results: Results) -> tuple[object, ...]:
    """Every row is made anew when the Tuning is replaced, or its process comes or goes."""
    return results.tuning.metadata.uid, results.unattended_since is None


def _basis(results: Results) -> tuple[object, ...]:
    """What a TuningState reads only when it is made."""
    metadata, status = results.tuning.metadata, results.tuning.status
    stored = status.observed_generation, status.first_index, status.reason, status.finished_at, status.scheduler
    return metadata.uid, metadata.generation, *stored, status.downtime
