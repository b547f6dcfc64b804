"""A Tuning's warnings about its result, and apart from those, advice. A healthy run has no warning."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rungwise.api.base import show
from rungwise.api.reasons import NEEDS_AN_EDIT, Reason, TrialPhase, TuningPhase
from rungwise.api.tuning import Best
from rungwise.api.values import brief
from rungwise.api.warnings import ADVICE, WarningCode
from rungwise.lifecycle import ambiguity, learning
from rungwise.lifecycle.endings import target_is_reached
from rungwise.lifecycle.state import TuningState
from rungwise.reports import secondary, trial_warnings
from rungwise.results import edges
from rungwise.results.record import Role
from rungwise.search import Space
from rungwise.search.given_points import Backlog, matches


def result_warnings(state: TuningState, phase: TuningPhase, reason: str) -> Iterator[str]:
    best, succeeded = state.best, phase is TuningPhase.SUCCEEDED
    has_ended = succeeded or (phase is TuningPhase.FAILED and reason not in (Reason.NO_RESULT, *NEEDS_AN_EDIT))
    if has_ended and (best is None or best.provisional) and (unmet := unmet_conditions(state)):
        yield unmet
    yield from state.confirm.warnings(has_ended=succeeded)
    yield from _of_the_winner(state, best)
    if reason == Reason.REVISION_CHANGED and state.revisions.change:
        yield f"These results are not those of the present spec: {state.revisions.change.text}."
    if reason != Reason.AMBIGUOUS_RESULT:
        yield from (message for _, message in ambiguity.of_the_search(state))
        yield from _of_trials(state, as_advice=False)
    rungs = [step for _, step in state.table.rungs]
    any_pruned = state.totals.trials[TrialPhase.PRUNED, Reason.BELOW_CUTOFF] > 0
    yield from state.totals.completions.warnings(rungs, any_pruned, has_ended=succeeded)
    failed = (state.trials[index] for index in state.totals.failure_times) if succeeded else ()
    if reasons := Counter(trial.status.reason for trial in failed if state.role_of(trial) is Role.SEARCH):
        causes = ", ".join(f"{times} {reason}" for reason, times in reasons.most_common())
        yield (
            f"{reasons.total()} of {state.trials_started} trials failed ({causes}), so the winner was chosen without "
            f"them.{'' if state.tuning.is_imported else ' If their points matter, fix the cause and retry them.'}"
        )


def unmet_conditions(state: TuningState) -> str | None:
    """Explains why no feasible trial ran to the end."""
    objective, board = state.spec.objective, state.table.leaderboard
    if not (board.infeasible or board.unproven):
        return None
    opening = f"No {'trial that ran to the end' if board else 'trial'} is feasible ({', '.join(objective.subject_to)})."
    trial = state.trials[(board.infeasible or board.unproven).index(0)]
    if not board.infeasible:
        return f"{opening} {secondary.missing(state.spec, trial.status, state.table.rows[trial.index].metrics)}"
    result = state.table.rows[trial.index]
    values = result.metrics | ({objective.metric: result.point.value} if result.point else {})
    value = "" if trial.status.value is None else f"{objective.metric} {show(trial.status.value)}, and "
    return (
        f"{opening} The nearest is {trial.name}, with {value}{secondary.breaches(objective, values)}: "
        f"{brief(trial.spec.params)}. Widen the ranges and add trials or budget, or loosen it in a new Tuning."
    )


def _of_the_winner(state: TuningState, best: Best | None) -> Iterator[str]:
    objective = state.spec.objective
    if best and best.runs and target_is_reached(state) and not objective.is_met_by(best.value, best.metrics):
        yield (
            f"One run met the target of {show(objective.target or 0)}, which ended the search, but the mean of fresh "
            f"runs misses it with {show(best.value)}. To search on, use a new Tuning with warmStart."
        )
    if not state.slots.live and (left_out := state.table.without_closing()):
        yield (
            f"{len(left_out)} trials, such as {left_out[0].name}, gave no closing result. Others did, and "
            "the end of a curve cannot be compared with that, so they cannot win. Close every trial in the same way."
        )


def advice(state: TuningState) -> Iterator[str]:
    if not state.tuning.is_imported:
        ranked = [state.trials[index].spec.params for index in islice(state.table.leaderboard, edges.MOST_RESULTS)]
        leaders = edges.leaders_to_look_at(len(ranked))
        yield from edges.crowded_edges(state.spec.parameters, ranked[:leaders], ranked)
    yield from _of_trials(state, as_advice=True)
    if WarningCode.GPU_UNUSED not in state.totals.warned:  # That one names the cause.
        yield from state.totals.gpu_loads.idle_advice(state.trials)


def unrun_points(state: TuningState, space: Space) -> Iterator[str]:
    """This looks only when no trial is under way, since it reads them all."""
    if state.slots.live or not (space.initial_points):
        return
    gone = learning.points_of_deleted_trials(state, space)
    backlog = Backlog({place: given for place, given in enumerate(space.initial_points) if place not in gone})
    points = [row.params for _, row in sorted(state.table.rows.items()) if row.role is Role.SEARCH]
    for params in points:
        backlog.note(params)
    unrun = [at for at, given in backlog.points.items() if not any(matches(given, params) for params in points)]
    if misfit := next((space.misfits[at] for at in unrun if at in space.misfits), None):
        yield f"{misfit} So that point was skipped."
    if (left := [at for at in unrun if at not in space.misfits]) and not state.trials_left and not state.exhausted:
        yield f"spec.initialPoints[{left[0]}] has not run, because maxTrials is used up. Raise it by {len(left)}."


def _of_trials(state: TuningState, as_advice: bool) -> Iterator[str]:
    """Yields each kind once, in the words of the first trial that has it."""
    for code, indexes in sorted(state.totals.warned.items(), key=lambda item: (item[1].index(0), item[0])):
        if (code in ADVICE) == as_advice:
            trial = state.trials[indexes.index(0)]
            others = f" and {len(indexes) - 1} more" if len(indexes) > 1 else ""
            yield f"{trial_warnings.by_code(trial.status)[code]} (in {trial.name}{others})"
