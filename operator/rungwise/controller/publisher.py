"""Writes the Tuning's status when it has something new to say, and no more often than readers need."""

import asyncio
from collections.abc import Callable

from rungwise.api import ORIGIN_ANNOTATION
from rungwise.api.tuning import TuningStatus
from rungwise.backend import Kind
from rungwise.controller.cache import Cache, metadata_of
from rungwise.controller.events import Events
from rungwise.controller.rate_limits import WriteLimit
from rungwise.controller.writer import Writer
from rungwise.lifecycle.endings import expires_at
from rungwise.validation.adoption import origin_mark

LOOK_SECONDS = 0.25
_ROUTINE_SECONDS = 2
_PROGRESS_SECONDS = 10
_AT_ONCE = {"phase", "reason", "observedGeneration", "specLocked", "searchHash", "acceptedSpec", "tally", "downtime"}
_AT_ONCE |= {"revisions", "firstIndex"}
_PROGRESS = frozenset({"stepsUsed", "gpuSeconds", "gpuSecondsSaved", "trainingShare", "budget", "best"})


class Publisher:
    def __init__(
        self,
        cache: Cache,
        writer: Writer,
        events: Events,
        write_limit: WriteLimit,
        summarize: Callable[[], TuningStatus],
    ) -> None:
        self._cache, self._events, self._summarize = cache, events, summarize
        self._writer, self._write_limit = writer, write_limit
        self._written_at = 0.0
        self._turn_at: float | None = None
        self._lock = asyncio.Lock()

    async def publish(self) -> float | None:
        async with self._lock:
            cache = self._cache
            await self._mark()
            if cache.generation != cache.state.tuning.metadata.generation:
                return None  # The old spec's results must not lock the new one. Its acceptance wakes us.
            stored, status = cache.state.stored, self._summarize()
            old, new = stored.to_dict(), status.to_dict()
            changed = {key for key in old | new if old.get(key) != new.get(key)}
            if not changed - {"gpuSeconds"}:  # Time alone changes that one.
                return await self._expire(status)
            if not changed & _AT_ONCE and (wait := self._wait_for_turn(changed)) > 0:
                return wait
            await self._writer.write_status(Kind.TUNING, metadata_of(cache.manifest), status)
            self._written_at, self._turn_at = cache.clock(), None
            self._events.of_tuning(stored, status)
            return LOOK_SECONDS if status.finished or "specLocked" in changed else None

    async def _mark(self) -> None:
        """Once there are results, it leaves a mark by which a copy without them is known."""
        cache, stored = self._cache, self._cache.state.stored
        metadata, mark = metadata_of(cache.manifest), origin_mark(cache.name, stored.meaning_hash, cache.uid)
        if stored.spec_locked and cache.site.is_cluster and (metadata.annotations or {}).get(ORIGIN_ANNOTATION) != mark:
            await self._writer.annotate(metadata, {ORIGIN_ANNOTATION: mark})

    def _wait_for_turn(self, changed: set[str]) -> float:
        now = self._cache.clock()
        if (wait := self._written_at + (_PROGRESS_SECONDS if changed <= _PROGRESS else _ROUTINE_SECONDS) - now) > 0:
            return wait
        self._turn_at = self._turn_at or now + self._write_limit.reserve_summary()
        return self._turn_at - now

    async def _expire(self, status: TuningStatus) -> float | None:
        cache = self._cache
        if (due := expires_at(cache.state.spec, cache.state.tuning.metadata, status)) is None:
            return None
        if (left := due - cache.clock()) > 0:
            return left
        await self._writer.refresh(Kind.TUNING, cache.name)  # An edit that the watch has yet to show may extend it.
        if cache.generation == status.observed_generation:
            await self._writer.backend.delete(Kind.TUNING, cache.namespace, cache.name, cache.uid)
        return None
