"""Gives each attempt a pod of its own."""

from contextlib import AbstractContextManager, nullcontext

from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.lifecycle import names
from rungwise.lifecycle.attempt import Placement
from rungwise.pods import accelerators, launchers
from rungwise.runtimes.base import Runtime


class OwnPod(Runtime):
    @staticmethod
    def serves(spec: TuningSpec) -> bool:
        return True

    @staticmethod
    def check(spec: TuningSpec) -> None:
        launchers.check(spec)

    def claim(self, trial: Trial) -> AbstractContextManager[Placement | None]:
        return nullcontext(Placement(names.next_pod_name(trial), accelerators.count(self._cache.state.spec)))

    def note_change(self, pod: str) -> None:
        """Nothing here waits for a change."""
