"""A Tuning's doubts about its result, and apart from those, advice. A healthy run has no doubt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.tuning import WarmStartSource
from rungwise.lifecycle.endings import active_seconds
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.results import doubts, edges
from rungwise.results.search_doubts import wrong_mode
from rungwise.search import Space
from rungwise.search.given_points import Backlog, matches

_ADVISE_AFTER_SECONDS = 20  # A quick run has learned its timeout by then.


def result_doubts(state: TuningState, succeeded: bool) -> Iterator[str]:
    best = state.best
    if doubt := wrong_mode(state.spec.objective, best.value if best else None):
        yield doubt
    yield from _of_trials(state, as_advice=False)
    rungs = [step for _, step in state.standings.rungs]
    any_pruned = state.totals.trials[TrialPhase.PRUNED, Reason.BELOW_CUTOFF] > 0
    yield from state.completions.doubts(rungs, any_pruned, has_ended=succeeded)
    failed = (state.trials[index] for index in state.failure_times) if succeeded else ()
    if reasons := Counter(trial.status.reason for trial in failed if state.in_search(trial)):
        causes = ", ".join(f"{times} {reason}" for reason, times in reasons.most_common())
        yield (
            f"{reasons.total()} of {state.trials_started} trials failed ({causes}), so the winner was chosen without "
            "them. If their points matter, mend the cause and retry them."
        )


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
    backlog = Backlog(dict(enumerate(space.initial_points)))
    points = [state.trials[index].spec.params for index in sorted(state.trials) if index >= state.first_index]
    for params in points:
        backlog.note(params)
    unrun = [at for at, given in backlog.points.items() if not any(matches(given, params) for params in points)]
    if misfit := next((space.misfits[at] for at in unrun if at in space.misfits), None):
        yield f"{misfit} So that point was skipped."
    if (left := [at for at in unrun if at not in space.misfits]) and not state.trials_left and not state.exhausted:
        yield f"spec.initialPoints[{left[0]}] has not run, because maxTrials is used up. Raise it by {len(left)}."


def lacks_timeout(state: TuningState) -> bool:
    return state.totals.count(TrialPhase.RUNNING) > 0 and progress_timeout(state) is None


def _of_trials(state: TuningState, as_advice: bool) -> Iterator[str]:
    """Each kind once, in the words of the first trial that has it."""
    for code, indexes in sorted(state.warned.items(), key=lambda item: (item[1].index(0), item[0])):
        if (code in doubts.ADVICE) == as_advice:
            trial = state.trials[indexes.index(0)]
            others = f" and {len(indexes) - 1} more" if len(indexes) > 1 else ""
            yield f"{doubts.by_code(trial.status)[code]} (in {trial.name}{others})"
