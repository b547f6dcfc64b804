"""What training costs here, as the trials so far have shown it."""

from collections.abc import Sequence
from itertools import pairwise

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.results.sums import Sum
from rungwise.results.table import Ranking


class Costs:
    """In GPU seconds, with a trial that has no GPU counted as if it had one. None until a trial has shown it."""

    def __init__(self) -> None:
        self._paces, self._trainings, self._lengths = Sum(), Sum(), Sum()
        self._overheads = Ranking()
        self.held, self._training, self._untimed_steps = Sum(), Sum(), Sum()
        """Of the trials that have ended."""

    def add(self, trial: Trial, sign: int) -> None:
        """With a sign of -1, takes the trial out again."""
        status = trial.status
        self._paces.add(pace(status), sign)
        self._overheads.set(trial.index, _overhead(status) if sign > 0 else None)
        if status.finished and status.steps_used:
            held, per_step = held_seconds(status), pace(status)
            self.held.add(held, sign)
            self._training.add(None if per_step is None else min(held, per_step * status.steps_used), sign)
            self._untimed_steps.add(status.steps_used if per_step is None else None, sign)
        if status.phase is TrialPhase.SUCCEEDED:
            self._trainings.add(held_seconds(status), sign)
            self._lengths.add(status.step, sign)

    @property
    def per_step(self) -> float | None:
        return self._paces.mean

    @property
    def per_start(self) -> float:
        """All that an attempt takes besides its steps. A median, as the first pods also wait for their image."""
        return self._overheads.score((len(self._overheads) - 1) // 2) if self._overheads else 0

    @property
    def training_share(self) -> float | None:
        """A trial that ended too early to be timed counts at the others' mean pace."""
        if self.per_step is None or not self.held.total:
            return None
        return min(1, (self._training.total + self._untimed_steps.total * self.per_step) / self.held.total)

    @property
    def per_training(self) -> float | None:
        return self._trainings.mean

    @property
    def steps_per_training(self) -> float | None:
        return self._lengths.mean


def devices(attempt: Attempt) -> float:
    return max(1, attempt.gpus) * (attempt.share or 1)


def held_seconds(status: TrialStatus) -> float:
    """Of the attempts that have ended."""
    return status.gpu_seconds + (status.cpu_only_seconds or 0)


def held_so_far(status: TrialStatus, now: float) -> float:
    """Of the open attempt."""
    attempt = status.open_attempt
    return devices(attempt) * held_for(attempt, now) if attempt else 0


def held_for(attempt: Attempt, until: float) -> float:
    return max(0, until - min(filter(None, [attempt.held_since, attempt.started_at]), default=until))


def share_of(attempt: Attempt, others: Sequence[Attempt], now: float) -> float | None:
    """Its mean part of a GPU that it shared with these. Each moment is split evenly among those that ran in it."""
    if attempt.slot is None:
        return None
    (start, end), *spans = (
        ((until := each.ended_at or now) - held_for(each, until), until) for each in (attempt, *others)
    )
    moments = sorted({start, end, *(moment for span in spans for moment in span if start < moment < end)})
    parts = ((b - a) / (1 + sum(since <= a and b <= until for since, until in spans)) for a, b in pairwise(moments))
    return sum(parts) / (end - start) if end > start else attempt.share


def pace(status: TrialStatus) -> float | None:
    seconds, attempt = status.seconds_per_step, status.attempt
    return None if seconds is None or attempt is None else seconds * devices(attempt)


def _overhead(status: TrialStatus) -> float | None:
    attempt, per_step = status.attempt, pace(status)
    if attempt is None or per_step is None or attempt.first_step is None or attempt.first_step_at is None:
        return None
    until, step = attempt.first_step_at, attempt.first_step
    if attempt.ended_at is not None and status.phase in (TrialPhase.SUCCEEDED, TrialPhase.PRUNED, TrialPhase.PAUSED):
        until, step = attempt.released_at or attempt.ended_at, status.step or step
    return max(0, held_for(attempt, until) * devices(attempt) - (step - (attempt.restore_step or 0)) * per_step)
