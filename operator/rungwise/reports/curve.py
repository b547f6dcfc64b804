"""One trial's objective over its steps, with the checkpoints that belong to them, while reports are folded in."""

import math
from bisect import bisect_right
from collections import deque

from rungwise.api.spec import Objective
from rungwise.api.trial import CurvePoint, Metrics, RestorePoint, TrialStatus
from rungwise.reports import bounds
from rungwise.results.record import picks_the_best_step

# Step, value, checkpoint and secondary metrics. Building thousands of CurvePoints would hold up the event loop.
_Entry = tuple[float, float, str | None, Metrics | None]


class Curve:
    def __init__(self, objective: Objective, status: TrialStatus) -> None:
        self._objective = objective
        self.points = status.points()
        self._last, self._best = _entry(status.last), _entry(status.best)
        self._former_bests = deque(map(_entry, status.former_bests or ()), maxlen=3)
        self._paired = _entry(status.pairing.result if status.pairing else None)
        self._status = status

    @property
    def last_step(self) -> float | None:
        return self._last[0] if self._last else None

    @property
    def is_whole(self) -> bool:
        """True if no point can have been thinned out."""
        return len(self.points) < bounds.MAX_CURVE_POINTS // 4

    @property
    def last(self) -> CurvePoint | None:
        return _point(self._last)

    def add(self, step: float, value: float, own: Metrics) -> None:
        self.points.append((step, value))
        self._last = step, value, None, own or None
        if self._best is None or self._merit(self._last) < self._merit(self._best):
            self._former_bests.append(self._best)
            self._best = self._last
        if own:
            self._paired = self._pick_paired(self._paired, self._last)
        if (point := self._status.restore_point) and point.step == step and self._status.checkpoint:
            self.attach(self._status.checkpoint, step)  # The checkpoint was reported ahead of its objective.

    def note(self, news: Metrics, step: float) -> None:
        """Takes secondary metrics of a step, which may show that another point is the best feasible one."""
        known = [
            (*entry[:3], (entry[3] or {}) | news) if entry and entry[0] == step else entry
            for entry in (*self._former_bests, self._best, self._last, self._paired)
        ]
        *formers, best, self._last, _ = known
        self._best = min(filter(None, known), key=lambda entry: (self._merit(entry), entry[0]), default=None)
        self._former_bests = deque((each for each in (*formers, best) if each != self._best), maxlen=3)
        self._paired = self._pick_paired(*known)
        if (point := self._status.restore_point) and point.step == step and self._status.checkpoint:
            self.attach(self._status.checkpoint, step)

    def attach(self, checkpoint: str, step: float) -> None:
        status, earlier = self._status, self._status.restore_point
        if earlier and earlier.step == step and status.checkpoint:
            checkpoint = status.checkpoint
        self._last, self._best, self._paired = (
            (entry[0], entry[1], entry[2] or checkpoint, entry[3]) if entry and entry[0] == step else entry
            for entry in (self._last, self._best, self._paired)
        )
        if earlier and step < earlier.step:
            return
        last, best, paired = self._last, self._best, self._paired
        if last and last[0] > step:  # A slow save: training has moved on, so look back.
            kept = (earlier.last, earlier.best, earlier.paired) if earlier else ()
            known = [
                each for each in (best, paired, *self._former_bests, *map(_entry, kept)) if each and each[0] <= step
            ]
            point = self.at(step)
            own = next((each[3] for each in known if point and each[0] == point[0]), None)
            last = (*point, checkpoint if point[0] == step else None, own) if point else None
            best = min(filter(None, [last, *known]), key=lambda entry: (self._merit(entry), entry[0]), default=None)
            paired = self._pick_paired(last, *known)
        status.checkpoint = checkpoint
        status.restore_point = RestorePoint(step=step, last=_point(last), best=_point(best), paired=_point(paired))

    def at(self, step: float) -> tuple[float, float] | None:
        """Returns the last point at or before the step."""
        place = bisect_right(self.points, (step, math.inf))
        return self.points[place - 1] if place else None

    def write_back(self) -> None:
        status = self._status
        status.last, status.best, status.curve = _point(self._last), _point(self._best), bounds.pack(self.points)
        status.former_bests = [point for point in map(_point, self._former_bests) if point] or None
        if status.pairing:
            status.pairing.result = _point(self._paired)

    def _pick_paired(self, *entries: _Entry | None) -> _Entry | None:
        """Until a metric has changed, it keeps a step of the latest one, in case that turns out to vary."""
        if (pairing := self._status.pairing) is None or not pairing.steps:
            return None
        needed = {*pairing.varying} or {max(pairing.steps, key=pairing.steps.__getitem__)}
        whole = [entry for entry in entries if entry and entry[3] and needed <= entry[3].keys()]
        if picks_the_best_step(self._objective):
            return min(whole, key=lambda entry: (self._merit(entry), entry[0]), default=None)
        return max(whole, key=lambda entry: entry[0], default=None)

    def _merit(self, entry: _Entry) -> tuple[bool, float]:
        objective = self._objective
        is_broken = objective.subject_to and objective.assess((entry[3] or {}) | {objective.metric: entry[1]}).is_broken
        return bool(is_broken), objective.loss(entry[1])


def _entry(point: CurvePoint | None) -> _Entry | None:
    return (point.step, point.value, point.checkpoint, point.metrics) if point else None


def _point(entry: _Entry | None) -> CurvePoint | None:
    return entry and CurvePoint(step=entry[0], value=entry[1], checkpoint=entry[2], metrics=entry[3])
