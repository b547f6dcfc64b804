"""One Tuning and its Trials, indexed so that no decision has to scan them all."""

from collections.abc import Iterable
from typing import NamedTuple

from rungwise import migrations
from rungwise.api import hashes
from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import LOCK_REMEDY
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Best, BudgetStatus, Tuning, TuningStatus, WarmStartSource
from rungwise.api.warnings import STOPS
from rungwise.lifecycle import accepted, names
from rungwise.lifecycle.confirm import Confirm
from rungwise.lifecycle.ledger import Ledger
from rungwise.lifecycle.revisions import Revisions
from rungwise.lifecycle.slots import Slots
from rungwise.lifecycle.totals import Totals
from rungwise.results.record import Role, TrialResult
from rungwise.results.table import Table
from rungwise.schedulers import make_scheduler
from rungwise.schedulers.base import Scheduler
from rungwise.search.given_points import within_ranges

_INITIAL_POINTS_KEPT = 100
_TRIALS_TO_SHOW_A_FAULT = 5


class Hashes(NamedTuple):
    template: str
    constraints: str | None
    work: str
    search: str | None
    meaning: str | None


class TuningState:
    """Holds what is stored, for one generation of the spec. Nothing but its own methods changes it.

    `problem` is why that generation is refused. `spec` is then the last accepted one.
    """

    def __init__(self, tuning: Tuning, trials: Iterable[Trial] = (), problem: SpecError | None = None) -> None:
        trials, stored = list(trials), tuning.status
        self.tuning, self.stored, self.problem = tuning, stored, problem or _refusal(tuning)
        searched = [trial.status for trial in trials if trial.index >= stored.first_index]
        self.revisions = Revisions(tuning.spec, stored, searched, is_refused=self.problem is not None)
        self.is_outdated = False
        """True once a trial has shown a change of revision, which only a new state can deal with."""
        starts_over, restarts = not self.problem and _starts_over(tuning, searched), False
        if (change := self.revisions.change) and not starts_over:
            if not _has_results(stored, searched):
                starts_over = any(each.runs or each.phase is TrialPhase.RUNNING for each in searched)
                self.revisions.drop_unused(has_run=starts_over)
            elif self.revisions.answer == "ask":
                self.problem = change.question()
            else:
                starts_over = restarts = self.revisions.answer == "restart"
        self.accepted_spec = stored.accepted_spec if self.problem else accepted.record(tuning.spec)
        self.spec = spec = accepted.in_force(tuning.spec, self.accepted_spec) if self.problem else tuning.spec
        self.hashes = Hashes(
            hashes.template_hash(spec),
            hashes.constraints_hash(spec),
            hashes.work_hash(spec),
            stored.search_hash if self.problem else hashes.search_hash(spec),
            stored.meaning_hash if self.problem else hashes.meaning_hash(spec),
        )
        self.seed = int(hashes.digest(tuning.origin_uid, 8), 16) if spec.search.seed is None else spec.search.seed
        self.next_index = max([stored.next_index, *(trial.index + 1 for trial in trials)])
        self.budget_from = self.next_index if restarts else stored.budget_from or 0
        if starts_over:
            first_index = self.next_index if stored.search_hash else stored.first_index
            stored = TuningStatus(first_index=first_index, next_index=stored.next_index)
        self.first_index, self.warm_start = stored.first_index, stored.warm_start
        if not self.problem:
            self.revisions.accept(self.first_index)
        self.initial_points_run = stored.initial_points_run or []
        self.exhausted = self._ended_exhausted()
        self.sampler = migrations.sampler_in_force(tuning.model_copy(update={"spec": spec}))
        try:
            self.scheduler = make_scheduler(spec, None if starts_over else migrations.scheduler_in_force(tuning))
        except SpecError as error:
            self.scheduler, self.problem = Scheduler(spec), self.problem or error

        self.trials: dict[int, Trial] = {}
        self.slots, self.totals = Slots(), Totals(spec)
        self.table = Table(spec.objective, self.scheduler.brackets)
        self.confirm = Confirm(spec, self.table, stored)
        self.ledger = Ledger(spec, self.stored.downtime or [], self.budget_from)
        for trial in trials:
            self.put(trial)
        self.ledger.carry_over(None if restarts else self.stored.budget, lacks_trials=len(trials) < self.next_index)

    def successor(self, tuning: Tuning, problem: SpecError | None, budget: BudgetStatus | None) -> "TuningState":
        """Returns the state for a new generation of the spec, with all that the stored status has yet to show."""
        is_same_search = self.recorded is self.stored  # If not, the new state decides again whether to start over.
        ahead = {
            "next_index": self.next_index,
            "initial_points_run": self.initial_points_run if is_same_search else self.stored.initial_points_run,
            "repeats_started": self.confirm.started if is_same_search else self.stored.repeats_started,
            "accepted_spec": self.accepted_spec,
            "downtime": self.ledger.downtime,
            "budget": (is_same_search and budget) or self.stored.budget,
        }
        tuning.status = self.stored.model_copy(update=ahead)
        state = TuningState(tuning, self.trials.values(), problem)
        state.note_stored(self.stored)
        return state

    # Changes

    def put(self, trial: Trial) -> None:
        """Takes in a Trial as it is stored."""
        status, role = trial.status, self.role_of(trial)
        if old := self.trials.get(trial.index):
            self.totals.add(old, role, -1)
            self.ledger.add(old, role, -1)
        self.trials[trial.index] = trial
        self.note_created(trial.index)
        self.is_outdated |= role is not Role.ABANDONED and self.revisions.note_image(status) and not self.problem
        self.totals.add(trial, role, +1)
        self.ledger.add(trial, role, +1)
        self.ledger.note_holds(trial.index, status)
        self.slots.put(trial, role is not Role.ABANDONED, present=True)
        is_allowed, result = self._is_allowed(trial), TrialResult.of(self.spec.objective, trial, role)
        self.table.put(result, self.bracket_of(trial), may_go_on=is_allowed and not trial.spec.stop)
        if role is Role.REPEAT:
            self.confirm.put(result)
        elif role is Role.SEARCH:
            is_current = is_allowed and status.template_hash == self.hashes.template
            self.totals.failures.put(trial.index, is_current, status.phase is TrialPhase.FAILED)

    def remove(self, index: int, now: float) -> None:
        trial = self.trials.pop(index)
        self.totals.add(trial, self.role_of(trial), -1)
        self.totals.failures.put(index, tried=False, failed=False)
        self.ledger.write_off(trial, self.role_of(trial), now)
        self.slots.put(trial, self.in_search(trial), present=False)
        self.confirm.remove(self.table.rows[index])
        self.table.remove(index, self.bracket_of(trial))
        self.exhausted = self._ended_exhausted()

    def enter_rungs(self, trial: Trial, status: TrialStatus | None) -> None:
        """Makes the rungs hold the values of a status that is about to be written, or with None the stored ones."""
        if self.role_of(trial) is Role.SEARCH and (stored := self.trials.get(trial.index)):
            self.table.enter_rungs(trial.index, self.bracket_of(trial), (status or stored.status).rungs)

    def note_stored(self, status: TuningStatus) -> None:
        self.stored = status
        self.confirm.note_stored(self.recorded)

    def note_created(self, index: int) -> None:
        self.next_index = max(self.next_index, index + 1)

    def note_exhausted(self) -> None:
        self.exhausted = True

    def note_initial_point(self, key: str) -> None:
        if key not in self.initial_points_run:
            self.initial_points_run = [*self.initial_points_run[-_INITIAL_POINTS_KEPT:], key]

    def note_warm_start(self, sources: list[WarmStartSource]) -> None:
        self.warm_start = sources or None

    def refuse(self, problem: SpecError) -> None:
        self.problem = problem

    # Questions

    @property
    def recorded(self) -> TuningStatus:
        """Returns what the stored status says of the present search, which is nothing just after it started over."""
        return self.stored if self.stored.first_index == self.first_index else TuningStatus()

    @property
    def is_stored(self) -> bool:
        """True once the status says which search and revision new Trials belong to."""
        stored = self.stored
        is_same_search = (stored.search_hash, stored.first_index) == (self.hashes.search, self.first_index)
        return is_same_search and (stored.revisions[-1].id if stored.revisions else None) == self.revisions.current

    @property
    def asks_for_no_more(self) -> bool:
        return migrations.asks_for_no_more(self.tuning, self.recorded, self.hashes.work)

    @property
    def search_is_current(self) -> bool:
        """False while an edit that would make another search of it is refused."""
        return not self.problem or migrations.is_same_search(self.stored, self.spec)

    @property
    def lacks_trials(self) -> bool:
        """True if Trials have gone since the status was stored."""
        return len(self.trials) < sum(self.stored.trials.to_dict().values())

    @property
    def best(self) -> Best | None:
        return self.confirm.winner() or self.search_best

    @property
    def search_best(self) -> Best | None:
        """The winner of a Tuning that has ended stays a candidate when its Trial is deleted."""
        leader, recorded = self.table.winner, self.recorded.best
        if not recorded or names.trial_index(recorded.trial) in self.trials:
            return leader
        if not (recorded.trial_deleted or self.stored.finished_at) or (leader and recorded.runs and self.spec.confirm):
            return leader  # A mean of repeats is not compared with one run. `confirm` has that finalist.
        if leader and recorded.cut_short and self.table.expects_closing:
            return leader
        both = filter(None, [recorded.model_copy(update={"trial_deleted": True}), leader])
        return min(both, key=lambda best: (best.provisional, self.spec.objective.loss(best.value)))

    @property
    def trials_started(self) -> int:
        return self.next_index - self.first_index - self.confirm.started

    @property
    def trials_left(self) -> int:
        return 0 if self.exhausted else max(0, (self.spec.max_trials or 2**53) - self.trials_started)

    def in_search(self, trial: Trial) -> bool:
        return trial.index >= self.first_index

    def role_of(self, trial: Trial) -> Role:
        return Role.ABANDONED if not self.in_search(trial) else Role.REPEAT if trial.is_repeat else Role.SEARCH

    def scheduler_of(self, trial: Trial) -> Scheduler:
        return self.confirm.scheduler if trial.is_repeat else self.scheduler

    def bracket_of(self, trial: Trial) -> int:
        return self.scheduler_of(trial).bracket(max(0, trial.index - self.first_index))

    def rungs_of(self, trial: Trial) -> tuple[float, ...]:
        return self.scheduler_of(trial).brackets[self.bracket_of(trial)]

    def seed_of(self, trial: Trial | None) -> int:
        """Seeds are below 2^31, as libraries need. Those of repeats lie far apart: scripts add their rank."""
        return (self.seed + (1_000_003 * (trial.index + 1) if trial and trial.is_repeat else 0)) % 2**31

    def _ended_exhausted(self) -> bool:
        return self.asks_for_no_more and self.stored.reason == Reason.SPACE_EXHAUSTED

    def _is_allowed(self, trial: Trial) -> bool:
        """False if the trial ran under other constraints, or has ended at a point that is now out of range."""
        has_ended = trial.status.phase is TrialPhase.FAILED or trial.status.reason == Reason.BELOW_CUTOFF
        is_in_range = not has_ended or within_ranges(self.spec.parameters, trial.spec.params)
        return is_in_range and trial.status.constraints_hash == self.hashes.constraints


def _refusal(tuning: Tuning) -> SpecError | None:
    try:
        make_scheduler(tuning.spec)
    except SpecError as error:
        return error
    if tuning.status.spec_locked and not migrations.is_same_search(tuning.status, tuning.spec):
        message = (
            "this edit would change what the stored results mean, or whether pods are reused. So does a choice "
            f"that goes from whole numbers to floats (set its type). Undo it. Or: {LOCK_REMEDY}."
        )
        return SpecError("spec", message)
    return None


def _has_results(stored: TuningStatus, searched: list[TrialStatus]) -> bool:
    """Values that rest on a guess are no results to protect."""
    if stored.reason == Reason.AMBIGUOUS_RESULT:
        sound = [each for each in searched if each.finished and not STOPS.intersection(each.warning_codes or ())]
        return sum(each.value is not None for each in sound) > _TRIALS_TO_SHOW_A_FAULT
    return stored.best is not None or any(each.value is not None or each.rungs for each in searched)


def _starts_over(tuning: Tuning, searched: list[TrialStatus]) -> bool:
    """New ranges start it over too, while there is nothing to keep: the old ones may be why every trial failed."""
    stored = tuning.status
    if not migrations.is_same_search(stored, tuning.spec):
        return True
    if stored.spec_locked or stored.search_hash == hashes.search_hash(tuning.spec):
        return False
    return not any(
        each.phase is TrialPhase.RUNNING or each.value is not None or each.reason == Reason.INFEASIBLE
        for each in searched
    )
