"""What training costs here, as the trials so far have shown it."""

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Attempt, Trial, TrialStatus
from rungwise.results.sums import Sum
from rungwise.schedulers.standings import Ranking


class Costs:
    """In GPU seconds, with a trial that has no GPU counted as if it had one. None until a trial has shown it."""

    def __init__(self) -> None:
        self._paces, self._trainings, self._lengths = Sum(), Sum(), Sum()
        self._overheads = Ranking()

    def add(self, trial: Trial, sign: int) -> None:
        """With a sign of -1, takes the trial out again."""
        status = trial.status
        self._paces.add(pace(status), sign)
        self._overheads.set(trial.index, _overhead(status) if sign > 0 else None)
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
    def per_training(self) -> float | None:
        return self._trainings.mean

    @property
    def steps_per_training(self) -> float | None:
        return self._lengths.mean


def devices(attempt: Attempt) -> int:
    return max(1, attempt.gpus)


def held_seconds(status: TrialStatus) -> float:
    """Of the attempts that have ended."""
    return status.gpu_seconds + (status.cpu_only_seconds or 0)


def held_so_far(status: TrialStatus, now: float) -> float:
    """Of the open attempt."""
    attempt = status.open_attempt
    return devices(attempt) * held_for(attempt, now) if attempt else 0


def held_for(attempt: Attempt, until: float) -> float:
    return max(0, until - min(filter(None, [attempt.held_since, attempt.started_at]), default=until))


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
