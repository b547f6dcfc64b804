"""Puts the report together."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rungwise.api.base import format_time, show
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.trial import Trial
from rungwise.cli.html_report import charts
from rungwise.cli.html_report.drawing import add
from rungwise.sdk import NoResult, Results
from rungwise.views import standings, summary, text

_MOST_ROWS = 1000
_FAILURES_SHOWN_PER_REASON = 5


def render(results: Results, now: float) -> str:
    style, script = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy").set("content", policy)
    add(head, "meta", name="viewport").set("content", "width=device-width, initial-scale=1")
    add(head, "title", f"{results.tuning.name}: Rungwise report")
    add(head, "link", rel="icon", href="data:,")
    add(head, "style").text = style

    _summary(add(body, "header"), results, now)
    main, metric = add(body, "main"), results.tuning.spec.objective.metric
    _front(main, results)
    if results.confirmation:
        section, (header, rows) = (
            _section(main, "confirmation", "On fresh seeds", "full"),
            standings.confirmation_table(results),
        )
        add(section, "p", results.verdict)
        _table(section, header, ((None, row) for row in rows))
    charts.learning_curves(_section(main, "curves", f"Learning curves: {metric}"), results)
    charts.best_over_time(_section(main, "best", "Results, and the best over time"), results)
    charts.parallel_coordinates(_section(main, "parallel", "Parallel coordinates", "full"), results)
    charts.parameter_importance(_section(main, "importance", "Parameter importance"), results)
    uses_gpus = any(trial.status.attempt and trial.status.attempt.gpus for trial in results.trials)
    charts.timeline(_section(main, "timeline", "GPU timeline" if uses_gpus else "Timeline"), results, now)
    _schedule(main, results)
    _failures(_section(main, "failures", "Failures", "full"), results)
    _trials(_section(main, "trials", "Trials", "full"), results)
    add(body, "script").text = script
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _section(main: Element, name: str, title: str, kind: str = "half") -> Element:
    section = add(main, "section", id=name, class_=kind)
    add(section, "h2", title)
    return section


def _summary(header: Element, results: Results, now: float) -> None:
    spec, status, state = results.tuning.spec, results.tuning.status, results.state
    add(header, "h1", results.tuning.name)
    scheduler = state.scheduler.label
    how = (
        f"Search: {spec.search.algorithm}. Scheduler: {scheduler}. As of {format_time(now)[:16].replace('T', ' ')} UTC."
    )
    add(header, "p", f"{status.phase}. {status.message or ''} {how}", class_="note")
    figures = []
    try:
        best = results.best
        figures.append((show(best.value), f"best {spec.objective.metric}{', provisional' if best.provisional else ''}"))
        winner = text.settings(best.params, best.params)
    except NoResult:
        winner = None
    figures.append((str(len(summary.search_trials(results))), "trials"))
    figures.append((text.duration(summary.elapsed(results, now)), "running time"))
    if status.gpu_seconds:
        figures.append((text.duration(status.gpu_seconds), "GPU time"))
    if status.training_share is not None:
        figures.append((f"{status.training_share:.0%}", "of that went to training"))
    if spec.budget and status.budget:
        figures.append((f"{status.budget.spent / status.budget.total:.0%}", "of the budget used"))
    if (saved := summary.steps_saved(results)) and state.scheduler.stopping_rule:
        figures.append((f"{saved / (saved + summary.steps_used(results)):.0%}", "of the steps saved by pruning"))
        seconds, spent, what = summary.time_saved(results)
        if seconds:
            figures.append((f"{seconds / (seconds + spent):.0%}", f"of the {what} saved"))
    row = add(header, "div", class_="figures")
    for figure, caption in figures:
        add(add(row, "div"), "b", figure).tail = text.plain(caption)
    if winner:
        add(add(header, "p", "Best parameters: "), "code", winner)
    for warning in filter(None, [summary.blocker(results, now), *status.warnings]):
        add(header, "p", warning, class_="warning")
    for advice in results.advice:
        add(header, "p", advice, class_="note")
    legend = add(header, "p", class_="legend")
    add(legend, "span", "best", class_="best")
    for phase in filter(state.totals.count, TrialPhase):
        add(legend, "span", f"{state.totals.count(phase)} {phase.lower()}", class_=phase.value)


def _front(main: Element, results: Results) -> None:
    objective, by_name = results.tuning.spec.objective, {trial.name: trial for trial in results.trials}
    for place, name in enumerate(objective.counted):
        charts.trade_off(_section(main, f"trade-off-{place}", f"{objective.metric} against {name}"), results, name)
    if results.front:
        header, rows = standings.front_table(results)
        section = _section(main, "front", "The front", "half" if len(objective.counted) % 2 else "full")
        _table(section, header, ((by_name.get(row[0]), row) for row in rows))


def _schedule(main: Element, results: Results) -> None:
    leader = next(iter(results.ranked()), None)
    if not results.state.scheduler.makes_clones or leader is None:
        return
    names = text.searched(results.tuning.spec)
    rows = (
        (
            None,
            [f"{each['fromStep']} to {each['toStep']}", each["trial"], *text.cells(each["params"], names)],
        )
        for each in results.schedule(leader.name)
    )
    _table(_section(main, "schedule", "The winner's schedule", "full"), ["steps", "trial", *names], rows)


def _failures(section: Element, results: Results) -> None:
    by_reason = defaultdict(list)
    for trial in results.trials:
        if trial.status.phase is TrialPhase.FAILED or trial.status.reason == Reason.DIVERGED:
            by_reason[trial.status.reason].append(trial)
    totals = results.state.totals
    if totals.disruptions or totals.stalls:
        setbacks = f"{text.count(totals.disruptions, 'disruption')} and {text.count(totals.stalls, 'stall')}."
        add(section, "p", setbacks)
    if not by_reason:
        add(section, "p", "No trial failed or diverged.", class_="note")
    for reason, trials in by_reason.items():
        add(section, "h3", f"{reason}: {text.count(len(trials), 'trial')}")
        for trial in trials[-_FAILURES_SHOWN_PER_REASON:]:
            details = add(section, "details", data_trial=str(trial.index))
            add(details, "summary", f"{trial.name}: {trial.status.message}")
            add(add(details, "p"), "code", text.settings(results.params(trial), results.params(trial)))
            lines = (trial.status.log_tail or "No log was stored.").expandtabs().splitlines()
            add(details, "pre").text = "\n".join(map(text.plain, lines))


def _trials(section: Element, results: Results) -> None:
    spec, ranked = results.tuning.spec, results.ranked()
    if len(ranked) > _MOST_ROWS:
        add(section, "p", f"The best {_MOST_ROWS} of {len(ranked)}. `rungwise export` has them all.", class_="note")
    names, has_clones = text.searched(spec), results.state.scheduler.makes_clones

    def cells(trial: Trial) -> list[str]:
        status, parent = trial.status, trial.spec.parent
        origin = [f"{parent.trial} at step {show(parent.step)}" if parent else ""] * has_clones
        numbers = [text.number(status.value), *standings.counted_cells(results, trial), text.number(status.step)]
        state = ", ".join(filter(None, [text.state(trial), standings.note(results, trial)]))
        return [
            trial.name,
            state,
            *numbers,
            text.duration(status.run_seconds),
            *origin,
            *text.cells(trial.spec.params, names),
        ]

    metrics = [spec.objective.metric, *spec.objective.counted]
    header = ["trial", "state", *metrics, "step", "ran for", *["clone of"] * has_clones, *names]
    _table(section, header, ((trial, cells(trial)) for trial in ranked[:_MOST_ROWS]))


def _table(section: Element, header: Sequence[str], rows: Iterable[tuple[Trial | None, Sequence[str]]]) -> None:
    table = add(add(section, "div", class_="wide"), "table")
    titles = add(add(table, "thead"), "tr")
    for title in header:
        add(titles, "th", title)
    body = add(table, "tbody")
    for trial, cells in rows:
        row = add(body, "tr")
        if trial:
            row.attrib |= {"data-trial": str(trial.index), "title": text.plain(trial.status.message or "")}
        for cell in cells:
            add(row, "td", cell)
