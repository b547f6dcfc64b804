"""A Tuning's Prometheus samples. They come from what is stored, so they are right after a restart."""

from collections import Counter
from collections.abc import Iterator

from rungwise.api.base import show
from rungwise.api.reasons import BLOCKERS, Reason, TrialPhase, TuningPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.tuning import TuningStatus
from rungwise.lifecycle import status as summary
from rungwise.lifecycle.state import TuningState

Sample = tuple[str, tuple[str, ...], float]


def of_state(state: TuningState, now: float) -> Iterator[Sample]:
    """Newer than the stored status, which may hold back progress."""
    return of_status(state.spec, state.stored.model_copy(update=summary.figures(state, now)))


def of_status(spec: TuningSpec, status: TuningStatus) -> Iterator[Sample]:
    """The status must have its tally."""
    tally = status.tally
    assert tally is not None
    yield from (("tuning_phase", (phase.value,), float(phase is status.phase)) for phase in TuningPhase)
    if status.reason in BLOCKERS or status.reason == Reason.OPERATOR_ERROR:
        yield "tuning_blocked", (status.reason,), 1
    if spec.max_trials:
        yield "tuning_max_trials", (), spec.max_trials
    if status.budget:
        yield "budget", (status.budget.unit,), status.budget.total
        yield "budget_spent", (status.budget.unit,), status.budget.spent
    yield "tuning_parallelism", (), spec.parallelism
    if status.best:
        yield "tuning_best_value", (spec.objective.metric, spec.objective.mode), status.best.value
    for phase in TrialPhase:
        outcomes = [each for each in tally.outcomes if each.phase is phase]
        yield from (("trials", (phase.value, each.reason), each.trials) for each in outcomes)
        if not outcomes:
            yield "trials", (phase.value, ""), 0
        yield "gpu_seconds", (phase.lower(),), tally.gpu_seconds.get(phase, 0)
    reached: Counter[float] = Counter()
    for rung in status.rungs:
        reached[rung.step] += rung.trials
    for rung in (each for each in status.rungs if not each.bracket):
        yield "rung_trials", (show(rung.step),), reached[rung.step]
        if rung.cutoff is not None:
            yield "rung_cutoff", (show(rung.step),), rung.cutoff
    yield from ((name, (), getattr(status, name)) for name in ("steps_used", "steps_saved", "gpu_seconds_saved"))
    yield from ((name, (), getattr(tally, name)) for name in ("stalls", "disruptions"))
    yield "prunes", (), status.trials.pruned
