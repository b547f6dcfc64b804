"""A Tuning's doubts about its result, and apart from those, advice. A healthy run has no doubt."""

from collections import Counter
from collections.abc import Iterator

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.lifecycle.endings import active_seconds
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.results import doubts
from rungwise.results.search_doubts import wrong_mode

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
    yield from _of_trials(state, as_advice=True)


def lacks_timeout(state: TuningState) -> bool:
    return state.totals.count(TrialPhase.RUNNING) > 0 and progress_timeout(state) is None


def _of_trials(state: TuningState, as_advice: bool) -> Iterator[str]:
    """Each kind once, in the words of the first trial that has it."""
    for code, indexes in sorted(state.warned.items(), key=lambda item: (item[1].index(0), item[0])):
        if (code in doubts.ADVICE) == as_advice:
            trial = state.trials[indexes.index(0)]
            others = f" and {len(indexes) - 1} more" if len(indexes) > 1 else ""
            yield f"{doubts.by_code(trial.status)[code]} (in {trial.name}{others})"
