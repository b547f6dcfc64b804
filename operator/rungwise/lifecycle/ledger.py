"""Who held which GPU from when to when, whatever the runtime. Budgets, costs and savings read it.

An attempt holds its pod from `heldSince` to its end, and each moment is split evenly among the pod's holders.
In a reused pod each attempt holds it from where the one before let go, and the last one until the pod has gone. So the
attempts' times add up to the pod's. An attempt without a GPU counts as if it had one.
"""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.api.tuning import BudgetStatus, DeletedAttempt, Downtime
from rungwise.lifecycle.costs import Costs
from rungwise.lifecycle.savings import Savings
from rungwise.results.record import Role
from rungwise.results.sums import Sum

_ROUNDING = 0.001
_DOWNTIMES_KEPT = 64
_DELETED_ATTEMPTS_KEPT = 32


class _Hold(NamedTuple):
    until: float
    since: float
    slot: int


@dataclass
class _ReusedPod:
    open: dict[int, Attempt] = field(default_factory=dict)
    shared: list[_Hold] = field(default_factory=list)
    """Under trialsPerGpu, these are the attempts that have ended, in order of their ends."""
    seen: set[tuple[int, int | None]] = field(default_factory=set)
    """This holds the trial and the attempt's number of each of `shared`."""
    paid_until: float = 0
    last: tuple[float, float, int] = (0, 0, 0)
    """These are the end, the creation and the slot of the attempt that ended last."""
    accrued: dict[tuple[int, float], tuple[float, float, int]] = field(default_factory=dict)
    """For each open hold, this has the pod's latest change, the seconds until then, and the holders since."""


class Ledger:
    def __init__(self, spec: TuningSpec, downtime: list[Downtime], budget_from: int = 0) -> None:
        self._spec, self.downtime, self._budget_from = spec, downtime, budget_from
        self._open: dict[int, Attempt] = {}
        self._pods = defaultdict[str, _ReusedPod](_ReusedPod)
        self._gpu_seconds = {phase: Sum() for phase in TrialPhase}
        self._spent, self.steps_used = Sum(), Sum()
        self._deleted: list[DeletedAttempt] = []
        self.spent_by_deleted = 0.0
        """Deleting a Trial gives nothing back to the budget."""
        self.costs, self.savings = Costs(), Savings(spec)

    # Entries

    def add(self, trial: Trial, role: Role, sign: int) -> None:
        """With a sign of -1, this takes the trial out again."""
        status = trial.status
        self._gpu_seconds[status.phase].add(status.gpu_seconds, sign)
        self.steps_used.add(status.steps_used, sign)
        if (budget := self._spec.budget) and trial.index >= self._budget_from:
            # A trial that ran and reported no step counts as one, or a budget of steps might never be spent.
            steps = status.steps_used or bool(status.runs) * min(1, self._spec.max_steps or 1)
            self._spent.add(status.held_seconds if budget.gpu_time else steps, sign)
        if role is not Role.ABANDONED:  # An abandoned search did cost what it used, but saved nothing.
            self.costs.add(trial, sign)
        if role is Role.SEARCH:
            self.savings.add(status, sign)

    def note_holds(self, index: int, status: TrialStatus) -> None:
        """Takes a trial's attempts as they are stored."""
        old, new = self._open.pop(index, None), status.open_attempt
        if new:
            self._open[index] = new
        if not self._spec.reuses_pods:
            return
        if old:
            del self._pods[old.pod].open[index]
        if new:
            self._pods[new.pod].open[index] = new
        if (old and (old.pod, old.holds_since)) != (new and (new.pod, new.holds_since)):
            for each in filter(None, (old, new)):
                self._pods[each.pod].accrued.clear()
        if (ended := status.attempt) and ended.ended_at is not None:
            self._pods[ended.pod].last = max(self._pods[ended.pod].last, _place_in_line(ended))
            if ended.holds_since is not None:
                self._note_end(ended.pod, (index, status.attempts), ended.slot, ended.holds_since, ended.ended_at)
        for run in status.runs:
            self._note_end(run.pod or "", (index, run.attempt), run.slot, run.started_at, run.ended_at)

    def write_off(self, trial: Trial, role: Role, now: float) -> None:
        """Moves what a deleted Trial has used to `spent_by_deleted`."""
        before, attempt = self.spent(now), trial.status.attempt
        attempt = attempt and attempt.model_copy(update={"ended_at": attempt.ended_at or now})
        self.add(trial, role, -1)
        self.note_holds(trial.index, trial.status.model_copy(update={"attempt": attempt}))
        self.spent_by_deleted += before - self.spent(now)
        if self._spec.reuses_pods and attempt and attempt.holds_since and attempt.ended_at:
            gone = DeletedAttempt(pod=attempt.pod, slot=attempt.slot, since=attempt.holds_since, until=attempt.ended_at)
            self._deleted = sorted([*self._deleted, gone], key=lambda each: each.until)[-_DELETED_ATTEMPTS_KEPT:]

    def carry_over(self, recorded: BudgetStatus | None, lacks_trials: bool) -> None:
        """Takes from an earlier account what the Trials no longer show."""
        if recorded is None or self._spec.budget is None or recorded.unit != self._spec.budget.unit:
            return
        self._deleted = recorded.deleted_attempts or []
        for place, each in enumerate(self._deleted):
            self._note_end(each.pod, (-1, place), each.slot, each.since, each.until)
        running = self._spent_by_open(recorded.as_of) if recorded.as_of else recorded.by_running_attempts or 0
        unaccounted = recorded.spent - running - self._spent.total
        self.spent_by_deleted = max(recorded.by_deleted_trials or 0, unaccounted if lacks_trials else 0)

    def note_downtime(self, since: float, until: float) -> None:
        """Nothing ran then, so the time counts for no budget and no timeout."""
        apart = [each for each in self.downtime if each.until < since]
        since = min([since, *(each.since for each in self.downtime if each.until >= since)])
        if len(apart) >= _DOWNTIMES_KEPT:
            apart.remove(min(apart, key=lambda each: each.until - each.since))
        self.downtime = [*apart, Downtime(since=since, until=until)]
        for pod in self._pods.values():
            pod.accrued.clear()

    # One attempt

    def elapsed(self, since: float, until: float) -> float:
        """Returns the seconds between two times, without any downtime."""
        down = sum(max(0, min(until, each.until) - max(since, each.since)) for each in self.downtime)
        return max(0, until - since - down)

    def held(self, attempt: Attempt, until: float) -> float:
        """Returns the attempt's GPU time up to then."""
        if (since := attempt.holds_since) is None or until <= since:
            return 0
        if attempt.slot is None:
            return max(1, attempt.gpus) * self.elapsed(since, until)
        pod, key = self._pods[attempt.pod], (attempt.slot, since)
        if (known := pod.accrued.get(key)) is None:
            known = pod.accrued[key] = self._accrue(pod, *key, math.inf)
        changed_at, seconds, holders = known if until >= known[0] else self._accrue(pod, *key, until)
        return seconds + self.elapsed(changed_at, until) / holders

    def share(self, attempt: Attempt, until: float) -> float | None:
        """Returns the attempt's mean part of a GPU that it shares."""
        seconds = self.elapsed(attempt.holds_since or until, until)
        return round(self.held(attempt, until) / seconds, 4) if attempt.slot is not None and seconds else attempt.share

    def held_so_far(self, status: TrialStatus, now: float) -> float:
        """Returns the GPU time of the trial's open attempt."""
        return self.held(status.open_attempt, now) if status.open_attempt else 0

    def due_since(self, pod: str, scheduled_at: float | None, created_at: float) -> float | None:
        """Returns when an attempt begins to pay for a reused pod. Start-up and idle time go to the next attempt."""
        known = self._pods[pod]
        is_paid_for = any(each.holds_since is not None for each in known.open.values())
        return scheduled_at and max(scheduled_at, created_at if is_paid_for else known.paid_until)

    def awaits_release(self, status: TrialStatus) -> bool:
        """True while the time that an ended attempt's pod takes to go has yet to be counted, which costs a write."""
        attempt, budget = status.attempt, self._spec.budget
        if not (budget and budget.gpu_time and attempt) or attempt.ended_at is None or attempt.released_at is not None:
            return False
        pod = self._pods.get(attempt.pod)
        return pod is None or (
            not pod.open and pod.last == _place_in_line(attempt) and pod.paid_until <= attempt.ended_at + _ROUNDING
        )

    # The whole Tuning

    def spent(self, now: float) -> float:
        """Returns how much of the budget has been used, in its own unit."""
        return self.spent_by_deleted + self._spent.total + self._spent_by_open(now)

    def budget_status(self, now: float) -> BudgetStatus | None:
        if self._spec.budget is None:
            return None
        return BudgetStatus(
            unit=self._spec.budget.unit,
            total=self._spec.budget.total,
            spent=round(self.spent(now), 3),
            by_running_attempts=(running := round(self._spent_by_open(now), 3) or None),
            as_of=running and now,
            deleted_attempts=self._deleted or None if self._spec.budget.gpu_time else None,
            by_deleted_trials=round(self.spent_by_deleted, 3) or None,
        )

    def gpu_seconds(self, now: float) -> dict[TrialPhase, float]:
        """Returns the time of real GPUs, by the present phase of the trials that used them."""
        used = {phase: seconds.total for phase, seconds in self._gpu_seconds.items()}
        used[TrialPhase.RUNNING] += sum(self.held(each, now) for each in self._open.values() if each.gpus)
        return used

    def _spent_by_open(self, now: float) -> float:
        is_in_time = self._spec.budget and self._spec.budget.gpu_time
        counted = (each for index, each in self._open.items() if index >= self._budget_from)
        return sum(self.held(each, now) for each in counted) if is_in_time else 0

    def _note_end(self, name: str, key: tuple[int, int | None], slot: int | None, since: float, until: float) -> None:
        pod = self._pods[name]
        pod.paid_until = max(pod.paid_until, until)
        if slot is not None and key not in pod.seen:
            pod.seen.add(key)
            insort(pod.shared, _Hold(until, since, slot))
            pod.accrued.clear()

    def _accrue(self, pod: _ReusedPod, slot: int, since: float, until: float) -> tuple[float, float, int]:
        holds = pod.shared[bisect_right(pod.shared, (since, math.inf)) :]
        holds += (_Hold(math.inf, at, each.slot or 0) for each in pod.open.values() if (at := each.holds_since))
        changes = [pair for each in holds if each.slot != slot for pair in ((each.since, 1), (each.until, -1))]
        seconds, holders = 0.0, 1
        for at, change in sorted(pair for pair in changes if pair[0] < until):
            if at > since:
                seconds, since = seconds + self.elapsed(since, at) / holders, at
            holders += change
        return since, seconds, holders


def _place_in_line(attempt: Attempt) -> tuple[float, float, int]:
    return attempt.ended_at or 0, attempt.created_at, attempt.slot or 0
