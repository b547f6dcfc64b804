"""What a Tuning would read from a log, line by line, and the result that one trial would get from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rungwise.api.base import Manifest, show, whole
from rungwise.api.reasons import Reason, TrialPhase, TuningPhase
from rungwise.api.report import Report
from rungwise.api.trial import TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.api.warnings import WarningCode
from rungwise.lifecycle import ambiguity, moves, transitions, warnings
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.logs.lines import plain, quote
from rungwise.logs.parser import LogParser
from rungwise.reports import trial_warnings
from rungwise.reports.report_warnings import missing_objective
from rungwise.views import text


@dataclass(frozen=True)
class Row:
    line: int
    step: float | None
    value: float | None
    use: str
    text: str


@dataclass(frozen=True)
class LogPreview:
    metric: str
    rows: list[Row]
    """One for each value of the objective, and for each line that names it but gave none."""
    lines_read: int
    status: TrialStatus
    warnings: list[str]
    problem: str | None
    """Why the trial would fail, or the search would stop."""

    def to_dict(self) -> Manifest:
        rows = [
            {"line": row.line, "step": row.step and whole(row.step), "value": text.number(row.value), "use": row.use}
            for row in self.rows
        ]
        outcome = {"value": self.status.value, "metrics": self.status.metrics, "problem": self.problem}
        return {"lines": rows, **outcome, "warnings": self.warnings}

    def lines(self) -> list[str]:
        cells = [
            [str(row.line), text.number(row.step), text.number(row.value), row.use, quote(row.text, self.metric)]
            for row in self.rows
        ]
        others = ", ".join(name for name in self.status.metrics if name != self.metric)
        lines = text.table(["LINE", "STEP", self.metric, "USE", "TEXT"], cells) if cells else []
        lines.append(f"Read {text.count(self.lines_read, 'line')}. Other metrics: {others or 'none'}.")
        if self.status.value is not None and not self.problem:
            lines.append(f"The trial's result would be {self.metric} {show(self.status.value)}.")
        return [*lines, *(f"Warning: {warning}" for warning in self.warnings)]


def preview_log(tuning: Tuning, log: Iterable[str]) -> LogPreview:
    state, parser, metric = TuningState(tuning), LogParser(tuning.spec), tuning.spec.objective.metric
    trial = moves.new_trial(state, {})
    trial.status = transitions.begin_attempt(state, trial, Placement("log", 0), 0)
    rows: list[Row] = []

    def take(number: int, line: str, reports: list[Report]) -> None:
        before = len(rows)
        for report in reports:
            old = trial.status
            new = trial.status = apply_reports(state, trial, [report], 0, may_stop=False).status
            if (value := report.metrics.get(metric)) is not None:
                point = new.closing if report.is_closing else new.last
                is_taken = point is not None and (new.closing, new.curve) != (old.closing, old.curve)
                use = ("closing result" if report.is_closing else "taken") if is_taken else "ignored"
                use = str(new.reason).lower() if new.finished and not old.finished else use
                rows.append(Row(number, point.step if is_taken and point else report.step, value, use, line))
        if len(rows) == before and metric in line:
            rows.append(Row(number, None, None, "not read", line))

    count = 0
    for count, line in enumerate(log, 1):
        take(count, plain(line), parser.parse(line))
    take(count, "(shown in a bar, and unchanged)", parser.finish())

    status, problem = transitions.with_attempt(trial.status, log_context=parser.context), None
    if status.phase is TrialPhase.FAILED or (status.finished and status.value is None):
        problem = status.message
    elif status.value is None:
        problem = missing_objective(state.spec, status, "\n".join(row.text for row in rows[-1:]))
        trial_warnings.withdraw(status, WarningCode.NO_OBJECTIVE_YET)
    else:
        status = transitions.succeed(state, status, 0)
    state.put(trial.with_status(status))
    ending = (TuningPhase.FAILED, Reason.NO_RESULT) if problem else (TuningPhase.SUCCEEDED, Reason.COMPLETED)
    if question := ambiguity.question(state):
        question = question.removeprefix(f"{trial.name}: ")
        problem, ending = f"The search would stop. {question}", (TuningPhase.FAILED, Reason.AMBIGUOUS_RESULT)
    found = [each.removesuffix(f" (in {trial.name})") for each in warnings.result_warnings(state, *ending)]
    return LogPreview(metric, rows, count, status, found, problem)
