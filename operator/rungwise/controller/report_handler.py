"""Stores reports, and answers only when they are stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from rungwise.api.report import Report, Verdict
from rungwise.api.trial import TrialStatus
from rungwise.controller.cache import Cache
from rungwise.controller.rate_limits import LONGEST_WAIT, Throttled, WriteLimit
from rungwise.controller.recorder import Recorder
from rungwise.controller.tenants import CpuShare
from rungwise.controller.writer import Stale, Writer
from rungwise.lifecycle import transitions
from rungwise.lifecycle.checkpoint_cleanup import needed_checkpoints
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.reports import journal
from rungwise.runtimes.access import Waker

_BYTES_BESIDES_RESULTS = 2500


class Superseded(Exception):
    """The Trial is gone, or a later attempt has begun."""


def write_size(status: TrialStatus) -> int:
    """Near enough for the write limit, without serialising the Trial twice."""
    parts = len(status.curve or "") + len(status.log_tail or "") + 40 * len(status.metrics) + 120 * len(status.rungs)
    return _BYTES_BESIDES_RESULTS + parts + sum(map(len, (status.history or {}).values()))


class ReportHandler:
    def __init__(self, cache: Cache, writer: Writer, write_limit: WriteLimit, waker: Waker, recorder: Recorder) -> None:
        self._cache, self._writer, self._write_limit, self._waker = cache, writer, write_limit, waker
        self._recorder = recorder
        self.heard_at: dict[int, float] = {}
        self.reports_taken = 0
        self._waiting: set[int] = set()

    async def take(
        self,
        index: int,
        attempt: int,
        reports: Sequence[Report],
        cpu: CpuShare,
        more: bool = False,
        log_place: dict[str, str] | None = None,
    ) -> Verdict:
        """Raises Superseded, Throttled, or an ApiError if the reports may not have been stored.

        `more`: the trial has trained further, and those reports follow. `log_place`: fields of the attempt.
        """
        cache, paid = self._cache, False
        if index in cache.state.slots.active:
            self.heard_at[index] = cache.clock()
        while True:
            async with self._writer.hold(index) as trial:
                if trial is None or trial.status.attempts != attempt:
                    raise Superseded
                node = pod.node if (pod := cache.pod_of(trial)) else None
                with cpu.metered():
                    applied = apply_reports(cache.state, trial, reports, cache.clock(), node, may_stop=not more)
                status = applied.status
                if status is trial.status:
                    break
                if not paid and not applied.decisive and index in self._waiting:
                    raise Throttled(LONGEST_WAIT / 2)  # One place in the queue each, so that no trial can fill it.
                wait = 0 if paid else self._write_limit.reserve(write_size(status), applied.decisive)
                paid = True
                if log_place:  # In the same write as the reports, so that a restart counts no line twice.
                    status = transitions.with_attempt(status, **log_place)
                if not wait:
                    if self._recorder.keeps_reports:  # Before the write, whose answer may be lost.
                        with cpu.metered():
                            self._recorder.add_reports(journal.lines(trial, reports, applied.steps, cache.clock()))
                        status.reports = (status.reports or 0) + len(reports)
                    try:
                        await self._writer.store(trial, status, urgent=applied.decisive)
                    except Stale:
                        continue
                    if not status.open_attempt:  # It is pruned or paused, and that is stored, so its GPU may go.
                        self._waker.wake_trial(index)  # TrialReconciler saves the log, then stops the attempt.
                        self._waker.wake_plan()  # Meanwhile the Planner starts a successor.
                    break
            self._waiting.add(index)
            try:
                await asyncio.sleep(wait)  # Without the lock: a verdict for this trial must not wait with us.
            finally:
                self._waiting.discard(index)
        self.reports_taken += len(reports)
        if cache.state.spec.checkpoints and any(each.checkpoint for each in reports):
            return replace(applied.verdict, needed=needed_checkpoints(cache.state, trial, status))
        return applied.verdict
