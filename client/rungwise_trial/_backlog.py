"""Reports that the operator has not stored yet: in order, and in bounded memory."""

from __future__ import annotations

import json
from collections import deque
from itertools import islice
from math import isfinite

from rungwise_trial._interruption import NOTE_BYTES
from rungwise_trial._values import MAX_METRICS

MAX_BATCH_REPORTS = 5000
MAX_BODY_BYTES = 1 << 20
MAX_TERMINATION_BYTES = 4096 - NOTE_BYTES
# In units of about 100 bytes: 50,000 reports of one metric.
CAPACITY = 200_000
_REPORT_WEIGHT = 3


class Pending:
    __slots__ = (
        "attributes",
        "checkpoint",
        "decides",
        "gpus",
        "interrupted",
        "is_closing",
        "metrics",
        "number",
        "step",
        "warnings",
    )

    def __init__(
        self, number: int, step: float | None, metrics: dict[str, float], checkpoint: str | None, decides: bool
    ) -> None:
        self.number = number
        self.step = step
        self.metrics = metrics
        self.checkpoint = checkpoint
        self.decides = decides
        self.is_closing = self.interrupted = False
        self.warnings: dict[str, str] | None = None
        self.attributes: dict[str, object] | None = None
        self.gpus: list[dict[str, float]] | None = None

    def to_wire(self, only: tuple[str, ...] | None = None) -> dict[str, object]:
        metrics = {
            name: value if isfinite(value) else json.dumps(value)
            for name, value in self.metrics.items()
            if only is None or name in only
        }
        wire: dict[str, object] = {"metrics": metrics} if self.step is None else {"step": self.step, "metrics": metrics}
        if self.checkpoint is not None:
            wire["checkpoint"] = self.checkpoint
        if self.is_closing:
            wire["final"] = True
        if self.interrupted:
            wire["interrupted"] = True
        if self.warnings and only is None:
            wire["warnings"] = self.warnings
        if self.attributes and only is None:
            wire["attributes"] = self.attributes
        if self.gpus and only is None:
            wire["gpus"] = self.gpus
        return wire


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def encode(batch: list[Pending]) -> tuple[bytes, list[Pending]]:
    """A request body within the size limit, and the leading part of `batch` that it holds."""
    while True:
        body = _dumps([report.to_wire() for report in batch])
        if len(body) <= MAX_BODY_BYTES or len(batch) == 1:
            return body, batch
        batch = batch[: max(1, int(len(batch) * 0.9 * MAX_BODY_BYTES / len(body)))]


class Backlog:
    def __init__(self, objective: str | None, *secondary: str) -> None:
        self.reports: deque[Pending] = deque()
        self._objective, self._secondary = objective or "", secondary
        self._weight = 0

    @property
    def full(self) -> bool:
        return self._weight > CAPACITY

    def append(self, report: Pending) -> None:
        self.reports.append(report)
        self._weight += _REPORT_WEIGHT + len(report.metrics)

    def head(self, count: int) -> list[Pending]:
        return list(islice(self.reports, count))

    def holds(self, number: int) -> bool:
        """Whether this report, or one before it, is still here."""
        return bool(self.reports) and self.reports[0].number <= number

    def drop_through(self, number: int) -> None:
        while self.holds(number):
            self._weight -= _REPORT_WEIGHT + len(self.reports.popleft().metrics)

    def thin(self) -> None:
        """Drop every second report of those that only add a point to the curve."""
        reports = list(self.reports)
        keep = {report.number for report in self._essentials()}
        latest: dict[str, int] = {}
        for report in reversed(reports):
            for name in report.metrics:
                if len(latest) < MAX_METRICS:
                    latest.setdefault(name, report.number)
        keep.update(latest.values())
        self.reports.clear()
        self._weight = 0
        for position, report in enumerate(reports):
            if position % 2 == 0 or report.number in keep:
                self.append(report)

    def termination_message(self) -> bytes:
        """The reports that matter most, as many as fit."""
        chosen: dict[int, dict[str, object]] = {}

        def message(reports: dict[int, dict[str, object]]) -> bytes:
            return _dumps({"rungwiseReports": [reports[number] for number in sorted(reports)]})

        essentials = self._essentials()
        for only in ((self._objective, *self._secondary), None):  # other metrics get the room that these leave
            for report in essentials:
                larger = {**chosen, report.number: report.to_wire(only)}
                if len(message(larger)) <= MAX_TERMINATION_BYTES:
                    chosen = larger
        return message(chosen)

    def _essentials(self) -> list[Pending]:
        """The reports that set last, best, a rung or the checkpoint to restore, the most needed first."""
        reports = list(self.reports)
        scored = [report for report in reports if self._objective in report.metrics and not report.is_closing]
        finite = [report for report in scored if isfinite(report.metrics[self._objective])]
        saved = [report for report in reports if report.checkpoint is not None]
        essentials = [report for report in reports if report.is_closing][-1:] + scored[-1:] + saved[-1:] + reports[-1:]
        for name in self._secondary:
            essentials += [report for report in reports if name in report.metrics][-1:]
        essentials += [report for report in scored if not isfinite(report.metrics[self._objective])][:1]
        if finite:  # the trial is not told the objective's direction
            essentials += [pick(finite, key=lambda report: report.metrics[self._objective]) for pick in (min, max)]
        essentials += [report for report in reports if report.decides or report.warnings]
        steps = {report.step for report in essentials}
        return essentials + list({report.step: report for report in saved if report.step in steps}.values())
