"""Which earlier searches a Tuning learns from: those in warmStart, and its own earlier revisions."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest
from itertools import islice

from rungwise.api.base import Manifest
from rungwise.api.spec import MAX_WARM_STARTS, TuningSpec
from rungwise.api.tuning import WarmStartSource
from rungwise.api.values import Params
from rungwise.lifecycle.state import TuningState
from rungwise.results.record import Role, TrialResult
from rungwise.search.given_points import within_ranges
from rungwise.search.samplers import LEARNERS

ALL = "*"
MOST_LOOKED_AT = 100
"""Of the latest Tunings, in the search for those that fit."""
_POINTS_TRIED_AGAIN = 3


def fitting(spec: TuningSpec, latest_first: Iterable[Manifest]) -> Iterator[str]:
    """Yields the Tunings that have a result for this objective, and half of these searched parameters or more."""
    searched = {each.name for each in spec.parameters if each.kind in ("float", "int", "choice")}
    for manifest in islice(latest_first, MOST_LOOKED_AT):
        if not (manifest.get("status") or {}).get("best"):
            continue
        objective = manifest["spec"].get("objective", {})
        shared = searched.intersection(each.get("name") for each in manifest["spec"].get("parameters", ()))
        is_alike = (objective.get("metric"), objective.get("mode")) == (spec.objective.metric, spec.objective.mode)
        if is_alike and 2 * len(shared) >= len(searched) > 0:
            yield manifest["metadata"]["name"]


def names(spec: TuningSpec, others: Iterable[Manifest]) -> list[str]:
    """Returns the Tunings that warmStart stands for."""
    listed = spec.warm_start.tunings if spec.warm_start else []
    named = dict.fromkeys(name for name in listed if name != ALL)
    found = (name for name in fitting(spec, others) if name not in named) if ALL in listed else iter(())
    return [*named, *islice(found, MAX_WARM_STARTS - len(named))]


def advice(spec: TuningSpec, sampler: str, others: Iterable[Manifest]) -> str | None:
    if spec.warm_start or sampler not in LEARNERS or not (name := next(fitting(spec, others), None)):
        return None
    return (
        f"{name} has results for this objective and these parameters. A new search learns from it, and from others "
        f'that fit, with warmStart: {{tunings: ["{ALL}"]}}.'
    )


def results_of(state: TuningState, name: str, earlier: TuningState | None) -> tuple[list[TrialResult], str | None]:
    """Returns what a Tuning in warmStart has to teach, or why nothing."""
    objective = state.spec.objective
    if earlier is None:
        return [], f"there is no earlier Tuning {name!r} in this namespace"
    if (earlier.spec.objective.metric, earlier.spec.objective.mode) != (objective.metric, objective.mode):
        return [], f"{name!r} has another objective, so its results are not used"
    if state.sampler not in LEARNERS:
        return [], f"{state.sampler} search learns from no earlier results, so {name!r} is not used"
    trials = (trial for _, trial in sorted(earlier.trials.items()) if earlier.role_of(trial) is Role.SEARCH)
    return [TrialResult.of(objective, each, Role.EARLIER) for each in trials if each.status.finished], None


def earlier_revisions(state: TuningState) -> dict[str, list[TrialResult]]:
    """Returns what each search before a restart found, the latest last. Its last revision names it."""
    ids = {each.first_index: each.id for each in state.revisions.history}
    found: dict[str, list[TrialResult]] = {}
    for index, trial in sorted(state.trials.items()):
        status = trial.status
        if index < state.budget_from and status.finished and not trial.is_repeat:
            result = TrialResult.of(state.spec.objective, trial, Role.EARLIER)
            # The change may be what mends those that failed.
            if result.loss is not None and status.search_hash in (None, state.hashes.meaning):
                began = max((each for each in ids if each <= index), default=None)
                found.setdefault(status.revision or "" if began is None else ids[began], []).append(result)
    return dict(list(found.items())[-MAX_WARM_STARTS:])


def best_points(state: TuningState, revisions: dict[str, list[TrialResult]]) -> list[Params]:
    """Returns the points to try first after a restart: the best of the search before it."""
    sound = (each for each in next(reversed(revisions.values()), ()) if not each.assessment.is_broken)
    within = (each for each in sound if within_ranges(state.spec.parameters, each.params))
    share = max(1, (state.spec.max_trials or 100) // 4)
    return [each.params for each in nsmallest(min(_POINTS_TRIED_AGAIN, share), within, key=lambda each: each.standing)]


def summary(sources: Sequence[WarmStartSource] | None) -> Iterator[str]:
    used = [each for each in sources or () if each.results and each.revision is None]
    if used:
        trusts = ("" if each.trust is None else f" (trust {each.trust:g})" for each in used)
        parts = (f"{each.results} results from {each.tuning}{trust}" for each, trust in zip(used, trusts, strict=True))
        yield f"warmStart took over {', '.join(parts)}."
