"""All results of a Tuning, and the one rule for which compete at the rungs, on the leaderboard and the front."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import chain

from rungwise.api.reasons import Reason
from rungwise.api.spec import Objective
from rungwise.api.trial import RungResult
from rungwise.api.tuning import Best
from rungwise.results.front import Front
from rungwise.results.ranking import Ranking, mark
from rungwise.results.record import Role, TrialResult
from rungwise.results.rivals import Rival

RungKey = tuple[int, float]
"""A rung is known by its bracket and its step."""


@dataclass
class Rung:
    losses: Ranking = field(default_factory=Ranking)
    """Each trial that got here has one loss, whether it was stopped or not."""
    waiting: Ranking = field(default_factory=Ranking)
    """These trials are paused here."""
    passed: set[int] = field(default_factory=set)
    rivals: dict[int, Rival] = field(default_factory=dict)
    """If the objective has conditions or trade-offs, this holds the same trials as `losses`."""


class Leaderboard:
    """Gives the indexes of the feasible trials that have a result, the best first. Ties go to the earlier trial."""

    def __init__(self) -> None:
        self.completed = Ranking()
        self.closing, self.on_curve = Ranking(), Ranking()
        """The other trials follow, with closing results and values of a curve kept apart."""
        self.unproven = Ranking()
        """These trials lack the metric of a condition."""
        self.infeasible = Ranking()
        """These trials are in order of how far they break a condition."""

    def put(self, index: int, result: TrialResult | None, is_complete: bool) -> None:
        for ranking in (self.completed, self.closing, self.on_curve, self.unproven, self.infeasible):
            ranking.set(index, None)
        if result is None or (result.loss is None and result.state in ("failed", "infeasible")):
            return
        if result.assessment.is_broken:
            self.infeasible.set(index, result.assessment.excess)
        else:
            feasible = self.completed if is_complete else self.closing if result.is_closing else self.on_curve
            (feasible if result.assessment.is_known else self.unproven).set(index, result.loss)

    def __iter__(self) -> Iterator[int]:
        return chain(self.completed, self.closing, self.on_curve)

    def __len__(self) -> int:
        return len(self.completed) + len(self.closing) + len(self.on_curve)

    @property
    def leader(self) -> int | None:
        return next(iter(self), None)


class Table:
    """Every Trial has a row. Only the rows of the search compete, and only with values of their own kind."""

    def __init__(self, objective: Objective, brackets: Sequence[Iterable[float]] = ()) -> None:
        self._objective, self._brackets = objective, brackets
        self.rows: dict[int, TrialResult] = {}
        self.rungs = {(bracket, step): Rung() for bracket, steps in enumerate(brackets) for step in steps}
        self.leaderboard, self.front = Leaderboard(), Front()
        self.live: set[int] = set()
        """These trials of the search have no outcome yet."""
        self.succeeded: set[int] = set()
        self.stopped: set[int] = set()
        """These were pruned at a rung, and are free to be taken up again."""
        self.version = 0
        """It goes up when a trial of the search comes, goes, reaches a rung, ends or is taken up again."""
        self._closing_steps, self._curve_steps, self._once_feasible = Ranking(), Ranking(), Ranking()
        self._cut_short: set[int] = set()

    def put(self, result: TrialResult, bracket: int = 0, may_go_on: bool = True) -> None:
        old, self.rows[result.index] = self.rows.get(result.index), result
        if result.role is Role.SEARCH:
            self.version += old is None or (len(old.rungs), old.is_live) != (len(result.rungs), result.is_live)
            mark(self.stopped, result.index, result.reason == Reason.BELOW_CUTOFF and may_go_on)
        self._index(result.index, result if result.role is not Role.ABANDONED else None, bracket)

    def remove(self, index: int, bracket: int = 0) -> None:
        del self.rows[index]
        self.version += 1
        self.stopped.discard(index)
        self._index(index, None, bracket)

    def enter_rungs(self, index: int, bracket: int, reached: Sequence[RungResult]) -> None:
        """Makes the rungs hold these values. Call it ahead of a write, so that the next judgment counts them."""
        objective, by_step = self._objective, {each.step: each for each in reached}
        # A trial that has ended infeasible must not stop others on the strength of how it once looked.
        ended = row.assessment if (row := self.rows.get(index)) and row.state == "completed" else None
        for step in self._brackets[bracket] if self._brackets else ():
            rung, entry = self.rungs[bracket, step], by_step.get(step)
            rung.losses.set(index, objective.loss(entry.value) if entry else None)
            mark(rung.passed, index, bool(entry and entry.passed))
            rung.rivals.pop(index, None)
            if entry and not objective.is_plain:
                metrics = (entry.metrics or {}) | {objective.metric: entry.value}
                assessment = ended if ended and ended.is_broken else objective.assess(metrics)
                rung.rivals[index] = Rival(objective.loss(entry.value), assessment)

    @property
    def winner(self) -> Best | None:
        leader = self.leaderboard.leader
        return None if leader is None else self.rows[leader].as_best(leader not in self.leaderboard.completed)

    @property
    def best_feasible_step(self) -> Best | None:
        """While no result is feasible, a step at which a trial still was is the best so far."""
        if not self._once_feasible:
            return None
        row = self.rows[self._once_feasible.index(0)]
        return replace(row, point=row.feasible_point).as_best(provisional=True)

    @property
    def expects_closing(self) -> bool:
        """True once a trial has shown that the script closes with another result than that of its curve."""
        return bool(self._closing_steps)

    @property
    def owing_closing(self) -> Set[int]:
        """These trials were ended before they could give their closing result, so they must run again."""
        return self._cut_short if self.expects_closing else frozenset()

    def without_closing(self) -> list[TrialResult]:
        """Returns the trials that completed, but cannot compete."""
        return (
            [row for index in self._curve_steps if self.lacks_closing(row := self.rows[index])]
            if self._closing_steps
            else []
        )

    def lacks_closing(self, result: TrialResult) -> bool:
        """True for a completed trial that has only its curve's value, where the others have closing results."""
        return result.index in self._curve_steps and (self._kinds[1] or result.index in self.owing_closing)

    @property
    def _kinds(self) -> tuple[bool, bool]:
        """A script that closes only when it stops early gives a stand-in for its curve's value, not another kind."""
        closings, curves = self._closing_steps, self._curve_steps
        return bool(closings), bool(closings and curves) and closings.score(-1) >= curves.score(-1)

    def _index(self, index: int, result: TrialResult | None, bracket: int) -> None:
        kinds, step = self._kinds, result.point.step if result and result.point else 0
        has_only_a_curve = result is not None and result.state == "completed" and not result.is_closing
        self._closing_steps.set(index, step if result and result.closes_off_its_curve else None)
        self._curve_steps.set(index, step if has_only_a_curve else None)
        mark(self._cut_short, index, bool(result and has_only_a_curve and result.is_cut_short))
        if self._kinds != kinds:
            for other in self._curve_steps:
                self._rank(other, self.rows[other])
        self._rank(index, result)
        if result and result.role is not Role.SEARCH:
            return
        feasible = result.feasible_point if result else None
        self._once_feasible.set(index, self._objective.loss(feasible.value) if feasible else None)
        mark(self.live, index, bool(result and result.is_live))
        mark(self.succeeded, index, bool(result and result.state == "completed"))
        self.enter_rungs(index, bracket, result.rungs if result else ())
        waits = result.rungs[-1] if result and result.reason == Reason.AT_RUNG else None
        for at in self._brackets[bracket] if self._brackets else ():
            waiting_loss = self._objective.loss(waits.value) if waits and waits.step == at else None
            self.rungs[bracket, at].waiting.set(index, waiting_loss)

    def _rank(self, index: int, result: TrialResult | None) -> None:
        if result and result.role is not Role.SEARCH:
            return
        is_complete = result is not None and result.state == "completed" and not self.lacks_closing(result)
        self.leaderboard.put(index, result, is_complete)
        self.front.put(index, result if is_complete else None)
