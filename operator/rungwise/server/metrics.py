"""Metrics read from the Tunings' states at each scrape, so they are right after a restart and go when a Tuning does."""

import time
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rungwise.api.base import show
from rungwise.api.reasons import BLOCKERS, Reason, TrialPhase, TuningPhase
from rungwise.controller.controller import Controller
from rungwise.controller.tuning_reconciler import TuningReconciler
from rungwise.lifecycle.status import gpu_seconds, gpu_seconds_saved

GAUGES = {
    "tuning_phase": ("1 for the Tuning's phase, 0 for the others.", "phase"),
    "tuning_blocked": ("1 while work is blocked, with the cause.", "reason"),
    "tuning_max_trials": ("spec.maxTrials.",),
    "tuning_parallelism": ("spec.parallelism.",),
    "tuning_best_value": ("The objective of the best trial.", "metric", "mode"),
    "trials": ("Trials by phase and reason.", "phase", "reason"),
    "rung_trials": ("Trials that reached a rung.", "step"),
    "rung_cutoff": ("The worst value that passes a rung, in the first bracket.", "step"),
    "gpu_seconds": ("GPU time by the present phase of the trials that used it.", "outcome"),
    "steps_used": ("Steps trained.",),
    "steps_saved": ("Steps that pruned trials did not train.",),
    "gpu_seconds_saved": ("GPU time that those steps would have taken.",),
    "trial_value": ("A running trial's latest objective.", "trial"),
    "trial_step": ("A running trial's latest step.", "trial"),
}
COUNTERS = {
    "prunes": "Trials pruned.",
    "stalls": "Attempts that stalled.",
    "disruptions": "Attempts that were disrupted.",
    "reports": "Reports taken since this replica began to lead.",
}

_Sample = tuple[str, list[str], float]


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
        reconcilers = list(controller.reconcilers.values())
        series_left = self._trial_series
        for reconciler in reconcilers:
            cache = reconciler.cache
            for name, labels, value in _tuning_samples(reconciler):
                families[name].add_metric([cache.namespace, cache.name, *labels], value)
            for index in sorted(cache.state.active) if series_left else ():
                trial = cache.state.trials[index]
                if series_left and trial.status.phase is TrialPhase.RUNNING and (last := trial.status.last):
                    series_left -= 1
                    families["trial_value"].add_metric([cache.namespace, cache.name, trial.name], last.value)
                    families["trial_step"].add_metric([cache.namespace, cache.name, trial.name], last.step)
        yield from families.values()


def _tuning_samples(reconciler: TuningReconciler) -> Iterator[_Sample]:
    state = reconciler.cache.state
    spec, stored = state.spec, state.stored
    yield from (("tuning_phase", [phase.value], float(phase is stored.phase)) for phase in TuningPhase)
    if stored.reason in BLOCKERS or stored.reason == Reason.OPERATOR_ERROR:
        yield "tuning_blocked", [stored.reason], 1
    if spec.max_trials:
        yield "tuning_max_trials", [], spec.max_trials
    yield "tuning_parallelism", [], spec.parallelism
    if winner := state.best:
        yield "tuning_best_value", [spec.objective.metric, spec.objective.mode], winner.value
    yield from (("trials", [phase, reason], count) for (phase, reason), count in state.totals.trials.items() if count)
    yield from (("trials", [phase, ""], 0) for phase in TrialPhase if not state.totals.count(phase))
    for step in state.scheduler.brackets[0]:
        reached = sum(len(rung.losses) for (_, at), rung in state.standings.rungs.items() if at == step)
        yield "rung_trials", [show(step)], reached
        if (cutoff := state.scheduler.cutoff(state.standings.rungs[0, step])) is not None:
            yield "rung_cutoff", [show(step)], cutoff
    used = gpu_seconds(state, time.time())
    yield from (("gpu_seconds", [phase.lower()], round(seconds, 3)) for phase, seconds in used.items())
    yield from ((name, [], round(getattr(state.totals, name), 6)) for name in ("steps_used", "stalls", "disruptions"))
    yield "steps_saved", [], round(state.savings.steps, 6)
    yield "gpu_seconds_saved", [], round(gpu_seconds_saved(state), 3)
    yield "prunes", [], state.totals.count(TrialPhase.PRUNED)
    yield "reports", [], reconciler.report_handler.reports_taken
