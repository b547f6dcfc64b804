"""Writes the Tuning's status when it has something new to say, and no more often than readers need."""

import asyncio
from collections.abc import Callable

from rungwise.api.tuning import TuningStatus
from rungwise.control.backend import Kind
from rungwise.control.budget import WriteBudget
from rungwise.control.events import Events
from rungwise.control.records import Records, metadata_of

LOOK_SECONDS = 0.25
_ROUTINE_SECONDS = 2
_PROGRESS_SECONDS = 10
_AT_ONCE = frozenset({"phase", "reason", "observedGeneration", "specLocked", "searchHash", "acceptedSpec"})
_PROGRESS = frozenset({"stepsUsed", "gpuSeconds", "best"})


class Publisher:
    def __init__(
        self, records: Records, events: Events, budget: WriteBudget, summarize: Callable[[], TuningStatus]
    ) -> None:
        self._records, self._events, self._summarize = records, events, summarize
        self._budget = budget
        self._written_at = 0.0
        self._turn_at: float | None = None
        self._lock = asyncio.Lock()

    async def publish(self) -> float | None:
        async with self._lock:
            records = self._records
            if records.manifest["metadata"]["generation"] != records.study.tuning.metadata.generation:
                return None  # The old spec's results must not lock the new one. Its acceptance wakes us.
            stored, status = records.study.stored, self._summarize()
            old, new = stored.to_dict(), status.to_dict()
            changed = {key for key in old | new if old.get(key) != new.get(key)}
            if not changed - {"gpuSeconds"}:  # Time alone changes that one.
                return await self._expire(status)
            if not changed & _AT_ONCE and (wait := self._wait_for_turn(changed)) > 0:
                return wait
            await records.write_status(Kind.TUNING, metadata_of(records.manifest), status)
            self._written_at, self._turn_at = records.clock(), None
            self._events.of_tuning(stored, status)
            return LOOK_SECONDS if status.finished else None

    def _wait_for_turn(self, changed: set[str]) -> float:
        now = self._records.clock()
        if (wait := self._written_at + (_PROGRESS_SECONDS if changed <= _PROGRESS else _ROUTINE_SECONDS) - now) > 0:
            return wait
        self._turn_at = self._turn_at or now + self._budget.reserve_summary()
        return self._turn_at - now

    async def _expire(self, status: TuningStatus) -> float | None:
        records, ttl = self._records, self._records.study.spec.ttl_after_finished
        if ttl is None or status.finished_at is None:
            return None
        if (left := status.finished_at + ttl - records.clock()) > 0:
            return left
        await records.refresh(Kind.TUNING, records.name)  # An edit that the watch has yet to show may extend it.
        if records.manifest["metadata"]["generation"] == status.observed_generation:
            await records.backend.delete(Kind.TUNING, records.namespace, records.name, records.uid)
        return None
