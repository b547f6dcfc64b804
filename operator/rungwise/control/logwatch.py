"""metrics.source: stdout. Follows an attempt's log and hands what it prints to the intake."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable

from rungwise.api.report import Report
from rungwise.api.trial import Trial
from rungwise.control.backend import ApiError
from rungwise.control.budget import SHORTEST_PACE, Throttled
from rungwise.control.intake import Intake, Superseded
from rungwise.control.records import Records
from rungwise.engine.checks import log_parser
from rungwise.engine.podview import PodView

_PATIENCE_AFTER_EXIT = 180
_SLICE_SECONDS = 0.005


class LogWatch:
    """Its task ends when the whole log has been counted, can no longer matter, or is out of reach."""

    def __init__(
        self, records: Records, intake: Intake, trial: Trial, pod: PodView, changed: Callable[[], None]
    ) -> None:
        self.pod_uid = pod.uid
        self.trouble: str | None = None
        self._changed = changed
        self.task = asyncio.create_task(self._follow(records, _Follower(records, intake, trial, pod), pod.name))
        self.task.add_done_callback(lambda _: changed())

    async def _follow(self, records: Records, follower: "_Follower", name: str) -> None:
        give_up_at = math.inf
        while (pod := records.pods.get(name)) and follower.attempt_is_open() and records.clock() < give_up_at:
            if has_exited := pod.exit is not None or pod.over:
                give_up_at = min(give_up_at, records.clock() + _PATIENCE_AFTER_EXIT)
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

    def __init__(self, records: Records, intake: Intake, trial: Trial, pod: PodView) -> None:
        assert trial.status.attempt is not None
        self._records, self._intake, self._pod = records, intake, pod
        self._index, self._attempt = trial.index, trial.status.attempts
        self._parser = log_parser(records.study.spec)

    def attempt_is_open(self) -> bool:
        trial = self._records.study.trials.get(self._index)
        return trial is not None and trial.status.attempts == self._attempt and trial.status.open_attempt is not None

    async def read_to_end(self, opened: Callable[[], None]) -> None:
        records, pod = self._records, self._pod
        async with records.hold(self._index) as trial:
            stored = trial.status.attempt.log_cursor if trial and trial.status.attempt else None
        since, _, count = (stored or "").partition("/")
        start = cursor = since, int(count or 0)
        seen: Counter[str] = Counter()
        async with records.backend.follow_log(records.namespace, pod.name, pod.container, since or None) as batches:
            opened()
            async for batch in batches:
                reports, slice_began = [], time.monotonic()
                for moment, line in batch:
                    if found := self._parser.parse(line):
                        seen = seen if moment in seen else Counter()
                        seen[moment] += 1
                        if (moment, seen[moment]) > start:
                            reports += found
                            cursor = max(cursor, (moment, seen[moment]))
                    if time.monotonic() - slice_began > _SLICE_SECONDS:
                        await asyncio.sleep(_SLICE_SECONDS)  # A chatty log must not hold up other trials' verdicts.
                        slice_began = time.monotonic()
                if reports:
                    await self._hand_over(reports, f"{cursor[0]}/{cursor[1]}")
                if not self.attempt_is_open():
                    return

    async def _hand_over(self, reports: list[Report], cursor: str) -> None:
        while True:
            try:
                await self._intake.take(self._index, self._attempt, reports, cursor)
                break
            except Throttled as throttled:
                await asyncio.sleep(throttled.retry_after)
        if (pod := self._records.pods.get(self._pod.name)) and not pod.exit and self.attempt_is_open():
            await asyncio.sleep(SHORTEST_PACE / 2)  # Lines that come meanwhile share the next write.
