"""Copies one pod's log as it is written, so that the pod never has to wait for the bucket."""

import asyncio
import contextlib
from collections.abc import Callable

from rungwise.archive.layout import Lines, Overlap
from rungwise.archive.parts import Parts
from rungwise.backend import ApiError, LogStream
from rungwise.controller.tenants import CpuShare
from rungwise.logs.gaps import GapFinder, seconds_of
from rungwise.pods.status import PodView

_PATIENCE_AFTER_EXIT = 180


class LogCopy:
    def __init__(
        self,
        pod: PodView,
        follow: Callable[[str | None], LogStream],
        parts: Parts,
        cpu: CpuShare,
        clock: Callable[[], float],
    ) -> None:
        self._pod, self._follow, self.parts, self._cpu, self._clock = pod, follow, parts, cpu, clock
        self._overlap, self._gaps = Overlap(), GapFinder(pod.started_at or clock(), clock())
        self._pod_changed = asyncio.Event()
        self.is_open = asyncio.Event()
        """An open log can be read to its end, even if the pod is deleted."""
        self.has_gap = False

    def note(self, pod: PodView) -> None:
        self._pod = pod
        self._pod_changed.set()

    async def run(self) -> bool:
        """Returns whether the end was reached."""
        is_whole = False
        try:
            is_whole = await self._copy()
        finally:
            if is_whole and self._gaps.finish():
                self._mark_gap()
            self.parts.flush(is_last=is_whole)
            self.is_open.set()
        return is_whole

    async def _copy(self) -> bool:
        ended_cleanly, give_up_at = False, None
        while give_up_at is None or self._clock() < give_up_at:
            self._pod_changed.clear()
            pod, pause = self._pod, 2.0
            if has_exited := bool(pod.exit or pod.over):
                give_up_at = give_up_at or self._clock() + _PATIENCE_AFTER_EXIT
            try:
                async with self._follow(self._overlap.moment or None) as batches:
                    self.is_open.set()
                    self._overlap.reopen()
                    ended_cleanly = False
                    async for batch in batches:
                        with self._cpu.metered():
                            self._add(batch)
                        await self._cpu.wait()
                if has_exited:
                    return True
                ended_cleanly, pause = True, 0.25
            except ApiError as error:
                if error.code == 404 or (error.code == 400 and (has_exited or ended_cleanly)):
                    return ended_cleanly  # The log has gone with its container.
                pause = 0.1 if error.code == 400 and not pod.started_at else pause
            self.is_open.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._pod_changed.wait(), pause)
        return False

    def _add(self, batch: Lines) -> None:
        batch = [line for line in batch if line[0][:1].isdigit()]  # The kubelet's own errors have no time.
        if self._overlap.is_gap_before(batch):
            self._mark_gap()
        if new := self._overlap.new(batch):
            content = "".join(f"{moment} {line}\n" for moment, line in new).encode()
            if (last := seconds_of(new[-1][0])) and self._gaps.add(last, len(content), self._clock()):
                self._mark_gap()
            self.parts.add(content)

    def _mark_gap(self) -> None:
        self.has_gap = True
        self.parts.mark_gap()
