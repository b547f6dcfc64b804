"""One Tuning and its Trials, indexed so that no decision has to scan them all."""

from collections.abc import Iterable

from rungwise import migrations
from rungwise.api import hashes
from rungwise.api.errors import SpecError
from rungwise.api.reasons import INTERRUPTIONS, Reason, TrialPhase
from rungwise.api.spec import LOCK_REMEDY, TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.tuning import Best, Tuning
from rungwise.lifecycle import accepted, names
from rungwise.lifecycle.confirm import Confirmation
from rungwise.lifecycle.costs import Costs, held_so_far
from rungwise.lifecycle.failures import FailureCount
from rungwise.lifecycle.savings import Savings
from rungwise.lifecycle.totals import Totals, is_healthy
from rungwise.reports import secondary, trial_warnings
from rungwise.results.front import Front
from rungwise.results.record import Leaderboard, result_of
from rungwise.results.rivals import Rival
from rungwise.results.search_warnings import Completions
from rungwise.results.table import Ranking, Standings
from rungwise.schedulers import make_scheduler
from rungwise.schedulers.base import Scheduler
from rungwise.search.given_points import within_ranges

_QUEUE_REASONS = (Reason.QUEUED, Reason.SUSPENDED)
_REJECTING_NODES_KEPT = 16


class TuningState:
    """What is stored, for one generation of the spec. Only `put`, `remove` and `enter_rungs` change the indexes.

    `problem` is why that generation is refused. `spec` is then the last accepted one.
    """

    def __init__(self, tuning: Tuning, trials: Iterable[Trial] = (), problem: SpecError | None = None) -> None:
        trials = list(trials)
        self.tuning = tuning
        self.stored = stored = tuning.status
        self.problem = problem or _refusal(tuning)
        self.accepted_spec = stored.accepted_spec if self.problem else accepted.record(tuning.spec)
        self.spec = spec = accepted.in_force(tuning.spec, self.accepted_spec) if self.problem else tuning.spec
        self.template_hash = hashes.template_hash(spec)
        self.constraints_hash = hashes.constraints_hash(spec)
        self.work_hash = hashes.work_hash(spec)
        self.seed = int(hashes.digest(tuning.origin_uid, 8), 16) if spec.search.seed is None else spec.search.seed

        starts_over = not self.problem and _starts_over(tuning, trials)
        self.search_hash = stored.search_hash if self.problem else hashes.search_hash(spec)
        self.meaning_hash = stored.meaning_hash if self.problem else hashes.meaning_hash(spec)
        self.search_is_current = not self.problem or migrations.is_same_search(stored, spec)
        self.warm_start = None if starts_over else stored.warm_start
        self.next_index = max([stored.next_index, *(trial.index + 1 for trial in trials)])
        self.first_index = self.next_index if starts_over and stored.search_hash else stored.first_index
        self.initial_points_run = [] if starts_over else stored.initial_points_run or []
        self.repeats_started = 0 if starts_over else stored.repeats_started
        self._repeats_counted_below = stored.next_index
        self.search_ended_with = stored.search_ended_with
        self.exhausted = self.asks_for_no_more and stored.reason == Reason.SPACE_EXHAUSTED
        try:
            self.scheduler = make_scheduler(spec, None if starts_over else migrations.scheduler_in_force(tuning))
        except SpecError as error:
            self.scheduler, self.problem = Scheduler(spec), self.problem or error
        self._repeat_scheduler = Scheduler(_for_repeats(spec))

        self.standings = Standings(self.scheduler.brackets)
        self.trials = self.standings.trials
        self.leaderboard = Leaderboard(spec.objective)
        self.front, self.confirmation = Front(spec.objective), Confirmation(spec, self.trials, self.leaderboard)
        self.totals = Totals()
        self.savings, self.completions = Savings(spec), Completions(spec)
        self.costs, self.failures = Costs(), FailureCount()
        self.unsettled: set[int] = set()
        """Trials that have no outcome, or a retry that has not been acted on."""
        self.active: set[int] = set()
        """Trials that hold one of the `parallelism` slots."""
        self.queued = Ranking()
        """By index, trials that wait for a slot and for nothing else."""
        self.interrupted = Ranking()
        """By index, trials that the Tuning's end or its budget cancelled. They go on if it is given more."""
        self.failure_times = Ranking()
        self.silences = Ranking()
        """Healthy trials, by their longest silence."""
        self.warned: dict[str, Ranking] = {}
        """By code, the trials that have such a warning."""
        self.meeting_target: set[int] = set()
        """Trials that have met the target, and are running to their end."""
        self.rejecting_nodes: dict[str, float] = {}
        """When each of the latest few nodes that rejected a pod did so."""
        self.last_finished_at = 0.0
        for trial in trials:
            self.put(trial)
        self.spent_by_deleted = self._spent_by_missing_trials()
        """Deleting a Trial gives nothing back to the budget."""

    @property
    def asks_for_no_more(self) -> bool:
        return migrations.asks_for_no_more(self.tuning, self.stored, self.work_hash)

    @property
    def best(self) -> Best | None:
        recorded = self._recorded_best
        if recorded and recorded.runs and self.stored.finished_at is not None and self.lacks_trials:
            return recorded  # The repeats that are left would give another mean.
        return self.confirmation.winner() or self.search_best

    @property
    def search_best(self) -> Best | None:
        """The winner of a Tuning that has ended stays a candidate when its Trial is deleted."""
        recorded, leader = self._recorded_best, self.leaderboard.leader
        deleted = recorded if recorded and recorded.trial_deleted else None
        return self.leaderboard.winner(None if leader is None else self.trials[leader], deleted)

    @property
    def _recorded_best(self) -> Best | None:
        recorded = self.stored.best
        if not (recorded and (recorded.trial_deleted or self.stored.finished_at is not None)):
            return None
        is_deleted = names.trial_index(recorded.trial) not in self.trials
        return recorded.model_copy(update={"trial_deleted": is_deleted or None})

    @property
    def lacks_trials(self) -> bool:
        """Whether Trials have gone since the status was stored."""
        return len(self.trials) < sum(self.stored.trials.to_dict().values())

    @property
    def target_reached(self) -> bool:
        best = self.search_best if self.spec.objective.target is not None else None
        return best is not None and not best.provisional and self.spec.objective.is_met_by(best.value, best.metrics)

    @property
    def trials_started(self) -> int:
        return self.next_index - self.first_index - self.repeats_started

    @property
    def trials_under_way(self) -> int:
        """Like `trials_started`, without repeats."""
        return len(self.standings.live) - len(self.confirmation.live)

    @property
    def trials_left(self) -> int:
        return 0 if self.exhausted else max(0, (self.spec.max_trials or 2**53) - self.trials_started)

    @property
    def spent_by_trials(self) -> float:
        """Of the budget, without deleted Trials and the time of open attempts."""
        budget, totals = self.spec.budget, self.totals
        if budget is None or budget.gpu_time:
            return totals.held_seconds.total if budget else 0
        return totals.steps_used.total + totals.stepless * min(1, self.spec.max_steps or 1)

    def in_search(self, trial: Trial) -> bool:
        return trial.index >= self.first_index

    def scheduler_of(self, trial: Trial) -> Scheduler:
        return self._repeat_scheduler if trial.is_repeat else self.scheduler

    def bracket_of(self, trial: Trial) -> int:
        return self.scheduler_of(trial).bracket(max(0, trial.index - self.first_index))

    def rungs_of(self, trial: Trial) -> tuple[float, ...]:
        return self.scheduler_of(trial).brackets[self.bracket_of(trial)]

    def seed_of(self, trial: Trial | None) -> int:
        """Below 2^31, which every library takes. Those of repeats lie far apart, since scripts add their rank."""
        return (self.seed + (1_000_003 * (trial.index + 1) if trial and trial.is_repeat else 0)) % 2**31

    def latest_failures(self, count: int) -> list[int]:
        return [self.failure_times.index(-place) for place in range(1, min(count, len(self.failure_times)) + 1)]

    def put(self, trial: Trial) -> None:
        """Take in a Trial as it is stored."""
        if old := self.trials.get(trial.index):
            self._count(old, -1)
        if not trial.is_repeat:
            self.standings.revision += old is None or _milestones(old) != _milestones(trial)
        elif old is None and trial.index >= max(self._repeats_counted_below, self.first_index):
            self.repeats_started += 1
        self.trials[trial.index] = trial
        self.next_index = max(self.next_index, trial.index + 1)
        self.last_finished_at = max(self.last_finished_at, trial.status.finished_at or 0)
        if rejection := trial.status.rejection:
            known = self.rejecting_nodes | {rejection.node: rejection.at}
            self.rejecting_nodes = dict(sorted(known.items(), key=lambda item: item[1])[-_REJECTING_NODES_KEPT:])
        self._count(trial, +1)
        self._index(trial, present=True)

    def remove(self, index: int, now: float) -> None:
        if trial := self.trials.pop(index, None):
            self.standings.revision += 1
            before = self.spent_by_trials
            self._count(trial, -1)
            self._index(trial, present=False)
            self.spent_by_deleted += before - self.spent_by_trials
            if self.spec.budget and self.spec.budget.gpu_time:
                self.spent_by_deleted += held_so_far(trial.status, now)

    def enter_rungs(self, trial: Trial, present: bool = True) -> None:
        """Make the rungs hold this trial's values. Called ahead of a write, so that the next judgment counts them."""
        if not self.in_search(trial) or trial.is_repeat:
            return
        objective = self.spec.objective
        status, bracket = trial.status, self.bracket_of(trial)
        results = {result.step: result for result in status.rungs} if present else {}
        for step in self.scheduler.brackets[bracket]:
            rung, result = self.standings.rungs[bracket, step], results.get(step)
            rung.losses.set(trial.index, objective.loss(result.value) if result else None)
            if result and not objective.is_plain:
                rung.rivals[trial.index] = Rival(objective.loss(result.value), secondary.assess(objective, result))
            else:
                rung.rivals.pop(trial.index, None)
            _mark(rung.passed, trial.index, bool(result and result.passed))

    def _spent_by_missing_trials(self) -> float:
        budget, recorded = self.spec.budget, self.stored.budget
        if budget is None or recorded is None or recorded.unit != budget.unit:
            return 0
        unaccounted = recorded.spent - (recorded.by_running_attempts or 0) - self.spent_by_trials
        return max(recorded.by_deleted_trials or 0, unaccounted if self.lacks_trials else 0)

    def _count(self, trial: Trial, sign: int) -> None:
        self.totals.add(trial.status, self.in_search(trial), sign)
        if not self.in_search(trial):  # An abandoned search did cost what it used, but saved nothing.
            return
        self.costs.add(trial, sign)
        if not trial.is_repeat:
            self.savings.add(trial.status, sign)
            self.completions.add(trial.status, sign)
        for code in trial_warnings.by_code(trial.status):
            self.warned.setdefault(code, Ranking()).set(trial.index, trial.index if sign > 0 else None)
            if not self.warned[code]:
                del self.warned[code]

    def _index(self, trial: Trial, present: bool) -> None:
        status, index = trial.status, trial.index
        unfinished = present and not status.finished
        queued = unfinished and status.reason in _QUEUE_REASONS
        failed = present and status.phase is TrialPhase.FAILED
        _mark(self.unsettled, index, unfinished or (present and trial.retry_is_due))
        _mark(self.active, index, unfinished and not queued and status.phase is not TrialPhase.PAUSED)
        self.failure_times.set(index, status.finished_at if failed else None)
        if not self.in_search(trial):
            return
        _mark(self.standings.live, index, unfinished)
        _mark(self.standings.succeeded, index, present and status.phase is TrialPhase.SUCCEEDED)
        self.queued.set(index, index if queued else None)
        interrupted = present and status.reason in INTERRUPTIONS and not trial.spec.stop
        self.interrupted.set(index, index if interrupted else None)
        self.silences.set(index, status.longest_silence if present and is_healthy(status) else None)
        if trial.is_repeat:
            self.confirmation.put(trial, present)
        else:
            self._index_result(trial, present)

    def _index_result(self, trial: Trial, present: bool) -> None:
        status, index, objective = trial.status, trial.index, self.spec.objective
        result = result_of(objective, status) if present and status.final and status.open_attempt else None
        _mark(self.meeting_target, index, result is not None and objective.is_met_by(result.value, result.metrics))
        failed = present and status.phase is TrialPhase.FAILED
        stopped = present and status.reason == Reason.BELOW_CUTOFF and not trial.spec.stop
        is_allowed = status.constraints_hash == self.constraints_hash and (
            not (failed or stopped) or within_ranges(self.spec.parameters, trial.spec.params)
        )
        _mark(self.standings.stopped, index, stopped and is_allowed)
        self.failures.put(index, present and is_allowed and status.template_hash == self.template_hash, failed)
        if present:
            self.leaderboard.put(trial)
        else:
            self.leaderboard.remove(index)
        self.front.put(trial, present)

        self.enter_rungs(trial, present)
        bracket = self.bracket_of(trial)
        waits = present and status.reason == Reason.AT_RUNG and status.rungs[-1]
        for step in self.scheduler.brackets[bracket] if self.scheduler.may_pause else ():
            waiting_loss = self.spec.objective.loss(waits.value) if waits and waits.step == step else None
            self.standings.rungs[bracket, step].waiting.set(index, waiting_loss)


def _for_repeats(spec: TuningSpec) -> TuningSpec:
    """Nothing stops a repeat early. Without maxSteps, though, the target may be all that ends its training."""
    changes: dict[str, object] = {"settled": [], "target": None if spec.max_steps else spec.objective.target}
    return spec.model_copy(update={"objective": spec.objective.model_copy(update=changes)})


def _milestones(trial: Trial) -> tuple[int, float | None]:
    return len(trial.status.rungs), trial.status.finished_at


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


def _starts_over(tuning: Tuning, trials: list[Trial]) -> bool:
    """New ranges do too, while there is nothing to keep: the old ones may be why every trial has failed."""
    stored = tuning.status
    if not migrations.is_same_search(stored, tuning.spec):
        return True
    if stored.spec_locked or stored.search_hash == hashes.search_hash(tuning.spec):
        return False
    statuses = (trial.status for trial in trials if trial.index >= stored.first_index)
    return not any(
        each.phase is TrialPhase.RUNNING or each.value is not None or each.reason == Reason.INFEASIBLE
        for each in statuses
    )


def _mark(members: set[int], index: int, is_member: bool) -> None:
    if is_member:
        members.add(index)
    else:
        members.discard(index)
