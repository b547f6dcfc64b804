"""What the healthy trials' samples say of their GPUs."""

from collections.abc import Iterator, Mapping

from rungwise.api.trial import Trial
from rungwise.results.ranking import Ranking

LEAST_SAMPLES, LEAST_TRIALS = 10, 3
USABLE_MEMORY, MOST_ADVISED = 0.9, 8


class GpuLoads:
    def __init__(self) -> None:
        self._idle, self._memory, self._utilization = Ranking(), Ranking(), Ranking()

    def set(self, trial: Trial, counts: bool) -> None:
        gpus = [each for each in trial.status.gpus or () if counts and each.samples >= LEAST_SAMPLES]
        only = gpus[0] if len(gpus) == 1 and gpus[0].utilization else None
        self._idle.set(trial.index, trial.index if any(each.utilization == 0 for each in gpus) else None)
        self._memory.set(trial.index, only.peak_memory / only.memory if only else None)
        self._utilization.set(trial.index, only.utilization if only else None)

    def idle_advice(self, trials: Mapping[int, Trial]) -> Iterator[str]:
        if self._idle:
            trial = trials[self._idle.index(0)]
            gpus = trial.status.gpus or []
            idle = sum(each.utilization == 0 for each in gpus)
            others = f" and {len(self._idle) - 1} more" if len(self._idle) > 1 else ""
            remedy = "Start the script with torchrun" if idle < len(gpus) else "Move the training to the GPU"
            where = f"{idle} of {len(gpus)} GPUs (in {trial.name}{others})"
            yield f"No work was seen on {where}. {remedy}, or lower gpus.count."

    def room(self) -> tuple[int, float, float] | None:
        """Returns how many trials would fit on a GPU, and the most memory and compute that one took, as shares."""
        if len(self._memory) < LEAST_TRIALS:
            return None
        memory, utilization = self._memory.score(-1), self._utilization.score(-1)
        return int(min(MOST_ADVISED, USABLE_MEMORY / max(memory, 1e-9), 1 / utilization)), memory, utilization
