"""The Pareto front and the confirmation as tables, and where one trial stands in them."""

from rungwise.api.trial import Trial
from rungwise.sdk import Results
from rungwise.views import text

Table = tuple[list[str], list[list[str]]]


def front_table(results: Results) -> Table:
    spec = results.tuning.spec
    metrics, names = [spec.objective.metric, *spec.objective.secondary], text.searched(spec)
    rows = [
        [each.trial, *(text.metric(each.metrics.get(name)) for name in metrics), *text.cells(each.params, names)]
        for each in results.front
    ]
    return ["TRIAL", *metrics, *names], rows


def confirmation_table(results: Results) -> Table:
    names = text.searched(results.tuning.spec)
    rows = [
        [
            each.trial + " (baseline)" * bool(each.baseline) + " (infeasible)" * bool(each.infeasible),
            *(str(each.runs), text.number(each.mean)),
            "" if each.low is None or each.high is None else f"{each.low:.4g} to {each.high:.4g}",
            *(text.number(each.search_value), *text.cells(each.params, names)),
        ]
        for each in results.confirmation
    ]
    return ["TRIAL", "RUNS", "MEAN", "95% INTERVAL", "IN THE SEARCH", *names], rows


def secondary_cells(results: Results, trial: Trial) -> list[str]:
    return [text.metric(results.result(trial).metrics.get(name)) for name in results.tuning.spec.objective.secondary]


def step_of_value(results: Results, trial: Trial) -> float | None:
    """Under `select: best`, a trial's value may belong to an earlier step than its last."""
    result, step = results.result(trial), trial.status.step
    return result.point.step if result.point and not result.is_closing and step is not None else step


def note(results: Results, trial: Trial) -> str:
    if not results.state.in_search(trial):
        return "before the restart"
    if trial.is_repeat:
        return "baseline" if trial.spec.baseline else f"repeat of {(trial.spec.repeat_of or '').rpartition('-')[2]}"
    if trial.index in results.state.table.leaderboard.infeasible:
        return "infeasible"
    return "front" if trial.index in results.state.table.front.members else ""
