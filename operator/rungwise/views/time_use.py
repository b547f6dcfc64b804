"""Where a Tuning's time went, and when each attempt ran."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Attempt, Run, Trial
from rungwise.sdk import Results
from rungwise.views import summary

_OUTCOMES = {
    TrialPhase.SUCCEEDED: "ran to the end",
    TrialPhase.PRUNED: "pruned",
    TrialPhase.FAILED: "failed",
    TrialPhase.CANCELLED: "cancelled",
}
_SHORTEST_PAUSE = 2


@dataclass
class Spent:
    trials: int = 0
    seconds: float = 0
    startup: float = 0
    """The part of `seconds` before training began."""
    untimed: int = 0
    """The start-up of this many attempts is unknown, and left out."""


def uses_gpus(results: Results) -> bool:
    return any(trial.status.attempt and trial.status.attempt.gpus for trial in results.trials)


def by_outcome(results: Results, now: float) -> dict[str, Spent]:
    """GPU time, or running time if no trial had a GPU. The largest first."""
    found, per_gpu = defaultdict[str, Spent](Spent), uses_gpus(results)
    for trial in results.trials:
        status = trial.status
        if status.attempt is None:
            continue
        weight, attempt = status.attempt.gpus_held if per_gpu else 1, status.open_attempt
        seconds = status.gpu_seconds if per_gpu else status.cpu_only_seconds or status.run_seconds
        seconds += results.state.ledger.held(attempt, results.clock(now)) if attempt and weight else 0
        earlier = [run.startup_seconds for run in status.runs if run.started_at != status.attempt.started_at]
        startups = [*earlier, _startup(results, status.attempt)]
        live = "under way" if results.unattended_since is None else "stopped"
        spent = found["confirmation" if trial.is_repeat else _OUTCOMES.get(status.phase, live)]
        spent.trials += 1
        spent.seconds += seconds
        spent.startup += min(seconds, weight * sum(filter(None, startups)))
        spent.untimed += startups.count(None)
    return dict(sorted(found.items(), key=lambda item: -item[1].seconds))


def _startup(results: Results, attempt: Attempt) -> float | None:
    """An attempt with one report has no pace of its own, so its first step is taken at the others' pace."""
    ledger, since = results.state.ledger, attempt.holds_since
    if attempt.startup_seconds is not None or not (since and attempt.first_step_at and ledger.costs.per_step):
        return attempt.startup_seconds
    trained = ((attempt.first_step or 0) - (attempt.restore_step or 0)) * ledger.costs.per_step / attempt.devices
    return max(0, ledger.elapsed(since, attempt.first_step_at) - trained)


def lanes(results: Results, now: float) -> list[tuple[int, Run, Trial]]:
    """Every known attempt in order of its start, each in the lowest lane that was free then."""
    placed, busy, free = [], list[tuple[float, int]](), list[int]()
    for run, trial in _runs(results, now):
        while busy and busy[0][0] <= run.started_at:
            heappush(free, heappop(busy)[1])
        lane = heappop(free) if free else len(busy)
        heappush(busy, (run.ended_at, lane))
        placed.append((lane, run, trial))
    return placed


def time_axis(results: Results, now: float) -> tuple[Callable[[float], float], str]:
    """Returns a map from a moment to the running time up to it, and that time's unit."""
    elapsed, start, pauses = summary.elapsed(results, now), _began(results), _pauses(results, results.clock(now))
    size, unit = (3600, "hours") if elapsed > 10800 else (60, "minutes") if elapsed > 180 else (1, "seconds")

    def running_time(moment: float) -> float:
        paused = sum(max(0, min(length, moment - since)) for since, length in pauses)
        return round((moment - start - paused) / size, 5)

    return running_time, unit


def _began(results: Results) -> float:
    return results.tuning.status.started_at or results.tuning.metadata.creation_timestamp or 0


def _pauses(results: Results, now: float) -> list[tuple[float, float]]:
    """When the Tuning stood finished or suspended, and how long.

    Only the sum is stored. It is taken from the longest stretches in which no trial ran.
    """
    end = results.tuning.status.finished_at or now
    left = end - _began(results) - summary.elapsed(results, now)
    if left < _SHORTEST_PAUSE:
        return []
    gaps, reached = [], _began(results)
    for run, _ in _runs(results, now):
        gaps.append((run.started_at - reached, reached))
        reached = max(reached, run.ended_at)
    found = []
    for length, start in sorted([*gaps, (end - reached, reached)], reverse=True):
        if (taken := min(length, left)) < _SHORTEST_PAUSE:
            break
        found.append((start, taken))
        left -= taken
    return sorted(found)


def _runs(results: Results, now: float) -> list[tuple[Run, Trial]]:
    runs = [(run, trial) for trial in results.trials for run in trial.status.runs]
    for trial in results.trials:
        if (attempt := trial.status.open_attempt) and attempt.started_at is not None:
            until, reason = max(attempt.started_at, results.clock(now)), results.phase_of(trial)
            runs.append((Run(started_at=attempt.started_at, ended_at=until, node=attempt.node, reason=reason), trial))
    return sorted(runs, key=lambda pair: pair[0].started_at)
