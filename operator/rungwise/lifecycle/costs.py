"""What training costs here, as the trials so far have shown it."""

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Trial, TrialStatus
from rungwise.results.ranking import Ranking
from rungwise.results.sums import Sum


class Costs:
    """Costs are in GPU seconds, as the ledger counts them. Each is None until a trial has shown it."""

    def __init__(self) -> None:
        self._paces, self._trainings, self._lengths = Sum(), Sum(), Sum()
        self._overheads = Ranking()
        self.held, self._training, self._untimed_steps = Sum(), Sum(), Sum()
        """These are sums over the trials that have ended."""

    def add(self, trial: Trial, sign: int) -> None:
        """With a sign of -1, this takes the trial out again."""
        status = trial.status
        self._paces.add(pace(status), sign)
        self._overheads.set(trial.index, _overhead(status) if sign > 0 else None)
        if status.finished and status.steps_used:
            held, per_step = status.held_seconds, pace(status)
            self.held.add(held, sign)
            self._training.add(None if per_step is None else min(held, per_step * status.steps_used), sign)
            self._untimed_steps.add(status.steps_used if per_step is None else None, sign)
        if status.phase is TrialPhase.SUCCEEDED:
            self._trainings.add(status.held_seconds, sign)
            self._lengths.add(status.step, sign)

    @property
    def per_step(self) -> float | None:
        return self._paces.mean

    @property
    def per_start(self) -> float:
        """An attempt takes this besides its steps. It is a median, as the first pods also wait for their image."""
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


def pace(status: TrialStatus) -> float | None:
    seconds, attempt = status.seconds_per_step, status.attempt
    return None if seconds is None or attempt is None else seconds * attempt.devices


def _overhead(status: TrialStatus) -> float | None:
    attempt, per_step = status.attempt, pace(status)
    if attempt is None or per_step is None or attempt.first_step is None or attempt.first_step_at is None:
        return None
    until, step = attempt.first_step_at, attempt.first_step
    if attempt.ended_at is not None and status.phase in (TrialPhase.SUCCEEDED, TrialPhase.PRUNED, TrialPhase.PAUSED):
        until, step = attempt.released_at or attempt.ended_at, status.step or step
    return max(
        0, (until - (attempt.holds_since or until)) * attempt.devices - (step - (attempt.restore_step or 0)) * per_step
    )
