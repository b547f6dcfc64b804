"""The training that pruning avoided. It is measured against what a whole training really takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import fsum

from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import TrialStatus
from rungwise.results.sums import Sum


@dataclass
class _Paces:
    """Sums up the seconds per step of some trials, without their start-up."""

    trials: int = 0
    timed: Sum = field(default_factory=Sum)

    def add(self, seconds_per_step: float | None, sign: int) -> None:
        self.trials += sign
        self.timed.add(seconds_per_step, sign)


class Savings:
    def __init__(self, spec: TuningSpec) -> None:
        self._spec = spec
        self._lengths = Sum()
        self._pruned: dict[tuple[float, float], _Paces] = {}  # by step and GPUs
        self._all = _Paces()

    def add(self, status: TrialStatus, sign: int) -> None:
        """With a sign of -1, this takes the trial out again."""
        if self._spec.max_steps is None or not status.finished:
            return
        self._all.add(status.seconds_per_step, sign)
        if status.phase is TrialPhase.PRUNED:
            key = status.step or 0, round(status.attempt.gpus_held, 2) if status.attempt else 0
            self._pruned.setdefault(key, _Paces()).add(status.seconds_per_step, sign)
        elif (
            status.phase is TrialPhase.SUCCEEDED
            and status.last
            and not self._spec.objective.is_met_by(status.last.value, status.last.metrics)
        ):
            self._lengths.add(min(status.last.step, self._spec.max_steps), sign)

    @property
    def full_length(self) -> float:
        """A whole training is the mean of the trials that ran to their end, or maxSteps until one has."""
        return self._lengths.mean if self._lengths.mean is not None else self._spec.max_steps or 0

    @property
    def steps(self) -> float:
        return fsum(steps * paces.trials for steps, _, paces in self._avoided())

    def seconds(self, per_gpu: bool) -> float:
        """A trial that was pruned too early to be timed counts at the others' mean pace."""
        mean = self._all.timed.mean or 0
        return fsum(
            steps * (gpus if per_gpu else 1) * (paces.timed.total + mean * (paces.trials - paces.timed.count))
            for steps, gpus, paces in self._avoided()
        )

    def _avoided(self) -> Iterator[tuple[float, float, _Paces]]:
        full = self.full_length
        return ((max(0, full - step), gpus, paces) for (step, gpus), paces in self._pruned.items())
