"""A Tuning's warnings about its result, and apart from those, advice. A healthy run has no warning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from rungwise.api.base import show
from rungwise.api.reasons import Reason, TrialPhase, TuningPhase
from rungwise.api.tuning import WarmStartSource
from rungwise.api.values import brief
from rungwise.api.warnings import ADVICE
from rungwise.lifecycle import learning
from rungwise.lifecycle.endings import active_seconds
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.reports import secondary, trial_warnings
from rungwise.results import edges, significance
from rungwise.results.record import result_of, values_of
from rungwise.results.search_warnings import wrong_mode
from rungwise.search import Space
from rungwise.search.given_points import Backlog, matches

_ADVISE_AFTER_SECONDS = 20  # A quick run has learned its timeout by then.


def result_warnings(state: TuningState, phase: TuningPhase, reason: str) -> Iterator[str]:
    best, succeeded = state.best, phase is TuningPhase.SUCCEEDED
    has_ended = succeeded or (phase is TuningPhase.FAILED and reason not in (Reason.NO_RESULT, Reason.INVALID_SPEC))
    if has_ended and (best is None or best.provisional) and (unmet := unmet_conditions(state)):
        yield unmet
    yield from _of_repeats(state, succeeded)
    if warning := wrong_mode(state.spec.objective, best.value if best else None):
        yield warning
    yield from _of_trials(state, as_advice=False)
    rungs = [step for _, step in state.standings.rungs]
    any_pruned = state.totals.trials[TrialPhase.PRUNED, Reason.BELOW_CUTOFF] > 0
    yield from state.completions.warnings(rungs, any_pruned, has_ended=succeeded)
    failed = (state.trials[index] for index in state.failure_times) if succeeded else ()
    if reasons := Counter(trial.status.reason for trial in failed if state.in_search(trial) and not trial.is_repeat):
        causes = ", ".join(f"{times} {reason}" for reason, times in reasons.most_common())
        yield (
            f"{reasons.total()} of {state.trials_started} trials failed ({causes}), so the winner was chosen without "
            "them. If their points matter, fix the cause and retry them."
        )


def unmet_conditions(state: TuningState) -> str | None:
    """For a Tuning in which no feasible trial ran to the end."""
    objective, board = state.spec.objective, state.leaderboard
    if not (board.infeasible or board.unproven):
        return None
    opening = f"No {'trial that ran to the end' if board else 'trial'} is feasible ({', '.join(objective.subject_to)})."
    trial = state.trials[(board.infeasible or board.unproven).index(0)]
    if not board.infeasible:
        return f"{opening} {secondary.never_arrived(state.spec, trial.status, {})}"
    values = values_of(objective, trial.status, result_of(objective, trial.status))
    value = "" if trial.status.value is None else f"{objective.metric} {show(trial.status.value)}, and "
    return (
        f"{opening} The nearest is {trial.name}, with {value}{secondary.breaches(objective, values)}: "
        f"{brief(trial.spec.params)}. Widen the ranges and add trials or budget, or loosen it in a new Tuning."
    )


def _of_repeats(state: TuningState, has_ended: bool) -> Iterator[str]:
    candidates, metric = state.confirmation.ranked(), state.spec.objective.metric
    if (has_ended or len(candidates) > 1) and significance.ignores_the_seed(state.confirmation.finalists()):
        yield (
            f"Every repeat of a point gave the same {metric}, so the script ignores the seed, and the repeats say "
            "nothing about luck. Seed it with trial.seed(), $(trial.seed) or RUNGWISE_SEED."
        )
    for each in candidates:
        if each.diverged:
            yield f"{each.diverged} repeats of {each.name} diverged, so it ranks below the points with fewer that did."
        if each.values and not each.can_win:
            breach = secondary.breaches(state.spec.objective, each.means) or "a condition's metric is missing"
            kept = "" if candidates[0].can_win else " No finalist is feasible, so the search's winner is shown."
            yield f"{each.name} is not feasible on fresh runs: on average, {breach}.{kept}"
    best, objective = state.best, state.spec.objective
    if has_ended and (untested := [each.name for each in candidates if each.is_wanted and not each.is_tested]):
        kept = "the others' means decide" if best and best.runs else "the search's own winner is shown"
        yield f"No repeat of {', '.join(untested)} gave a result, so {kept}. Retry them, or give the Tuning more time."
    if best and best.runs and state.target_reached and not objective.is_met_by(best.value, best.metrics):
        yield (
            f"One run met the target of {show(objective.target or 0)}, which ended the search, but the mean of fresh "
            f"runs misses it with {show(best.value)}. To search on, use a new Tuning with warmStart."
        )
    if failed := [run for each in candidates for run in each.repeats if run.status.phase is TrialPhase.FAILED]:
        yield (
            f"{len(failed)} repeats failed, so their means rest on fewer runs. Fix the cause and retry them. "
            f"Latest: {failed[-1].name}, {failed[-1].status.reason}."
        )
    if has_ended and (due := state.confirmation.due() + sum(state.trials[i].is_repeat for i in state.interrupted)):
        yield f"{due} repeats of confirm have not run. Raise the budget or the timeout, and they will."


def advice(state: TuningState, now: float) -> Iterator[str]:
    if lacks_timeout(state) and active_seconds(state, now) >= _ADVISE_AFTER_SECONDS:
        yield "A hung trial would not be ended: failurePolicy.progressTimeout is not set, and none is learned yet."
    leaders = islice(state.leaderboard, edges.leaders_to_look_at(len(state.leaderboard)))
    yield from edges.crowded_edges(state.spec.parameters, [state.trials[index].spec.params for index in leaders])
    yield from _of_trials(state, as_advice=True)


def warm_start_summary(sources: Sequence[WarmStartSource] | None) -> Iterator[str]:
    if used := [f"{each.results} results from {each.tuning}" for each in sources or () if each.results]:
        yield f"warmStart took over {', '.join(used)}."


def unrun_points(state: TuningState, space: Space) -> Iterator[str]:
    """Looked at only when no trial is under way, since it reads them all."""
    if state.standings.live or not (space.initial_points):
        return
    gone = learning.points_of_deleted_trials(state, space)
    backlog = Backlog({place: given for place, given in enumerate(space.initial_points) if place not in gone})
    points = [state.trials[index].spec.params for index in sorted(state.trials) if _is_searched(state, index)]
    for params in points:
        backlog.note(params)
    unrun = [at for at, given in backlog.points.items() if not any(matches(given, params) for params in points)]
    if misfit := next((space.misfits[at] for at in unrun if at in space.misfits), None):
        yield f"{misfit} So that point was skipped."
    if (left := [at for at in unrun if at not in space.misfits]) and not state.trials_left and not state.exhausted:
        yield f"spec.initialPoints[{left[0]}] has not run, because maxTrials is used up. Raise it by {len(left)}."


def _is_searched(state: TuningState, index: int) -> bool:
    return index >= state.first_index and not state.trials[index].is_repeat


def lacks_timeout(state: TuningState) -> bool:
    return state.totals.count(TrialPhase.RUNNING) > 0 and progress_timeout(state) is None


def _of_trials(state: TuningState, as_advice: bool) -> Iterator[str]:
    """Each kind once, in the words of the first trial that has it."""
    for code, indexes in sorted(state.warned.items(), key=lambda item: (item[1].index(0), item[0])):
        if (code in ADVICE) == as_advice:
            trial = state.trials[indexes.index(0)]
            others = f" and {len(indexes) - 1} more" if len(indexes) > 1 else ""
            yield f"{trial_warnings.by_code(trial.status)[code]} (in {trial.name}{others})"
