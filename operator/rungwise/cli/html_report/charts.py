"""The report's charts. Each adds itself to a section, or says why there is nothing to draw."""

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

from pydantic import JsonValue

from rungwise.api.base import show
from rungwise.api.reasons import TrialPhase
from rungwise.api.spec import Parameter
from rungwise.api.trial import Run, Trial
from rungwise.cli.html_report.drawing import Scale, Ticks, add, axes, canvas, mark, path_through
from rungwise.results.ordering import Leaderboard, result_of
from rungwise.sdk import Results
from rungwise.search.values import identity
from rungwise.views import text
from rungwise.views.importance import FEWEST_TRIALS, importance

MOST_LINES = 500
_HALF, _FULL, _HEIGHT = 560, 1160, 300
_LEFT, _TOP, _BOTTOM = 64, 22, _HEIGHT - 42
_NO_VALUE = "No trial has a value yet."


def learning_curves(section: Element, results: Results) -> None:
    spec, trials = results.tuning.spec, _lines(section, results)
    if not trials:
        return
    curves = {trial.index: trial.status.points() for trial in trials}
    points = [point for curve in curves.values() for point in curve] or [(0, 0)]
    x = Scale.over([0, spec.max_steps or 0, *(step for step, _ in points)], _LEFT, _HALF - 14)
    y = _objective_scale(section, results, [value for _, value in points])
    svg = canvas(section, "Learning curves", _HALF, _HEIGHT)
    axes(svg, x, x.ticks(), "step", y, y.ticks())
    rungs = sorted({step for steps in results.state.scheduler.brackets for step in steps})
    for step in rungs:
        add(svg, "line", x1=x(step), x2=x(step), y1=_TOP - 6, y2=_BOTTOM + 6, class_="rung")
        if len(rungs) <= 6:
            add(svg, "text", f"rung {show(step)}", x=x(step), y=_TOP - 10, text_anchor="middle")
    by_name = {trial.name: trial for trial in results.trials}
    for trial in reversed(trials):
        curve, parent = curves[trial.index], trial.spec.parent
        if parent and parent.trial in by_name:  # A clone branches off its parent's curve.
            curve = [point for point in by_name[parent.trial].status.points() if point[0] <= parent.step][-1:] + curve
        if curve:
            line = path_through((x(step), y(value)) for step, value in curve)
            hint, kind = _hint(results, trial), "best" if trial is trials[0] else ""
            mark(svg, "path", trial, hint, kind, d=line)
            mark(svg, "circle", trial, hint, kind, cx=x(curve[-1][0]), cy=y(curve[-1][1]), r=2.5)


def best_over_time(section: Element, results: Results) -> None:
    began, so_far = _began(results), Leaderboard(results.tuning.spec.objective)
    ended = sorted(
        (trial.status.finished_at - began, trial.index, trial.status.value, trial)
        for trial in results.ranked()[: 4 * MOST_LINES]
        if trial.status.finished_at and trial.status.value is not None and trial.status.phase is not TrialPhase.FAILED
        if not trial.is_repeat
    )
    if not ended:
        add(section, "p", "No trial has ended with a value yet.", class_="note")
        return
    x = Scale.over([0, max(1, ended[-1][0])], _LEFT, _HALF - 14)
    y = _objective_scale(section, results, [value for _, _, value, _ in ended])
    svg = canvas(section, "Best over time", _HALF, _HEIGHT)
    axes(svg, x, x.time_ticks(), "time since the start", y, y.ticks())
    stairs: list[tuple[float, float]] = []
    for moment, _, value, trial in ended:
        so_far.put(trial)
        if trial.status.phase is TrialPhase.SUCCEEDED and so_far.leader == trial.index:
            stairs += [*((moment, earlier) for _, earlier in stairs[-1:]), (moment, value)]
    if stairs:
        stairs.append((x.high, stairs[-1][1]))
        add(svg, "path", d=path_through((x(moment), y(value)) for moment, value in stairs), class_="best")
    for moment, _, value, trial in ended:
        mark(svg, "circle", trial, _hint(results, trial), cx=x(moment), cy=y(value), r=4)


def trade_off(section: Element, results: Results, name: str) -> None:
    """Every trial's result against a counted metric, with the bounds of subjectTo and the front."""
    objective, state = results.tuning.spec.objective, results.state
    found = (
        (other, result.value, trial)
        for trial in results.ranked()
        if state.in_search(trial) and not trial.is_repeat and trial.status.value is not None
        if (result := result_of(objective, trial.status))
        and isinstance(other := (result.metrics or {}).get(name), float)
    )
    on_front = set(state.front.members)
    points = sorted(found, key=lambda point: point[2].index not in on_front)[: 4 * MOST_LINES]
    if not points:
        add(section, "p", f"No trial has both {objective.metric} and {name} yet.", class_="note")
        return
    limits = [each for each in objective.conditions if each.metric == name]
    others = [*(other for other, _, _ in points), *(each.bound for each in limits)]
    x = Scale.over(others, _LEFT, _HALF - 14, log=max(others) > 50 * min(others))
    y = _objective_scale(section, results, [value for _, value, _ in points])
    svg = canvas(section, f"{objective.metric} against {name}", _HALF, _HEIGHT)
    axes(svg, x, x.ticks(), text.brief(name), y, y.ticks())
    for each in limits:
        add(svg, "line", x1=x(each.bound), x2=x(each.bound), y1=_TOP - 6, y2=_BOTTOM + 6, class_="rung")
        add(svg, "text", f"{each.comparison} {show(each.bound)}", x=x(each.bound), y=_TOP - 10, text_anchor="middle")
    if on_front and [each.metric for each in objective.trade_offs] == [name]:
        line = sorted((x(other), y(value)) for other, value, trial in points if trial.index in on_front)
        add(svg, "path", d=path_through(line), class_="best")
    for other, value, trial in reversed(points):
        kind, hint = "best" if trial.index in on_front else "", f"{_hint(results, trial)}; {name} {show(other)}"
        mark(svg, "circle", trial, hint, kind, cx=x(other), cy=y(value), r=4)


def parallel_coordinates(section: Element, results: Results) -> None:
    spec, trials = results.tuning.spec, _lines(section, results)
    if not trials:
        return
    parameters = [parameter for parameter in spec.parameters if parameter.name in text.searched(spec)]
    values = [trial.status.value or 0 for trial in trials]
    outcome = _objective_scale(section, results, values)
    width = max(_FULL, 110 * (len(parameters) + 1))
    svg = canvas(add(section, "div", class_="wide"), "Parallel coordinates", width, _HEIGHT)
    svg.set("style", f"width:{100 * width // _FULL}%")
    x = Scale.over([0, len(parameters)], 110, width - 80)
    columns = [_parameter_axis(parameter, trials) for parameter in parameters]
    for trial, value in zip(reversed(trials), reversed(values), strict=True):
        params = trial.spec.params
        heights = [
            height(params[parameter.name]) if parameter.name in params else _HEIGHT - 12
            for parameter, (height, _) in zip(parameters, columns, strict=True)
        ]
        line = path_through((x(place), height) for place, height in enumerate([*heights, outcome(value)]))
        mark(svg, "path", trial, _hint(results, trial), "best" if trial is trials[0] else "", d=line)
    names = [*(parameter.name for parameter in parameters), spec.objective.metric]
    ticks = [*(ticks for _, ticks in columns), [(outcome(value), label) for value, label in outcome.ticks()]]
    for place, (name, labels) in enumerate(zip(names, ticks, strict=True)):
        add(svg, "line", x1=x(place), x2=x(place), y1=_TOP, y2=_BOTTOM, class_="axis")
        add(svg, "text", text.brief(name, 22), x=x(place), y=12, text_anchor="middle", class_="name")
        for height, label in labels:
            add(svg, "text", label, x=x(place) - 6, y=height + 4, text_anchor="end")


def parameter_importance(section: Element, results: Results) -> None:
    if not (scores := importance(results)):
        add(section, "p", f"It takes {FEWEST_TRIALS} ended trials to tell.", class_="note")
        return
    add(section, "p", "The share of the ranking that each explains alone. Rough below 50 trials.", class_="note")
    svg = canvas(section, "Parameter importance", _HALF, 26 * len(scores) + 4)
    for place, (name, score) in enumerate(scores.items()):
        top, length = 26 * place + 4, max(1, score * (_HALF - 200))
        add(svg, "text", text.brief(name, 22), x=142, y=top + 13, text_anchor="end", class_="name")
        add(svg, "rect", x=150, y=top, width=length, height=18, rx=2, class_="bar")
        add(svg, "text", f"{score:.0%}", x=156 + length, y=top + 13)


def timeline(section: Element, results: Results, now: float) -> None:
    runs = sorted(
        ((run, trial) for trial in results.trials for run in _runs(trial, now)), key=lambda p: p[0].started_at
    )
    if not runs:
        add(section, "p", "No trial has run yet.", class_="note")
        return
    lanes: list[float] = []
    placed = []
    for run, trial in runs[: 10 * MOST_LINES]:
        free = (place for place, free_at in enumerate(lanes) if free_at <= run.started_at)
        lane = next(free, len(lanes))
        lanes[lane : lane + 1] = [run.ended_at]
        placed.append((lane, run, trial))
    remark = "One row for each slot in use. Gaps are idle time."
    add(
        section,
        "p",
        remark + (f" Only the first {len(placed)} runs." if len(placed) < len(runs) else ""),
        class_="note",
    )
    began, row = _began(results), max(2, min(30, 260 / len(lanes)))
    x = Scale.over([0, max(1, max(lanes) - began)], 14, _HALF - 14)
    svg = canvas(section, "Timeline", _HALF, round(row * len(lanes)) + 42)
    axes(svg, x, x.time_ticks(), "time since the start", float, [])
    for lane, run, trial in placed:
        left, length = x(run.started_at - began), x(run.ended_at - began) - x(run.started_at - began)
        hint = (
            f"{_hint(results, trial)}; ran {text.duration(run.ended_at - run.started_at)} on {run.node}: {run.reason}"
        )
        mark(svg, "rect", trial, hint, x=left, y=lane * row + 2, width=max(0.5, length - 0.7), height=row * 0.86, rx=2)
        if length > 9 * len(str(trial.index)) + 3 and row >= 14:
            middle = {"x": left + length / 2, "y": lane * row + row * 0.43 + 6}
            add(svg, "text", str(trial.index), text_anchor="middle", class_="on", **middle)


def _runs(trial: Trial, now: float) -> list[Run]:
    attempt = trial.status.open_attempt
    if attempt is None or attempt.started_at is None:
        return trial.status.runs
    return [*trial.status.runs, Run(started_at=attempt.started_at, ended_at=now, node=attempt.node, reason="Running")]


def _began(results: Results) -> float:
    return results.tuning.metadata.creation_timestamp or results.tuning.status.started_at or 0


def _lines(section: Element, results: Results) -> list[Trial]:
    """The trials to draw, the best first."""
    trials = [trial for trial in results.ranked() if trial.status.value is not None and results.state.in_search(trial)]
    if not trials or len(trials) > MOST_LINES:
        add(section, "p", f"The best {MOST_LINES} of {len(trials)} trials." if trials else _NO_VALUE, class_="note")
    return trials[:MOST_LINES]


def _hint(results: Results, trial: Trial) -> str:
    spec, status = results.tuning.spec, trial.status
    result = f", {spec.objective.metric} {show(status.value)}" if status.value is not None else ""
    return f"Trial {trial.index}, {text.state(trial)}{result}: {text.settings(trial.spec.params, text.searched(spec))}"


def _objective_scale(section: Element, results: Results, values: Sequence[float]) -> Scale:
    """Far outliers on the bad side are drawn at the edge, so that one diverging trial does not flatten the rest."""
    loss = results.tuning.spec.objective.loss
    losses = sorted(map(loss, values))
    fence = losses[0] + 8 * (losses[len(losses) * 3 // 4] - losses[0])
    kept = [each for each in losses if each <= fence] if fence > losses[0] else losses
    if len(kept) < len(losses):
        add(section, "p", f"Values beyond {show(loss(kept[-1]))} are drawn at the edge.", class_="note")
    margin = kept[-1] / 16 - kept[0] / 16
    return Scale.over([loss(kept[0] - margin), loss(kept[-1])], _BOTTOM, _TOP)


def _parameter_axis(parameter: Parameter, trials: list[Trial]) -> tuple[Callable[[JsonValue], float], Ticks]:
    """The height of each value, and labels by height."""
    inactive: Ticks = [(_HEIGHT - 12, "unused")] * any(parameter.name not in trial.spec.params for trial in trials)
    # An edit may have left some of them outside the range or the choices.
    tried = [trial.spec.params[parameter.name] for trial in trials if parameter.name in trial.spec.params]
    if bounds := parameter.float or parameter.int:
        numbers = (each for each in tried if isinstance(each, int | float))
        scale = Scale.over([bounds.min, bounds.max, *numbers], _BOTTOM, _TOP, bounds.log)
        ticks = [(scale(value), label) for value, label in scale.ticks(whole_numbers=parameter.kind == "int")]
        return lambda value: scale(value if isinstance(value, int | float) else 0), ticks + inactive
    choices = list({identity(choice): choice for choice in [*(parameter.choice or ()), *tried]}.values())
    scale = Scale.over([-0.3, len(choices) - 0.7], _BOTTOM, _TOP)
    heights = {identity(choice): scale(place) for place, choice in enumerate(choices)}
    ticks = [(heights[identity(choice)], text.brief(choice, 16)) for choice in choices[:: 1 + len(choices) // 14]]
    return lambda value: heights.get(identity(value), _BOTTOM), ticks + inactive
