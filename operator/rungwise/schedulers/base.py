"""What every scheduler answers: where the rungs are, the verdict at one, and what a free slot does next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from rungwise.api.base import show
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Metrics, RungResult, TrialStatus
from rungwise.results.ranking import Ranking
from rungwise.results.rivals import Rival, rank_among
from rungwise.results.table import Rung, RungKey, Table

MAX_RUNGS = 64
Points = Sequence[tuple[float, float]]
"""Steps and values."""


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
class GoBack:
    """Take up a trial that was pruned at a rung."""

    index: int
    why: str
    to_finish: bool


Move = Start | Clone | Resume | Prune | GoBack


@dataclass(frozen=True)
class BudgetLeft:
    """All amounts are in the budget's own unit."""

    left: float
    spare: float
    """This much is left once the trials under way have finished."""
    training: float
    """A new trial would take this much to finish."""
    cost_to_finish: Callable[[int], float]

    def covers(self, cost: float) -> bool:
        return self.spare > 0 and self.spare >= cost


UNLIMITED = BudgetLeft(math.inf, math.inf, 0, lambda _: 0)


@dataclass(frozen=True)
class Capacity:
    slot_free: bool
    trials_started: int
    trials_left: int
    budget_left: BudgetLeft = UNLIMITED

    def allows_new_trial(self, share: float = 1) -> bool:
        """`share` is how much of a whole training the new trial has ahead."""
        return self.trials_left > 0 and self.budget_left.covers(share * self.budget_left.training)


class Scheduler:
    """On its own, this is the scheduler `none`: it has no rungs, and every trial runs to its end."""

    name = "none"
    stopping_rule: str | None = None
    """A summary calls it this, if its purpose is to save training."""
    may_pause = False
    """True if a trial that does not pass a rung waits there with a checkpoint, instead of ending."""
    makes_clones = False
    brackets: tuple[tuple[float, ...], ...] = ((),)
    """The rungs of each bracket."""

    def __init__(self, spec: TuningSpec) -> None:
        self.spec = spec

    @property
    def label(self) -> str:
        return self.name

    def check_max_trials(self) -> None:
        """The constructor does not check this, so that a bad edit leaves the running trials their scheduler."""

    def bracket(self, number: int) -> int:
        """Returns the bracket of the search's trial with this number."""
        return 0

    def rungs_entered(self, reached: Sequence[float]) -> Sequence[float]:
        """Of the rungs that one report has reached, returns those at which the trial is judged, in order."""
        # Paused at an earlier rung, a trial would enter the later ones with values from later steps than its peers'.
        return reached[-1:] if self.may_pause else reached

    def judge(self, table: Table, index: int, rung: RungKey, curve: Points, secondary: Metrics) -> RungResult:
        """Judges a trial whose last point has reached a rung. The table does not hold its value yet."""
        objective, others, value = self.spec.objective, table.rungs[rung].losses, curve[-1][1]
        loss = objective.loss(value)
        if not objective.is_plain:
            own = Rival(loss, objective.assess(secondary | {objective.metric: value}))
            rank, of = rank_among(table.rungs[rung].rivals, index, own)
            passed = self._places(len(others) + 1) > 0 and rank <= max(1, self._places(of))
            return RungResult(step=rung[1], value=value, metrics=secondary or None, rank=rank, of=of, passed=passed)
        cutoff = self._cutoff_loss(others, loss)
        return RungResult(
            step=rung[1],
            value=value,
            cutoff=None if cutoff is None else objective.loss(cutoff),
            rank=others.count_below(loss) + 1,
            of=len(others) + 1,
            passed=cutoff is not None and loss <= cutoff,
        )

    def rungs_at_pause(self, status: TrialStatus) -> list[RungResult]:
        """Returns what a trial's rungs hold once it has paused at the last of them."""
        return status.rungs

    def next_move(self, table: Table, capacity: Capacity) -> Move | None:
        return Start() if capacity.slot_free and capacity.allows_new_trial() else None

    def must_finish(self, table: Table) -> Iterable[int]:
        """Returns the paused trials for which the rest of a budget is set aside."""
        return ()

    def cutoff(self, rung: Rung) -> float | None:
        """Returns the worst value that is good enough now, or None if none is or if it depends on other metrics."""
        loss = self._cutoff_loss(rung.losses) if self.spec.objective.is_plain else None
        return None if loss is None else self.spec.objective.loss(loss)

    def made_cutoff(self, result: RungResult) -> bool:
        loss = self.spec.objective.loss
        if not self.spec.objective.is_plain:
            return result.rank <= max(1, self._places(result.of))
        return result.cutoff is not None and loss(result.value) <= loss(result.cutoff)

    def explain(self, result: RungResult) -> str:
        """Puts a verdict into words, with its numbers."""
        if result.cutoff is None and self.spec.objective.is_plain:
            return self._standing(result)
        places = max(1, self._places(result.of))
        who = "only the best continues" if places == 1 else f"the best {places} continue"
        return f"{self._standing(result)}; {who}" + (
            "" if result.cutoff is None else f" (cut-off {show(result.cutoff)})"
        )

    def _standing(self, result: RungResult) -> str:
        objective = self.spec.objective
        others = ", ".join(f"{name} {show(float(value))}" for name, value in (result.metrics or {}).items())
        among = "" if objective.is_plain else " comparable trials"
        with_others = f" with {others}" if others else ""
        return f"{objective.metric} {show(result.value)}{with_others} ranks {result.rank} of {result.of}{among}"

    def _places(self, count: int) -> int:
        """Returns how many of `count` trials pass a rung, ties aside."""
        return count

    def _cutoff_loss(self, losses: Ranking, newcomer: float | None = None) -> float | None:
        """Returns the worst loss that passes, with the newcomer's counted in."""
        place = self._places(len(losses) + (newcomer is not None)) - 1
        if place < 0:
            return None
        if newcomer is None or place < (arrival := losses.count_below(newcomer)):
            return losses.score(place)
        return newcomer if place == arrival else losses.score(place - 1)


def rungs_below_max(spec: TuningSpec, steps: Iterable[float]) -> tuple[float, ...]:
    """Returns the start of an endless series of steps that lies below maxSteps."""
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
