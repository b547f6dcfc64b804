"""The one record of what a trial has shown. Whatever compares trials reads this, and not the Trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from rungwise.api.base import same_number
from rungwise.api.conditions import Assessment
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import Objective
from rungwise.api.trial import CurvePoint, Metrics, RungResult, Trial, TrialStatus
from rungwise.api.tuning import Best
from rungwise.api.values import Params

State = Literal["running", "completed", "pruned", "infeasible", "failed"]


class Role(Enum):
    SEARCH = auto()
    REPEAT = auto()
    """It runs a finalist or the baseline again, for confirm."""
    EARLIER = auto()
    """It belongs to a Tuning in warmStart."""
    ABANDONED = auto()
    """It ran before a repair of the spec, or a change of revision, started the search over."""


@dataclass(frozen=True, slots=True)
class TrialResult:
    """A loss is a value of the objective with its sign set so that lower is better."""

    params: Params
    state: State
    """A trial that diverged or ran out of memory is infeasible. Any other failure, and a cancellation, is failed."""
    rung_losses: tuple[tuple[float, float], ...] = ()
    """The step and the loss that it is compared by at each rung that it reached, the lowest first."""
    loss: float | None = None
    """This is the loss of `point`, or None if the trial failed or diverged."""
    pace: float | None = None
    """A step takes this many seconds."""
    assessment: Assessment = field(default_factory=Assessment)
    point: CurvePoint | None = None
    """The report that stands for the trial, with the secondary metrics that belong to it."""
    metrics: Metrics = field(default_factory=dict)
    """The latest value of each metric, but for the secondary ones, which are those of `point`."""
    curve_loss: float | None = None
    """This is what `loss` would be without a closing result."""
    feasible_point: CurvePoint | None = None
    """If its result breaks a condition, this is the best of its kept steps that was measured to meet them all."""
    is_closing: bool = False
    is_cut_short: bool = False
    """True if it completed its steps, but its process was ended from outside."""
    index: int = 0
    name: str = ""
    role: Role = Role.SEARCH
    repeat_of: str | None = None
    is_baseline: bool = False
    phase: TrialPhase = TrialPhase.PENDING
    reason: str | None = None
    rungs: Sequence[RungResult] = ()
    first_step: float = 0
    """A clone begins at its parent's step."""
    restore_step: float = 0
    """A new attempt would begin at this step."""

    @classmethod
    def of(cls, objective: Objective, trial: Trial, role: Role = Role.SEARCH) -> "TrialResult":
        spec, status, loss = trial.spec, trial.status, objective.loss
        point, on_curve = result_of(objective, status), curve_result(objective, status)
        metrics, state = status.metrics, _state(status)
        if point and (point := _shown(objective, status, point)) and (secondary := objective.secondary):
            metrics = {name: value for name, value in metrics.items() if name not in secondary} | (point.metrics or {})
        has_failed = status.phase is TrialPhase.FAILED or status.reason == Reason.DIVERGED
        compared = ((each.step, each.value if each.projected is None else each.projected) for each in status.rungs)
        assessment = objective.assess(metrics | {objective.metric: point.value} if point else metrics)
        return cls(
            params=spec.params,
            state=state,
            rung_losses=tuple((step, loss(value)) for step, value in compared),
            loss=None if has_failed or point is None else loss(point.value),
            pace=status.seconds_per_step,
            assessment=assessment,
            point=point,
            metrics=metrics,
            curve_loss=loss(on_curve.value) if on_curve else None,
            feasible_point=_feasible_point(objective, status) if assessment.is_broken and not has_failed else None,
            is_closing=status.closing is not None,
            is_cut_short=state == "completed" and any(run.reason != Reason.COMPLETED for run in status.runs[-1:]),
            index=spec.index,
            name=trial.name,
            role=role,
            repeat_of=spec.repeat_of,
            is_baseline=bool(spec.baseline),
            phase=status.phase,
            reason=status.reason,
            rungs=status.rungs,
            first_step=spec.parent.step if spec.parent else 0,
            restore_step=status.restore_point.step if status.restore_point else 0,
        )

    @property
    def is_live(self) -> bool:
        """True until the trial has an outcome."""
        return self.phase in (TrialPhase.PENDING, TrialPhase.RUNNING, TrialPhase.PAUSED)

    @property
    def final_loss(self) -> float | None:
        return self.loss if self.state == "completed" else None

    @property
    def teaches(self) -> bool:
        """True if it says something of its point."""
        has_a_loss = bool(self.rung_losses) or self.final_loss is not None
        return has_a_loss or self.state == "infeasible" or self.assessment.is_broken

    @property
    def closes_off_its_curve(self) -> bool:
        """True if its closing result is another number than its curve would have given."""
        if not self.is_closing or self.loss is None:
            return False
        return self.curve_loss is None or not same_number(self.loss, self.curve_loss)

    @property
    def standing(self) -> tuple[float, float]:
        """Orders trials that stopped at different steps: by how far they got, and then by their loss there."""
        if self.final_loss is not None:
            return -math.inf, self.final_loss
        if self.rung_losses and self.state != "infeasible":
            return -self.rung_losses[-1][0], self.rung_losses[-1][1]
        return math.inf, math.inf if self.loss is None else self.loss

    def as_best(self, provisional: bool) -> Best:
        assert self.point is not None
        cut_short = (self.is_cut_short and not self.is_closing) or None
        return Best(
            trial=self.name, params=self.params, provisional=provisional, cut_short=cut_short, **dict(self.point)
        )


def result_of(objective: Objective, status: TrialStatus) -> CurvePoint | None:
    """Returns the report that stands for the trial, with only the metrics that came for its very step."""
    return status.closing or curve_result(objective, status)


def curve_result(objective: Objective, status: TrialStatus) -> CurvePoint | None:
    paired = status.pairing.result if status.pairing and status.pairing.varying else None
    return paired or (status.best if objective.select == "best" else status.last)


def picks_the_best_step(objective: Objective) -> bool:
    return objective.select == "best"


def constant_metrics(objective: Objective, status: TrialStatus) -> Metrics:
    """Returns the secondary metrics that have never changed. They hold for every step."""
    varying = status.pairing.varying if status.pairing else ()
    return {
        name: status.metrics[name] for name in objective.secondary if name in status.metrics and name not in varying
    }


def _shown(objective: Objective, status: TrialStatus, point: CurvePoint) -> CurvePoint:
    if objective.is_plain and not status.files:
        return point
    metrics = constant_metrics(objective, status) | (point.metrics or {})
    is_removed = status.files and "://" not in (point.checkpoint or "")
    return point.model_copy(update={"metrics": metrics or None, "checkpoint": None if is_removed else point.checkpoint})


def _feasible_point(objective: Objective, status: TrialStatus) -> CurvePoint | None:
    kept = (_shown(objective, status, each) for each in (status.best, *(status.former_bests or ())) if each)
    feasible = (
        each for each in kept if objective.assess((each.metrics or {}) | {objective.metric: each.value}).is_feasible
    )
    return min(feasible, key=lambda each: objective.loss(each.value), default=None)


def _state(status: TrialStatus) -> State:
    if status.phase is TrialPhase.SUCCEEDED:
        return "completed"
    if status.reason in (Reason.DIVERGED, Reason.OUT_OF_MEMORY, Reason.GPU_OUT_OF_MEMORY):
        return "infeasible"
    if status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG, Reason.INFEASIBLE):
        return "pruned"
    return "failed" if status.finished else "running"
