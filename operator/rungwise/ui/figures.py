"""The page's views for a notebook: Plotly figures and an HTML summary, from the JSON that the page draws."""

import html
import inspect
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from plotly import graph_objects as go

from rungwise.api.errors import SpecError, did_you_mean
from rungwise.sdk import Results
from rungwise.ui import analyses, content, curves
from rungwise.ui.content import Json
from rungwise.views import summary, text
from rungwise.views.failures import failures

_COLOURS = {
    "Pruned": "#97a1b1",
    "Failed": "#d03b3b",
    "Succeeded": "#2f74d0",
    "Best": "#ec8600",
    "Infeasible": "#a267d6",
}
_ROWS_SHOWN, _POINTS_IN_ALL = 10, 50_000
_ABSENT = -0.15


class _Views:
    def __init__(self, results: Results) -> None:
        self._results, self._now = results, time.time()
        self._tuning = content.overview(results, self._now)
        self._rows = [content.row(results, trial) for trial in results.trials if results.state.in_search(trial)]
        self._parameters = [each for each in self._tuning["parameters"] if each["isSearched"]]
        self._metric: str = self._tuning["metric"]

    def curves(self, metric: str = "") -> go.Figure:
        metric = _one_of(metric or self._metric, list(chain(*self._tuning["metrics"])), "metric")
        points = max(curves.POINTS_AMONG_MANY, _POINTS_IN_ALL // max(1, len(self._rows)))
        found, traces = curves.curves(self._results, self._results.trials, [metric], points), []
        for state, rows in self._by_state(self._rows).items():
            own = [(row["index"], curve) for row in rows for curve in found[row["index"]].values()]
            x, y = ([value for _, curve in own for value in [*curve[axis], None]] for axis in "xy")
            names = [f"Trial {index}" for index, curve in own for _ in range(len(curve["x"]) + 1)]
            style = {"line_color": _COLOURS.get(state), "marker_size": 4, "mode": "lines+markers"}
            traces.append(go.Scatter(x=x, y=y, name=state, hovertext=names, **style))
        if metric == self._metric and (rungs := [each for each in self._tuning["rungs"] if each["cutoff"] is not None]):
            x, y = ([each[key] for each in rungs] for key in ("step", "cutoff"))
            marker = {"symbol": "line-ew-open", "size": 20, "color": "black"}
            traces.append(go.Scatter(x=x, y=y, name="Cut-off", mode="markers", marker=marker))
        return _figure(traces, "step", metric)

    def progress(self) -> go.Figure:
        found = analyses.progress(self._results, self._now)
        ended, (x, y) = dict(found["ended"]), ([each[at] for each in found["records"]] for at in (0, 1))
        so_far = go.Scatter(x=x, y=y, name="Best so far", mode="lines", line={"shape": "hv", "color": _COLOURS["Best"]})
        dots = self._dots((row for row in self._rows if row["index"] in ended), lambda row: ended[row["index"]])
        return _figure([so_far, *dots], f"running time, in {found['unit']}", self._metric)

    def parameters(self, parameter: str = "") -> go.Figure:
        known = {each["name"]: each for each in self._parameters}
        name = _one_of(parameter or next(iter(known), ""), known, "parameter")
        rows, is_choice = [row for row in self._rows if name in row["params"]], "choices" in known[name]
        dots = self._dots(rows, lambda row: _inert(_level(row["params"][name])) if is_choice else row["params"][name])
        scale = "category" if is_choice else "log" if known[name]["log"] else "linear"
        return _figure(dots, name, self._metric).update_xaxes(type=scale)

    def parallel(self) -> go.Figure:
        rows = [row for row in self._rows if "value" in row and "repeat" not in row]
        axes = [_vertical_axis(each, rows) for each in self._parameters]
        results = [row["value"] for row in rows]
        line = {"color": results, "colorscale": "Viridis", "reversescale": self._tuning["mode"] == "min"}
        return _figure(
            [go.Parcoords(dimensions=[*axes, {"label": _inert(self._metric), "values": results}], line=line)]
        )

    def importance(self) -> go.Figure:
        found = analyses.parameters(self._results, self._now)
        rows = found["importance"][::-1]
        above, below = [each["high"] - each["share"] for each in rows], [each["share"] - each["low"] for each in rows]
        bar = go.Bar(
            x=[each["share"] for each in rows],
            y=[_inert(each["parameter"]) for each in rows],
            error_x={"array": above, "arrayminus": below},
            orientation="h",
        )
        title = "importance" if rows else f"It takes {found['fewestTrials']} ended trials."
        return _figure([bar], title).update_xaxes(tickformat=".0%")

    def front(self, metric: str = "") -> go.Figure:
        if not self._tuning["secondary"]:
            raise SpecError("view", "a front needs objective.tradeOffs or objective.subjectTo.")
        name = _one_of(metric or self._tuning["secondary"][0], self._tuning["secondary"], "metric")
        rows = [row for row in self._rows if isinstance(row["metrics"].get(name), int | float) and "repeat" not in row]
        members = sorted((row["metrics"][name], row["value"]) for row in rows if row["index"] in self._tuning["front"])
        line = go.Scatter(x=[x for x, _ in members], y=[y for _, y in members], name="Front", mode="lines")
        return _figure([line, *self._dots(rows, lambda row: row["metrics"][name])], name, self._metric)

    def timeline(self) -> go.Figure:
        found = analyses.time(self._results, self._now)
        states = {row["index"]: state for state, rows in self._by_state(self._rows).items() for row in rows}
        indexes, lanes, starts, ends = (
            [bar[key] for bar in found["bars"]] for key in ("index", "lane", "start", "end")
        )
        bar = go.Bar(
            base=starts,
            x=[end - start for start, end in zip(starts, ends, strict=True)],
            y=lanes,
            orientation="h",
            hovertext=[f"Trial {index}" for index in indexes],
            marker_color=[_COLOURS.get(states.get(index, ""), _COLOURS["Pruned"]) for index in indexes],
        )
        return _figure([bar], f"running time, in {found['unit']}", "trials at a time")

    def _by_state(self, rows: Iterable[Json]) -> dict[str, list[Json]]:
        groups, best = defaultdict[str, list[Json]](list), (self._tuning["best"] or {}).get("index")
        named = dict.fromkeys(self._tuning["infeasible"], "Infeasible") | {best: "Best"}
        for row in sorted(rows, key=lambda row: row["index"] == best):
            groups[named.get(row["index"]) or row["phase"]].append(row)
        return groups

    def _dots(self, rows: Iterable[Json], x: Callable[[Json], object]) -> list[go.Scatter]:
        return [
            go.Scatter(
                x=list(map(x, own)),
                y=[row["value"] for row in own],
                hovertext=[f"Trial {row['index']}" for row in own],
                name=state,
                mode="markers",
                marker_color=_COLOURS.get(state),
            )
            for state, own in self._by_state(row for row in rows if "value" in row).items()
        ]


def figure(results: Results, view: str, **options: str) -> go.Figure:
    views = dict(inspect.getmembers(_Views(results), inspect.ismethod))
    return views[_one_of(view, [name for name in views if name[0] != "_"], "view")](**options)


def as_html(results: Results, warnings: Sequence[str]) -> str:
    tuning, names = content.overview(results, time.time()), text.searched(results.tuning.spec)
    rows = [
        [
            str(each.index),
            text.state(results, each),
            text.number(each.status.value),
            *text.cells(each.spec.params, names),
        ]
        for each in results.ranked()[:_ROWS_SHOWN]
    ]
    more = [f"These are the first {_ROWS_SHOWN}. dataframe() has all."] * (len(results.trials) > _ROWS_SHOWN)
    figures = "; ".join(" ".join(each) for each in tuning["figures"])
    notes = [*filter(None, [summary.blocker(results, time.time())]), *(f"Warning: {each}" for each in warnings), *more]
    notes += [f"{len(each.trials)} with {each.reason}: {each.message}" for each in failures(results)[:5]]
    table = _tagged("th", ["trial", "state", tuning["metric"], *names]), *(_tagged("td", row) for row in rows)
    return (
        _tagged("b", [f"{tuning['name']}: {tuning['phase']}"])
        + _tagged("p", [f"{figures} ({tuning['counts']})"])
        + f"<table>{''.join(f'<tr>{row}</tr>' for row in table)}</table>"
        + _tagged("p", notes)
    )


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(each)}</{tag}>" for each in texts)


def _figure(traces: list[Any], x: str = "", y: str = "") -> go.Figure:
    return go.Figure(traces).update_layout(template="plotly_white", xaxis_title=_inert(x), yaxis_title=_inert(y))


def _inert(value: object) -> str:
    """Plotly reads some tags in its labels."""
    return html.escape(str(value), quote=False)


def _level(value: Any) -> Any:
    return value if type(value) in (int, float) else text.brief(value, 120)


def _vertical_axis(parameter: Json, rows: Sequence[Json]) -> Json:
    """A trial that does not use the parameter passes below the axis."""
    name, own = parameter["name"], [row["params"] for row in rows]
    values = {at: params[name] for at, params in enumerate(own) if name in params}
    if "choices" in parameter:
        labels = list(dict.fromkeys(map(text.brief, [*parameter["choices"], *values.values()])))
        heights = {at: labels.index(text.brief(value)) / len(labels) for at, value in values.items()}
        ticks = {place / len(labels): label for place, label in enumerate(labels)}
    else:
        forth, back = (math.log, math.exp) if parameter["log"] else (float, float)
        low, span = forth(parameter["min"]), forth(parameter["max"]) - forth(parameter["min"])
        heights = {at: (forth(value) - low) / (span or 1) for at, value in values.items()}
        ticks = {share: f"{back(low + share * span):.4g}" for share in (0, 0.25, 0.5, 0.75, 1)}
    ticks |= {_ABSENT: "not used"} if len(values) < len(rows) else {}
    shown = {"tickvals": list(ticks), "ticktext": list(map(_inert, ticks.values()))}
    return {"label": _inert(name), "values": [heights.get(at, _ABSENT) for at in range(len(rows))], **shown}


def _one_of(name: str, known: Iterable[str], what: str) -> str:
    if name not in known:
        choices = f" There are: {', '.join(known)}." if known else " This Tuning has none for that view."
        raise SpecError(what, f"there is no {name!r}.{did_you_mean(name, known) or choices}")
    return name
