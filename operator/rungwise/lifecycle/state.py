"""One Tuning and its Trials, indexed so that no decision has to scan them all."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import Best, Tuning
from rungwise.lifecycle import accepted, names
from rungwise.schedulers import make_scheduler
from rungwise.schedulers.base import Scheduler
from rungwise.schedulers.standings import Ranking, Standings

_QUEUE_REASONS = (Reason.QUEUED, Reason.SUSPENDED)


class TuningState:
    """A cache of what is stored, for one generation of the spec. `problem` is what makes that spec invalid."""

    def __init__(self, tuning: Tuning, trials: Iterable[Trial] = (), problem: SpecError | None = None) -> None:
        trials = list(trials)
        self.tuning = tuning
        self.stored = tuning.status
        self.problem = problem or _refusal(tuning)
        self.accepted_spec = self.stored.accepted_spec if self.problem else accepted.record(tuning.spec)
        self.spec = accepted.in_force(tuning.spec, self.accepted_spec) if self.problem else tuning.spec
        self.template_hash = names.template_hash(self.spec)
        self.constraints_hash = names.constraints_hash(self.spec)
        self.work_hash = names.work_hash(self.spec)
        seed = self.spec.search.seed
        self.seed = int(names.digest(tuning.metadata.uid, 8), 16) if seed is None else seed
        try:
            self.scheduler = make_scheduler(self.spec)
        except SpecError:
            self.scheduler = Scheduler(self.spec)
        self.next_index = max([self.stored.next_index, *(trial.index + 1 for trial in trials)])
        self.first_index = self.stored.first_index
        self.search_hash = self.stored.search_hash
        self._adopt_search_fields()
        self.exhausted = self.asks_for_no_more and self.stored.reason == Reason.SPACE_EXHAUSTED
        self.last_finished_at = 0.0

        self.standings = Standings()
        self.trials = self.standings.trials
        self.active: set[int] = set()
        """Trials that hold one of the `parallelism` slots."""
        self.queued = Ranking()
        """Trials that wait for a slot, and for nothing else."""
        self.interrupted = Ranking()
        """By index, trials that the Tuning's end cancelled. They go on if it carries on."""
        self.contenders = Ranking()
        """By loss, trials with a value that have neither succeeded nor failed."""
        self.tried = Ranking()
        """By index, the trials of the present search, template and constraints."""
        self.failures = Ranking()
        """Those of them that failed."""
        self.failure_times = Ranking()
        self.silences = Ranking()
        self.changes_to_failures = 0
        self.failure_verdict: tuple[int, str | None] = (-1, None)
        self.counts: Counter[tuple[TrialPhase, str]] = Counter()
        self.totals: defaultdict[str, float] = defaultdict(float)
        self.warned: set[int] = set()
        for trial in trials:
            self.put(trial)

    def _adopt_search_fields(self) -> None:
        wanted = names.search_hash(self.spec)
        self.search_is_current = self.search_hash == wanted
        if self.search_is_current or self.problem:
            return
        if self.search_hash is not None:
            self.first_index = self.next_index
        self.search_hash, self.search_is_current = wanted, True

    @property
    def asks_for_no_more(self) -> bool:
        """Whether the spec is still the one that the Tuning ended with, or differs in nothing that gives it work."""
        if self.stored.ended_with is None:
            return self.stored.observed_generation == self.tuning.metadata.generation
        return self.stored.ended_with == self.work_hash

    @property
    def best(self) -> Best | None:
        """The winner of a Tuning that has ended stays a candidate when its Trial is deleted."""
        candidates, recorded, objective = [], self.stored.best, self.spec.objective
        was_kept = recorded and (recorded.trial_deleted or self.stored.finished_at is not None)
        if recorded and was_kept and names.trial_index(recorded.trial) not in self.trials:
            candidates.append(recorded.model_copy(update={"trial_deleted": True}))
        if ranking := self.standings.succeeded or self.contenders:
            trial = self.trials[ranking.index(0)]
            point = trial.status.best if objective.select == "best" else trial.status.last
            assert point is not None
            candidates.append(
                Best(
                    trial=trial.name,
                    value=point.value,
                    step=point.step,
                    params=trial.spec.params,
                    checkpoint=point.checkpoint,
                    provisional=not self.standings.succeeded,
                )
            )
        return min(candidates, key=lambda best: (best.provisional, objective.loss(best.value)), default=None)

    @property
    def target_reached(self) -> bool:
        best = self.best if self.spec.objective.target is not None else None
        return best is not None and not best.provisional and self.spec.objective.is_met_by(best.value)

    def in_search(self, trial: Trial) -> bool:
        return trial.index >= self.first_index

    def bracket_of(self, trial: Trial) -> int:
        return self.scheduler.bracket(max(0, trial.index - self.first_index))

    def rungs_of(self, trial: Trial) -> tuple[float, ...]:
        return self.scheduler.brackets[self.bracket_of(trial)]

    @property
    def trials_left(self) -> int:
        if self.exhausted:
            return 0
        return max(0, (self.spec.max_trials or 2**53) - (self.next_index - self.first_index))

    def count(self, phase: TrialPhase) -> int:
        return sum(number for (counted, _), number in self.counts.items() if counted is phase)

    def put(self, trial: Trial) -> None:
        """Take in a Trial as it is stored."""
        if old := self.trials.get(trial.index):
            self._tally(old, -1)
        self.trials[trial.index] = trial
        self.next_index = max(self.next_index, trial.index + 1)
        self.last_finished_at = max(self.last_finished_at, trial.status.finished_at or 0)
        self._tally(trial, +1)
        self._file(trial, present=True)
        self.enter_rungs(trial)

    def remove(self, index: int) -> None:
        if trial := self.trials.pop(index, None):
            self._tally(trial, -1)
            self._file(trial, present=False)
            self.enter_rungs(trial, present=False)

    def enter_rungs(self, trial: Trial, present: bool = True) -> None:
        """Make the rungs hold this trial's values. Called ahead of a write, so that the next judgment counts them."""
        if not self.in_search(trial):
            return
        status, bracket = trial.status, self.bracket_of(trial)
        results = {result.step: result for result in status.rungs} if present else {}
        for step in self.scheduler.brackets[bracket]:
            rung, result = self.standings.rungs[bracket, step], results.get(step)
            rung.losses.set(trial.index, self.spec.objective.loss(result.value) if result else None)
            _mark(rung.passed, trial.index, bool(result and result.passed))

    def _file(self, trial: Trial, present: bool) -> None:
        status, index, loss = trial.status, trial.index, self.spec.objective.loss
        unfinished = present and not status.finished
        queued = unfinished and status.reason in _QUEUE_REASONS
        _mark(self.active, index, unfinished and not queued and status.phase is not TrialPhase.PAUSED)
        failed = present and status.phase is TrialPhase.FAILED
        self.failure_times.set(index, status.finished_at if failed else None)
        if not self.in_search(trial):
            return
        _mark(self.standings.live, index, unfinished)
        _mark(self.warned, index, present and bool(status.warnings))
        self.queued.set(index, index if queued else None)
        interrupted = present and status.reason == Reason.TUNING_ENDED and not trial.spec.stop
        self.interrupted.set(index, index if interrupted else None)

        score = loss(status.value) if present and status.value is not None and not failed else None
        succeeded = status.phase is TrialPhase.SUCCEEDED
        self.standings.succeeded.set(index, score if succeeded else None)
        self.contenders.set(index, None if succeeded else score)
        self.silences.set(index, status.longest_silence if present and _is_healthy(trial) else None)

        tried = present and (status.template_hash, status.constraints_hash) == (
            self.template_hash,
            self.constraints_hash,
        )
        if (index in self.failures) != (tried and failed) or (index in self.tried and not tried):
            self.changes_to_failures += 1
        self.tried.set(index, index if tried else None)
        self.failures.set(index, index if tried and failed else None)

        bracket = self.bracket_of(trial)
        waits = unfinished and status.reason == Reason.AT_RUNG and status.rungs[-1]
        for step in self.scheduler.brackets[bracket] if self.scheduler.may_pause else ():
            waiting_loss = loss(waits.value) if waits and waits.step == step else None
            self.standings.rungs[bracket, step].waiting.set(index, waiting_loss)

    def _tally(self, trial: Trial, sign: int) -> None:
        status = trial.status
        self.counts[status.phase, status.reason or ""] += sign
        amounts = {
            "steps_used": status.steps_used,
            f"gpu_seconds:{status.phase}": status.gpu_seconds,
            "stalls": status.stalls,
            "disruptions": status.disruptions,
        }
        if self.in_search(trial):  # An abandoned search did cost what it used, but saved nothing.
            if status.phase is TrialPhase.PRUNED and self.spec.max_steps:
                amounts["steps_saved"] = max(0, self.spec.max_steps - (status.step or 0))
            amounts["with_objective"] = bool(status.last or status.rungs)
            amounts["with_progress"] = _is_healthy(trial) and bool(status.rungs or " " in (status.curve or ""))
        for name, amount in amounts.items():
            self.totals[name] += sign * amount


def _refusal(tuning: Tuning) -> SpecError | None:
    try:
        make_scheduler(tuning.spec)
    except SpecError as error:
        return error
    if tuning.status.spec_locked and tuning.status.search_hash != names.search_hash(tuning.spec):
        return SpecError(
            "spec", "the fields that define the search cannot change once results are stored. Undo the edit."
        )
    return None


def _is_healthy(trial: Trial) -> bool:
    status = trial.status
    return status.phase is TrialPhase.SUCCEEDED or status.reason in (Reason.BELOW_CUTOFF, Reason.AT_RUNG)


def _mark(members: set[int], index: int, is_member: bool) -> None:
    if is_member:
        members.add(index)
    else:
        members.discard(index)
