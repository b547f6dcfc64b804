"""Sums up a TuningState as its Tuning's status."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rungwise.api.base import show
from rungwise.api.reasons import BLOCKERS, CAPACITY_BLOCKERS, NEEDS_AN_EDIT, Reason, TrialPhase, TuningPhase
from rungwise.api.tuning import Condition, OutcomeCount, RungSummary, Tally, TrialCounts, TuningStatus
from rungwise.lifecycle import ambiguity, budget, learning, warm_start, warnings
from rungwise.lifecycle.attempt import Blocker
from rungwise.lifecycle.endings import (
    Ending,
    active_seconds,
    forced_ending,
    is_at_rest,
    latest_failure,
    stored_ending,
    target_ending,
)
from rungwise.lifecycle.moves import capacity, wanted_move
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.reports import bounds
from rungwise.results import front, significance

_MAX_WARNINGS = 8
# What stays as the record of a finished Tuning when its Trials are deleted.
_FROM_TRIALS = {"trials", "rungs", "front", "confirmation", "progress_timeout"}
_FROM_TRIALS |= {"steps_used", "steps_saved", "gpu_seconds", "gpu_seconds_saved", "training_share"}


@dataclass(frozen=True)
class _Phase:
    phase: TuningPhase
    reason: str
    message: str
    progressing: bool = False


def summarize(
    state: TuningState,
    now: float,
    tidying: bool = False,
    notes: Sequence[str] = (),
    blocker: Blocker | None = None,
    advice: Sequence[str] = (),
) -> TuningStatus:
    """`tidying` is true while what is left of ended trials is dealt with. `blocker` is one that no trial shows."""
    stored, recorded = state.stored, state.recorded
    current = _phase(state, now, tidying, blocker)
    ended = current.phase in (TuningPhase.SUCCEEDED, TuningPhase.FAILED) and current.reason not in NEEDS_AN_EDIT
    ended |= current.reason == Reason.REVISION_CHANGED and is_at_rest(state)  # Its record stays while it waits.
    is_ambiguous = current.reason == Reason.AMBIGUOUS_RESULT
    clock_runs = current.phase in (TuningPhase.PENDING, TuningPhase.RUNNING)
    finished_at = stored.finished_at if is_at_rest(state) else max(now, state.slots.last_finished_at)
    status = TuningStatus(
        observed_generation=state.tuning.metadata.generation,
        phase=current.phase,
        reason=current.reason,
        message=bounds.head(current.message),
        conditions=_conditions(state, current, now),
        scheduler=stored.scheduler if state.problem else state.scheduler.name,
        sampler=state.sampler,
        warnings=_warnings(state, current, notes),
        advice=_bounded([*advice, *warnings.advice(state)]),
        accepted_spec=state.accepted_spec,
        revisions=state.revisions.history.copy() or None,
        revision_parts=state.revisions.parts,
        budget_from=state.budget_from or None,
        spec_locked=not is_ambiguous and is_locked(state),
        search_hash=state.hashes.search,
        meaning_hash=state.hashes.meaning,
        warm_start=state.warm_start,
        first_index=state.first_index,
        next_index=state.next_index,
        initial_points_run=state.initial_points_run or None,
        repeats_started=state.confirm.started,
        search_ended_with=state.confirm.search_ended_with,
        front=front.entries(state.spec.objective, [state.table.rows[index] for index in state.table.front.spread()])
        or None,
        confirmation=state.confirm.finalists() or None,
        started_at=stored.started_at or (now if clock_runs else None),
        finished_at=finished_at if ended else None,
        ended_with=((stored_ending(state) and stored.ended_with) or state.hashes.work) if ended else None,
        active_seconds=recorded.active_seconds if clock_runs else round(active_seconds(state, now), 3),
        active_since=(recorded.active_since or now) if clock_runs else None,
        downtime=state.ledger.downtime or None,
        origin_uid=stored.origin_uid,
        installed=stored.installed,
    ).model_copy(update=figures(state, now) | {"progress_timeout": progress_timeout(state)})
    if not ended:
        status.tally, status.best = None, None if is_ambiguous else status.best or state.table.best_feasible_step
    if ended and is_at_rest(state) and state.lacks_trials:
        kept = _FROM_TRIALS if state.problem else {*_FROM_TRIALS, "warnings", "advice"}
        status.tally = stored.tally or status.tally
        return status.model_copy(update={name: getattr(stored, name) for name in kept})
    return status


def is_locked(state: TuningState) -> bool:
    """True once there are results, whose meaning no edit may change."""
    return state.stored.spec_locked or (state.search_is_current and state.totals.with_objective > 0)


def figures(state: TuningState, now: float) -> dict[str, object]:
    """Returns the fields of the status that are sums over its trials."""
    totals, used = state.totals, state.ledger.gpu_seconds(now)
    counts = sorted((outcome, count) for outcome, count in totals.trials.items() if count)
    return {
        "trials": TrialCounts(**{phase.lower(): totals.count(phase) for phase in TrialPhase}),
        "rungs": _rungs(state),
        "best": state.best,
        "steps_used": round(state.ledger.steps_used.total, 6),
        "steps_saved": round(state.ledger.savings.steps, 6),
        "gpu_seconds": round(sum(used.values()), 1),
        "gpu_seconds_saved": round(gpu_seconds_saved(state), 1),
        "training_share": None if (share := state.ledger.costs.training_share) is None else round(share, 2),
        "budget": state.ledger.budget_status(now),
        "tally": Tally(
            outcomes=[OutcomeCount(phase=phase, reason=reason, trials=count) for (phase, reason), count in counts],
            gpu_seconds={phase.value: rounded for phase, seconds in used.items() if (rounded := round(seconds, 3))},
            stalls=totals.stalls,
            disruptions=totals.disruptions,
        ),
    }


def waiting_for_restore(state: TuningState, obstacle: str, generation: int, now: float) -> TuningStatus:
    """All else stays as it is stored, since that may have come from the backup."""
    if state.stored.finished_at is not None:
        return state.stored.model_copy(update={"advice": _bounded([obstacle])})
    waiting = _Phase(TuningPhase.PENDING, Reason.RESTORE_INCOMPLETE, bounds.head(obstacle))
    changes = {"phase": waiting.phase, "reason": waiting.reason, "message": waiting.message}
    conditions = [
        each.model_copy(update={"observed_generation": generation}) for each in _conditions(state, waiting, now)
    ]
    return state.stored.model_copy(update=changes | {"conditions": conditions, "observed_generation": generation})


def gpu_seconds_saved(state: TuningState) -> float:
    """Nothing is saved where a clone trains on in a pruned trial's place."""
    return 0 if state.scheduler.makes_clones else state.ledger.savings.seconds(per_gpu=True)


def blocked_trials(state: TuningState) -> list[Blocker]:
    """Returns what blocks each trial that has a slot but cannot start, the most serious first."""
    statuses = (state.trials[index].status for index in sorted(state.slots.active))
    blockers = [Blocker(Reason(each.reason), each.message or "") for each in statuses if each.reason in BLOCKERS]
    return sorted(blockers, key=lambda each: each.reason in CAPACITY_BLOCKERS)


def held_back_by(blocker: Blocker) -> str:
    return f"Held back by {blocker.reason}: {blocker.message}"


def _phase(state: TuningState, now: float, tidying: bool, blocker: Blocker | None) -> _Phase:
    if ending := stored_ending(state):
        return _Phase(ending.phase, ending.reason, ending.message)
    running = state.totals.count(TrialPhase.RUNNING)
    busy = TuningPhase.RUNNING if running or state.stored.phase is not TuningPhase.PENDING else TuningPhase.PENDING
    if state.problem and state.problem.reason is Reason.REVISION_CHANGED:
        return _Phase(busy if running else TuningPhase.FAILED, state.problem.reason, str(state.problem))
    if (question := ambiguity.question(state)) and not state.problem:
        return _Phase(busy if state.slots.active else TuningPhase.FAILED, Reason.AMBIGUOUS_RESULT, question)
    if ending := forced_ending(state, now) or _natural_ending(state, now):
        if state.slots.active or state.slots.live or tidying:
            if blocker and blocker.reason is Reason.OPERATOR_ERROR:
                return _Phase(busy, blocker.reason, blocker.message)
            return _Phase(TuningPhase.RUNNING, Reason.FINISHING, ending.message, progressing=True)
        return _Phase(ending.phase, ending.reason, ending.message)
    if state.problem:
        return _Phase(busy if running else TuningPhase.FAILED, state.problem.reason, str(state.problem))
    if state.spec.suspend:
        phase = busy if state.slots.active else TuningPhase.SUSPENDED
        return _Phase(phase, Reason.SUSPENDED, "Suspended. Clear spec.suspend, or use `rungwise resume`, to carry on.")
    if blocker:
        return _Phase(busy, blocker.reason, blocker.message)

    summary = f"{running} running, {state.trials_started - len(state.table.live)} finished"
    summary += f" of {state.spec.max_trials}." if state.spec.max_trials else "."
    if state.confirm.live:
        done = state.confirm.started - len(state.confirm.live)
        summary += f" Confirming the best: {done} of {state.confirm.started + state.confirm.due()} repeats finished."
    if state.spec.budget:
        summary += f" The budget is {state.ledger.spent(now) / state.spec.budget.total:.0%} spent."
    summary = " ".join([summary, *warm_start.summary(state.warm_start)])
    if blocked := blocked_trials(state):
        # Between two trials of a run that capacity only slows, nothing runs for a moment, but one is starting.
        if blocked[0].reason not in CAPACITY_BLOCKERS or len(blocked) == len(state.slots.active):
            return _Phase(busy, blocked[0].reason, blocked[0].message)
        summary += f" {held_back_by(blocked[0])}"
    if not running and busy is TuningPhase.PENDING and len(state.trials) == len(state.slots.active):
        return _Phase(busy, Reason.STARTING, "Starting the first trials.", progressing=True)
    return _Phase(TuningPhase.RUNNING, Reason.TRIALS_RUNNING, summary, progressing=True)


def _natural_ending(state: TuningState, now: float) -> Ending | None:
    started, limit = state.trials_started, state.spec.budget
    if state.slots.live or not state.search_is_current or wanted_move(state, now, slot_free=True):
        return None
    if not (state.problem or learning.is_up_to_date(state)):
        return None
    lacks_budget = bool(
        state.slots.interrupted or (state.trials_left and not capacity(state, now, True).allows_new_trial())
    )
    if (winner := state.best) is None:
        diverged = state.totals.trials[TrialPhase.PRUNED, Reason.DIVERGED]
        cause = f" In {diverged} the objective was NaN or infinite." if diverged else ""
        if unmet := warnings.unmet_conditions(state):
            return Ending(TuningPhase.FAILED, Reason.NO_RESULT, unmet)
        remedy = "retry them or " * bool(state.totals.failure_times)
        remedy += "raise the budget" if lacks_budget else "raise maxTrials"
        return Ending(
            TuningPhase.FAILED,
            Reason.NO_RESULT,
            f"None of {started} trials gave a result.{cause} Fix the cause, then {remedy}.{latest_failure(state)}",
        )
    metric, target = state.spec.objective.metric, target_ending(state)
    message = (
        target.message if target else f"Best of {started} trials: {winner.trial}, with {metric} {show(winner.value)}."
    )
    verdict = significance.verdict(metric, state.confirm.finalists()) if winner.runs else None
    message = " ".join([message, *filter(None, [verdict]), *warm_start.summary(state.warm_start)])
    if target:
        return Ending(target.phase, target.reason, message)
    if limit and (lacks_budget or state.confirm.due()):
        used = budget.describe(limit, state.ledger.spent(now))
        return Ending(TuningPhase.SUCCEEDED, Reason.BUDGET_SPENT, f"{message} Used {used}; the rest finishes no trial.")
    reason = Reason.COMPLETED if state.trials_left else Reason.MAX_TRIALS_REACHED
    return Ending(TuningPhase.SUCCEEDED, Reason.SPACE_EXHAUSTED if state.exhausted else reason, message)


def _conditions(state: TuningState, current: _Phase, now: float) -> list[Condition]:
    holds: dict[Literal["Progressing", "Suspended", "Complete", "Failed"], bool] = {
        "Progressing": current.progressing,
        "Suspended": current.phase is TuningPhase.SUSPENDED,
        "Complete": current.phase is TuningPhase.SUCCEEDED,
        "Failed": current.phase is TuningPhase.FAILED,
    }
    since = {(old.type, old.status == "True"): old.last_transition_time for old in state.stored.conditions}
    return [
        Condition(
            type=kind,
            status="True" if is_true else "False",
            reason=current.reason,
            message=bounds.head(current.message) if is_true or kind == "Progressing" else "",
            last_transition_time=since.get((kind, is_true), now),
            observed_generation=state.tuning.metadata.generation,
        )
        for kind, is_true in holds.items()
    ]


def _rungs(state: TuningState) -> list[RungSummary]:
    scheduler = state.scheduler
    return [
        RungSummary(
            step=step,
            bracket=bracket if len(scheduler.brackets) > 1 else None,
            trials=len(rung.losses),
            passed=len(rung.passed),
            cutoff=scheduler.cutoff(rung),
        )
        for (bracket, step), rung in state.table.rungs.items()
    ]


def _warnings(state: TuningState, current: _Phase, notes: Sequence[str]) -> list[str]:
    refusal = [str(state.problem)] if state.problem and current.reason not in NEEDS_AN_EDIT else []
    return _bounded([*refusal, *warnings.result_warnings(state, current.phase, current.reason), *notes])


def _bounded(messages: Sequence[str]) -> list[str]:
    return [bounds.head(message) for message in messages[:_MAX_WARNINGS]]
