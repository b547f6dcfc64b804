"""The Tunings' metrics. They are gathered at each scrape, and so go when a Tuning does."""

import time
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rungwise.api.reasons import TrialPhase
from rungwise.controller import samples
from rungwise.controller.controller import Controller

GAUGES = {
    "tuning_phase": ("1 for the Tuning's phase, 0 for the others.", "phase"),
    "tuning_blocked": ("1 while work is blocked, with the cause.", "reason"),
    "tuning_max_trials": ("spec.maxTrials.",),
    "budget": ("spec.budget, in gpuSeconds or steps.", "unit"),
    "budget_spent": ("How much of the budget has been used.", "unit"),
    "tuning_parallelism": ("spec.parallelism.",),
    "tuning_best_value": ("The objective of the best trial.", "metric", "mode"),
    "trials": ("Trials by phase and reason.", "phase", "reason"),
    "rung_trials": ("Trials that reached a rung.", "step"),
    "rung_cutoff": ("The worst value that passes a rung, in the first bracket. forecast has none.", "step"),
    "gpu_seconds": ("GPU time by the present phase of the trials that used it.", "outcome"),
    "steps_used": ("Steps trained.",),
    "steps_saved": ("Steps that pruned trials did not train.",),
    "gpu_seconds_saved": ("GPU time that the saved steps would have taken.",),
    "trial_value": ("A running trial's latest objective.", "trial"),
    "trial_step": ("A running trial's latest step.", "trial"),
    "trial_gpu_utilization": ("The share of a running trial's time in which this GPU ran a kernel.", "trial", "gpu"),
    "trial_gpu_peak_memory_bytes": ("The most memory that a running trial has used on this GPU.", "trial", "gpu"),
}
COUNTERS = {
    "prunes": "Trials pruned.",
    "stalls": "Attempts that stalled.",
    "disruptions": "Attempts that were disrupted.",
    "reports": "Reports taken since this replica began to lead.",
}


class TuningCollector(Collector):
    def __init__(self, find_controller: Callable[[], Controller | None], trial_series: int) -> None:
        self._find_controller, self._trial_series = find_controller, trial_series

    def collect(self) -> Iterator[Metric]:
        controller = self._find_controller()
        if controller is None or not controller.started:
            return
        common = ["namespace", "tuning"]
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            name: GaugeMetricFamily(f"rungwise_{name}", text, labels=[*common, *labels])
            for name, (text, *labels) in GAUGES.items()
        }
        families |= {
            name: CounterMetricFamily(f"rungwise_{name}", text, labels=common) for name, text in COUNTERS.items()
        }

        def add(namespace: str, tuning: str, found: Iterable[samples.Sample], reports_taken: int) -> None:
            for name, labels, value in (*found, ("reports", (), reports_taken)):
                families[name].add_metric([namespace, tuning, *labels], value)

        for unloaded in controller.finished_tunings.values():
            add(unloaded.known.namespace, unloaded.known.name, unloaded.samples, unloaded.reports_taken)
        series_left = self._trial_series
        for reconciler in controller.loaded():
            cache, taken = reconciler.cache, reconciler.report_handler.reports_taken
            add(cache.namespace, cache.name, samples.of_state(cache.state, time.time()), taken)
            for index in sorted(cache.state.slots.active) if series_left else ():
                trial = cache.state.trials[index]
                if series_left and trial.status.phase is TrialPhase.RUNNING and (last := trial.status.last):
                    series_left -= 1
                    families["trial_value"].add_metric([cache.namespace, cache.name, trial.name], last.value)
                    families["trial_step"].add_metric([cache.namespace, cache.name, trial.name], last.step)
                    for gpu in trial.status.gpus or ():
                        labels = [cache.namespace, cache.name, trial.name, str(gpu.index)]
                        families["trial_gpu_peak_memory_bytes"].add_metric(labels, gpu.peak_memory)
                        if gpu.utilization is not None:
                            families["trial_gpu_utilization"].add_metric(labels, gpu.utilization)
        yield from families.values()
