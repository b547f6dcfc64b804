"""One trial's objective over its steps, with the checkpoints that belong to them, while reports are folded in."""

import math
from bisect import bisect_right
from collections import deque

from rungwise.api.spec import Objective
from rungwise.api.trial import CurvePoint, Metrics, RestorePoint, TrialStatus
from rungwise.reports import bounds, secondary

# Step, value, checkpoint and secondary metrics. Building thousands of CurvePoints would hold up the event loop.
_Entry = tuple[float, float, str | None, Metrics | None]


class Curve:
    def __init__(self, objective: Objective, status: TrialStatus) -> None:
        self._objective = objective
        self.points = status.points()
        self._last, self._best = _entry(status.last), _entry(status.best)
        self._former_bests = deque(map(_entry, status.former_bests or ()), maxlen=3)
        self._status = status

    @property
    def last_step(self) -> float | None:
        return self._last[0] if self._last else None

    @property
    def is_whole(self) -> bool:
        """Whether no point can have been thinned out."""
        return len(self.points) < bounds.MAX_CURVE_POINTS // 4

    @property
    def last(self) -> CurvePoint | None:
        return _point(self._last)

    def add(self, step: float, value: float, metrics: Metrics) -> None:
        self.points.append((step, value))
        self._last = step, value, None, metrics or None
        if self._best is None or self._merit(self._last) < self._merit(self._best):
            self._former_bests.append(self._best)
            self._best = self._last
        if (point := self._status.restore_point) and point.step == step and self._status.checkpoint:
            self.attach(self._status.checkpoint, step)  # The checkpoint was reported ahead of its objective.

    def note(self, news: Metrics, step: float | None) -> None:
        """Takes secondary metrics, which may show that another point is the best feasible one."""
        known = [
            entry and (*entry[:3], secondary.merged(entry[3], news, entry[0] == step))
            for entry in (*self._former_bests, self._best, self._last)
        ]
        *formers, best, self._last = known
        self._best = min(filter(None, known), key=lambda entry: (self._merit(entry), entry[0]), default=None)
        self._former_bests = deque((each for each in (*formers, best) if each != self._best), maxlen=3)

    def attach(self, checkpoint: str, step: float) -> None:
        status, earlier = self._status, self._status.restore_point
        if earlier and earlier.step == step and status.checkpoint:
            checkpoint = status.checkpoint
        self._last, self._best = (
            (entry[0], entry[1], entry[2] or checkpoint, entry[3]) if entry and entry[0] == step else entry
            for entry in (self._last, self._best)
        )
        if earlier and step < earlier.step:
            return
        last, best = self._last, self._best
        if last and last[0] > step:  # A slow save: training has moved on, so look back.
            point = self.at(step)
            last = (*point, checkpoint if point[0] == step else None, last[3]) if point else None
            if best and best[0] > step:
                known = (last, *self._former_bests, _entry(earlier.best if earlier else None))
                before = (entry for entry in known if entry and entry[0] <= step)
                best = min(before, key=self._merit, default=None)
        status.checkpoint = checkpoint
        status.restore_point = RestorePoint(step=step, last=_point(last), best=_point(best))

    def at(self, step: float) -> tuple[float, float] | None:
        """The last point at or before the step."""
        place = bisect_right(self.points, (step, math.inf))
        return self.points[place - 1] if place else None

    def write_back(self) -> None:
        status = self._status
        status.last, status.best, status.curve = _point(self._last), _point(self._best), bounds.pack(self.points)
        status.former_bests = [point for point in map(_point, self._former_bests) if point] or None

    def _merit(self, entry: _Entry) -> tuple[bool, float]:
        objective = self._objective
        is_broken = objective.subject_to and objective.assess((entry[3] or {}) | {objective.metric: entry[1]}).is_broken
        return bool(is_broken), objective.loss(entry[1])


def _entry(point: CurvePoint | None) -> _Entry | None:
    return (point.step, point.value, point.checkpoint, point.metrics) if point else None


def _point(entry: _Entry | None) -> CurvePoint | None:
    return entry and CurvePoint(step=entry[0], value=entry[1], checkpoint=entry[2], metrics=entry[3])
