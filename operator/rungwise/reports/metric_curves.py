"""The thinned curves that a Trial keeps of metrics besides the objective."""

import math
from collections.abc import Mapping

from rungwise.api.spec import TuningSpec
from rungwise.api.trial import TrialStatus, unpack
from rungwise.reports import bounds

KEPT_BY_DEFAULT = 5
_COUNTERS = ("step", "epoch", "global_step")


class MetricCurves:
    """One trial's, while reports are folded in."""

    def __init__(self, spec: TuningSpec, status: TrialStatus) -> None:
        self._status, self._wanted, self._objective = status, spec.metrics.history, spec.objective.metric
        self._counters = (*_COUNTERS, spec.metrics.step)
        self._curves = {name: unpack(packed) for name, packed in (status.history or {}).items()}
        self._has_changed = False

    def add(self, step: float, metrics: Mapping[str, float], may_replace: bool) -> None:
        """An earlier step is ignored, so a request that is sent again changes nothing."""
        for name, value in metrics.items():
            curve = self._curves.get(name)
            if not math.isfinite(value) or (curve is None and not self._has_room_for(name)):
                continue
            if not curve or step > curve[-1][0]:
                self._curves.setdefault(name, []).append((step, value))
            elif step == curve[-1][0] and may_replace:
                curve[-1] = step, value
            self._has_changed = True

    def write_back(self) -> None:
        if self._has_changed:
            self._status.history = bounds.pack_history(self._curves)

    def _has_room_for(self, name: str) -> bool:
        if self._wanted is not None:
            return name in self._wanted and name != self._objective
        return len(self._curves) < KEPT_BY_DEFAULT and name != self._objective and name not in self._counters


def up_to(status: TrialStatus, step: float | None) -> dict[str, str] | None:
    """For an attempt that goes back to this step, or with None to the start."""
    if step is None:
        return None
    kept = {
        name: [pair for pair in unpack(packed) if pair[0] <= step] for name, packed in (status.history or {}).items()
    }
    return bounds.pack_history(kept)
