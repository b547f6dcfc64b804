"""Where a Tuning's time went, and when each attempt ran."""

from collections import defaultdict
from dataclasses import dataclass
from heapq import heappop, heappush

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Run, Trial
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
        seconds = status.gpu_seconds if per_gpu else status.run_seconds
        startup = sum(run.startup_seconds or 0 for run in status.runs)
        if attempt and (since := attempt.held_since or attempt.started_at):
            seconds += weight * max(0, now - since)
            startup += attempt.startup_seconds or 0
        spent = found["confirmation" if trial.is_repeat else _OUTCOMES.get(status.phase, "under way")]
        spent.trials += 1
        spent.seconds += seconds
        spent.startup += min(seconds, weight * startup)
    return dict(sorted(found.items(), key=lambda item: -item[1].seconds))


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


def began(results: Results) -> float:
    return results.tuning.status.started_at or results.tuning.metadata.creation_timestamp or 0


def pauses(results: Results, now: float) -> list[tuple[float, float]]:
    """When the Tuning stood finished or suspended, and how long.

    Only the sum is stored. It is taken from the longest stretches in which no trial ran.
    """
    end = results.tuning.status.finished_at or now
    left = end - began(results) - summary.elapsed(results, now)
    if left < _SHORTEST_PAUSE:
        return []
    gaps, reached = [], began(results)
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
            runs.append((Run(started_at=attempt.started_at, ended_at=now, node=attempt.node, reason="Running"), trial))
    return sorted(runs, key=lambda pair: pair[0].started_at)
