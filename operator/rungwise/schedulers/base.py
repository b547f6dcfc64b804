"""What every scheduler answers: where the rungs are, who passes one, and what a free slot does next."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile

from rungwise.api.base import show
from rungwise.api.errors import SpecError
from rungwise.api.report import Action
from rungwise.api.spec import TuningSpec
from rungwise.schedulers.standings import Ranking, Standings

MAX_RUNGS = 64


@dataclass(frozen=True)
class Start:
    """Start a trial with newly sampled parameters."""


@dataclass(frozen=True)
class Clone:
    """Start a trial from the checkpoint that `parent` saved at a rung."""

    parent: int
    rung: float


@dataclass(frozen=True)
class Resume:
    index: int


@dataclass(frozen=True)
class Prune:
    """End a trial that is paused at a rung."""

    index: int
    why: str


@dataclass(frozen=True)
class Reopen:
    """Take up a trial that the Tuning's end cancelled."""

    index: int


Move = Start | Clone | Resume | Prune | Reopen


@dataclass(frozen=True)
class Capacity:
    slot_free: bool
    trials_started: int
    trials_left: int


class Scheduler:
    """On its own, the scheduler `none`: no rungs, and every trial runs to its end."""

    below_cutoff = Action.STOP
    """What a trial that does not pass a rung is told."""
    brackets: tuple[tuple[float, ...], ...] = ((),)
    """The rungs of each bracket."""

    def __init__(self, spec: TuningSpec) -> None:
        self.spec = spec

    def check_budget(self) -> None:
        """Apart from the constructor, so that a bad edit of maxTrials leaves the running trials their scheduler."""

    def bracket(self, number: int) -> int:
        """The bracket of the search's trial with this number."""
        return 0

    def places(self, count: int) -> int:
        """How many of `count` trials pass a rung, ties aside."""
        return count

    def next_move(self, standings: Standings, capacity: Capacity) -> Move | None:
        return Start() if capacity.slot_free and capacity.trials_left else None

    @property
    def may_pause(self) -> bool:
        return self.below_cutoff is Action.PAUSE

    def cutoff(self, losses: Ranking, newcomer: float | None = None) -> float | None:
        """The worst loss that passes, with the newcomer's counted in. None if nobody does."""
        place = self.places(len(losses) + (newcomer is not None)) - 1
        if place < 0:
            return None
        if newcomer is None or place < (arrival := losses.count_below(newcomer)):
            return losses.score(place)
        return newcomer if place == arrival else losses.score(place - 1)


def rungs_below_max(spec: TuningSpec, steps: Iterable[float]) -> tuple[float, ...]:
    """The start of an endless series of steps that lies below maxSteps."""
    max_steps, first = spec.max_steps, spec.scheduler.min_steps
    if max_steps is None:
        raise SpecError("spec.maxSteps", f"the scheduler {spec.scheduler_name} needs it, to place its rungs.")
    if first is not None and first >= max_steps:
        raise SpecError("spec.scheduler.minSteps", f"must be below maxSteps ({show(max_steps)}), got {show(first)}.")
    # Rounded, so that a report at step 0.3 reaches the rung at 0.1 * 3.
    rounded = (float(f"{step:.15g}") for step in steps)
    rungs = tuple(islice(takewhile(lambda step: step < max_steps, rounded), MAX_RUNGS + 1))
    if len(rungs) > MAX_RUNGS:
        raise SpecError("spec.scheduler.minSteps", f"gives more than {MAX_RUNGS} rungs; raise it.")
    return rungs
