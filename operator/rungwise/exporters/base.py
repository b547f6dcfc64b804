"""What the exporters share."""

from abc import ABC, abstractmethod

from rungwise.api.base import same_number
from rungwise.api.trial import Trial
from rungwise.reports.bounds import Curve
from rungwise.sdk import Results

Written = dict[str, dict[int, float]]
"""By metric and step."""
_STEPS_PER_UNIT = 1000


class Exporter(ABC):
    place: str

    def __init__(self) -> None:
        self._versions: dict[str, str] = {}
        self.points = 0

    def export(self, results: Results) -> None:
        """Writes what has changed since the last call."""
        for trial in results.trials:
            if trial.status.attempts and self._versions.get(trial.name) != trial.metadata.resource_version:
                self._write(results, trial)
                self._versions[trial.name] = trial.metadata.resource_version

    @abstractmethod
    def _write(self, results: Results, trial: Trial) -> None: ...

    def _new_points(self, curves: dict[str, Curve], written: Written) -> list[tuple[str, int, float]]:
        """Notes them in `written`. A step that a later attempt trained again gets a second value."""
        new = []
        for name, curve in curves.items():
            known = written.setdefault(name, {})
            for step, value in curve:
                if step not in known or not same_number(known[int(step)], value):
                    known[int(step)] = value
                    new.append((name, int(step), value))
        self.points += len(new)
        return new


def with_whole_steps(curves: dict[str, Curve]) -> dict[str, Curve]:
    """Both tools count steps in integers. A metric that has fractions, such as of epochs, also gets a finer curve."""
    converted = {}
    for name, curve in curves.items():
        converted[name] = [(step, value) for step, value in curve if step == int(step)]
        if len(converted[name]) < len(curve):
            finer = {round(step * _STEPS_PER_UNIT): value for step, value in curve}
            converted[f"{name}/by_millistep"] = [(float(step), value) for step, value in finer.items()]
    return converted
