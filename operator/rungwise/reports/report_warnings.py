"""The warnings that a report can raise. Each says what was taken, what was ignored, and the remedy."""

from rungwise.api.base import show
from rungwise.api.errors import did_you_mean
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import CurvePoint, TrialStatus
from rungwise.api.warnings import WarningCode
from rungwise.logs.lines import plain, unread_line
from rungwise.reports import bounds, trial_warnings


class ReportWarnings:
    def __init__(self, spec: TuningSpec, status: TrialStatus) -> None:
        self._spec, self._status = spec, status
        self._metric, self._prints = spec.objective.metric, spec.metrics.source == "stdout"

    def no_objective_yet(self) -> None:
        if not trial_warnings.has(self._status, WarningCode.NO_OBJECTIVE_YET):
            message = f"A rung has passed without the objective: {missing_objective(self._spec, self._status)}"
            trial_warnings.add(self._status, WarningCode.NO_OBJECTIVE_YET, message)

    def metric_is_late(self, name: str) -> None:
        message = (
            f"{name} had not come for the step of a rung, so few trials can be stopped there. Report it each step."
        )
        trial_warnings.add(self._status, WarningCode.METRIC_LATE, message)

    def steps_start_again(self, step: float, value: float, last_step: float) -> None:
        closing = "metrics.finalLine" if self._prints else "trial.finish()"
        message = (
            f"The steps of {self._metric} start again: {show(value)} came for step {show(step)} after step "
            f"{show(last_step)}, and was ignored. Steps must increase through all phases, such as folds or a second "
            f"fit. For a mean or a best round, use {closing}."
        )
        trial_warnings.add(self._status, WarningCode.STEPS_START_AGAIN, message)

    def repeat_differs(self, step: float, taken: float, ignored: float) -> None:
        if trial_warnings.has(self._status, WarningCode.STEPS_START_AGAIN):
            return
        remedy = (
            "Set metrics.lines to say which lines count, or metrics.step to a step that grows with them."
            if self._prints
            else "Report it once for each step; ranks must agree on it, or leave reporting to one of them."
        )
        message = (
            f"{self._metric} came twice for step {show(step)}: {show(taken)} was taken, and {show(ignored)} ignored."
        )
        trial_warnings.add(self._status, WarningCode.REPEAT_DIFFERS, f"{message} {remedy}")

    def two_closing_results(self, taken: float, ignored: float) -> None:
        message = (
            f"{self._metric} had two closing results: {show(taken)} was taken, and the earlier {show(ignored)} "
            "ignored. Report one, after all folds and from one rank."
        )
        trial_warnings.add(self._status, WarningCode.TWO_CLOSING_RESULTS, message)

    def after_final(self, code: WarningCode, taken: CurvePoint, ignored: float) -> None:
        remedy = (
            "If it is a closing result, set metrics.finalLine. If it is printed several times in a step, set "
            "metrics.lines and metrics.step."
            if self._prints
            else 'If it is a closing result, report it with trial.finish() or "final": true.'
        )
        message = (
            f"{self._metric} kept coming after the final step: {show(taken.value)} from step {show(taken.step)} was "
            f"taken, and the later {show(ignored)} ignored. {remedy} If training is longer, raise maxSteps."
        )
        trial_warnings.add(self._status, code, message)

    def target_lost(self, met_at: float, step: float, cause: str) -> None:
        message = (
            f"{self._metric} met the target at step {show(met_at)}, which was taken, but missed it again at step "
            f"{show(step)}: {cause}. A model that was saved at the end may miss it: use the checkpoint of the result."
        )
        trial_warnings.add(self._status, WarningCode.TARGET_LOST, message)


def missing_objective(spec: TuningSpec, status: TrialStatus, log: str = "") -> str:
    metric, prints = spec.objective.metric, spec.metrics.source == "stdout"
    line = next((line for line in reversed(plain(log).split("\n")) if metric in line), None)
    if line and prints and not any(metric in name for name in status.metrics):
        return unread_line(metric, line)
    if status.metrics:
        arrived = bounds.head(", ".join(status.metrics), 400)
        other_form = " If the log has it in another form, set metrics.pattern." if prints else ""
        return f"{metric!r} never arrived, but these did: {arrived}.{did_you_mean(metric, status.metrics)}{other_form}"
    if prints:
        remedy = "Correct objective.metric, or set metrics.pattern."
        return f"No metric could be read from the log, and its end does not name {metric!r}. {remedy}"
    advice = " The log names it: if the script only prints it, set metrics.source to stdout." if line else ""
    return f"No metric arrived; spec.objective.metric is {metric!r}.{advice}"
