"""Writes the Grafana dashboards in charts/rungwise/files/dashboards. With --check, fails if they are out of date."""

import sys
from collections.abc import Iterator
from pathlib import Path

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    StackingMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DataSourceRef,
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
    VariableRefresh,
    VariableSort,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).resolve().parents[1] / "charts/rungwise/files/dashboards"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
TUNING = 'namespace="$namespace", tuning="$tuning"'
PHASE_COLOURS = {
    "Pending": "yellow",
    "Running": "blue",
    "Paused": "purple",
    "Succeeded": "green",
    "Pruned": "orange",
    "Failed": "red",
    "Cancelled": "text",
}


def total(series: str, by: str = "", own_labels: str = "") -> str:
    """Sums a leader's gauge. The inner max stops it from counting twice while a new leader overlaps the old."""
    labels = ", ".join(filter(None, ["namespace, tuning", own_labels or by]))
    return f"sum by ({by}) (max by ({labels}) ({series}))"


def trials(selector: str, by: str = "") -> str:
    return total(f"rungwise_trials{{{selector}}}", by, "phase, reason")


def rate(series: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series}[$__rate_interval]))"


def quantiles(histogram: str) -> dict[str, str]:
    buckets = rate(f"{histogram}_bucket", "le")
    return {f"p{rank}": f"histogram_quantile({rank / 100}, {buckets})" for rank in (50, 95, 99)}


def query(expression: str, legend: str = "", index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(chr(ord("A") + index))


def one_colour() -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color("blue")


def number(title: str, about: str, expression: str, unit: str = "none", legend: str = "") -> stat.Panel:
    panel = stat.Panel().title(title).description(about).datasource(SOURCE).span(4).height(4).unit(unit).no_value("-")
    panel.color_mode(BigValueColorMode.NONE).graph_mode(BigValueGraphMode.NONE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(query(expression, legend).instant())


def word(title: str, about: str, expression: str, label: str) -> stat.Panel:
    return number(title, about, expression, legend=f"{{{{{label}}}}}").text_mode(BigValueTextMode.NAME)


def graph(title: str, about: str, lines: dict[str, str], unit: str = "none", span: int = 12) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).description(about).datasource(SOURCE).span(span).height(8).unit(unit)
    for index, (legend, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, legend, index).range())
    return panel.legend(common.VizLegendOptions().show_legend(True))


def phases(selector: str) -> timeseries.Panel:
    panel = graph("Trials by phase", "Stacked.", {"{{phase}}": trials(selector, "phase")})
    for phase, colour in PHASE_COLOURS.items():
        panel.override_by_name(phase, [DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})])
    return panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(40)


def bars(title: str, about: str, expression: str, legend: str, unit: str = "none", span: int = 6) -> bargauge.Panel:
    panel = bargauge.Panel().title(title).description(about).datasource(SOURCE).span(span).height(8).unit(unit)
    panel.orientation(VizOrientation.HORIZONTAL).color_scheme(one_colour()).min(0)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(query(f"sort_desc({expression})", legend).instant())


def listing(title: str, about: str, expression: str) -> table.Panel:
    panel = table.Panel().title(title).description(about).datasource(SOURCE).span(12).height(8).no_value("None")
    panel.with_transformation(
        DataTransformerConfig("organize", options={"excludeByName": {"Time": True, "Value": True}})
    )
    return panel.with_target(query(expression).instant().format(PromQueryFormat.TABLE))


def board(uid: str, title: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Rungwise").type(DashboardLinkType.DASHBOARDS).tags(["rungwise"]).keep_time(True)
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["rungwise"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(others)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )


def choice(label: str, series: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(label).label(label.title()).datasource(SOURCE)
    variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).sort(VariableSort.ALPHABETICAL_ASC)
    return variable.query(f"label_values({series}, {label})")


def tuning_board() -> dashboard.Dashboard:
    def own(metric: str, by: str = "") -> str:
        return f"max by ({by}) (rungwise_{metric}{{{TUNING}}})"

    finished = trials(f'{TUNING}, phase=~"Succeeded|Pruned|Failed|Cancelled"')
    progress = f"{own('budget_spent')} / {own('budget')} or {finished} / {own('tuning_max_trials')}"
    best = own("tuning_best_value", "metric")
    saved = f"{own('steps_saved')} / ({own('steps_saved')} + {own('steps_used')} > 0)"
    gpu_time = {"used": total(f"rungwise_gpu_seconds{{{TUNING}}}", "", "outcome"), "saved": own("gpu_seconds_saved")}
    needs_series = "Running trials only. Needs the chart value metrics.trialSeries."
    reasons = trials(TUNING, "phase, reason") + " > 0"
    events = {name: own(f"{name}_total") for name in ("prunes", "stalls", "disruptions")}
    panels = [
        word("Phase", "The Tuning's phase.", own("tuning_phase", "phase") + " == 1", "phase"),
        word("Blocked by", "What stops work, if anything.", own("tuning_blocked", "reason"), "reason"),
        number("Best value", "The winner's objective.", best, legend="{{metric}}"),
        number("Progress", "The share of the budget that is spent, or else of maxTrials.", progress, "percentunit"),
        number("Training saved", "Steps that pruning spared, out of used and spared.", saved, "percentunit"),
        number("GPU time", "All trials together.", gpu_time["used"], "s"),
        graph("Best value over time", "It can worsen once, when a finished trial takes over.", {"{{metric}}": best}),
        phases(TUNING),
        graph("Live learning curves", needs_series, {"{{trial}}": own("trial_value", "trial")}),
        graph("Steps of running trials", needs_series, {"{{trial}}": own("trial_step", "trial")}),
        graph(
            "GPU use of running trials",
            needs_series,
            {"{{trial}} {{gpu}}": own("trial_gpu_utilization", "trial, gpu")},
            "percentunit",
        ),
        graph(
            "Peak GPU memory",
            needs_series,
            {"{{trial}} {{gpu}}": own("trial_gpu_peak_memory_bytes", "trial, gpu")},
            "bytes",
        ),
        bars("Trials by reason", "Why trials ended, or wait.", reasons, "{{phase}} {{reason}}"),
        bars("Trials at each rung", "How many reached it.", own("rung_trials", "step"), "step {{step}}"),
        bars("GPU time by outcome", "Where it went.", own("gpu_seconds", "outcome"), "{{outcome}}", "s"),
        graph("Cut-offs", "The worst value that passes.", {"step {{step}}": own("rung_cutoff", "step")}, span=6),
        graph(
            "Running trials",
            "Fewer than parallelism means that trials wait for something.",
            {"running": trials(f'{TUNING}, phase="Running"'), "parallelism": own("tuning_parallelism")},
            span=6,
        ),
        graph("GPU time used and saved", "Saved: what the spared steps would have taken.", gpu_time, "s", 6),
        graph("Prunes, stalls and disruptions", "Since the Tuning began.", events, span=6),
        graph("Reports", "Received.", {"reports": rate(f"rungwise_reports_total{{{TUNING}}}")}, "reqps", 6),
    ]
    result = board("rungwise-tuning", "Rungwise / Tuning")
    result.with_variable(choice("namespace", "rungwise_tuning_phase"))
    result.with_variable(choice("tuning", 'rungwise_tuning_phase{namespace="$namespace"}'))
    for panel in panels:
        result.with_panel(panel)
    return result


def fleet_board() -> dashboard.Dashboard:
    def count(series: str) -> str:
        return f"{total(series)} or vector(0)"

    def of_operator(expression: str) -> dict[str, str]:
        return {"{{instance}}": f"{expression} and on (job, instance) rungwise_build_info"}

    running = 'rungwise_tuning_phase{phase="Running"}'
    blocked = "max by (namespace, tuning, reason) (rungwise_tuning_blocked)"
    tunings = "max by (namespace, tuning, phase) (rungwise_tuning_phase) == 1"
    by_namespace = total("rungwise_gpu_seconds", "namespace", "outcome")
    api_errors = rate('rungwise_api_requests_total{code=~"error|401|403|429|5.."}', "code")
    fleet = [
        number("Running Tunings", "In every namespace.", count(running)),
        number("Blocked Tunings", "Listed below, with causes.", count("rungwise_tuning_blocked")),
        number("Running trials", "In every namespace.", trials('phase="Running"') + " or vector(0)"),
        number("Pending trials", "Created but not yet running.", trials('phase="Pending"') + " or vector(0)"),
        number("Steps saved", "By pruning, in Tunings that still exist.", count("rungwise_steps_saved"), "short"),
        number("Leaders", "Should be 1.", "sum(rungwise_leader) or vector(0)"),
        listing("Tunings", "Every Tuning and its phase.", tunings),
        listing("What is blocked", "kubectl describe tuning says more.", blocked),
        phases(""),
        bars("GPU time by namespace", "Of Tunings that still exist.", by_namespace, "{{namespace}}", "s"),
        bars(
            "GPU time by outcome", "The same, by outcome.", total("rungwise_gpu_seconds", "outcome"), "{{outcome}}", "s"
        ),
        graph(
            "Handover gap",
            "From one trial's end to its successor's start.",
            quantiles("rungwise_handover_seconds"),
            "s",
        ),
        graph(
            "Time queued", "From an attempt's creation to its start.", quantiles("rungwise_trial_queued_seconds"), "s"
        ),
    ]
    reports = {"{{code}}": rate("rungwise_report_requests_total", "code")}
    requests = {"{{method}} {{resource}}": rate("rungwise_api_requests_total", "method, resource")}
    operator = [
        graph("Report latency", "Until the answer.", quantiles("rungwise_report_duration_seconds"), "s", 8),
        graph("Report requests", "By HTTP status.", reports, "reqps", 8),
        graph("Reconcile latency", "Of a Tuning or trial.", quantiles("rungwise_reconcile_duration_seconds"), "s", 8),
        graph("API requests", "To the API server.", requests, "reqps", 8),
        graph("API errors", "Conflicts and 404s are routine, and left out.", {"{{code}}": api_errors}, "reqps", 8),
        graph("Queue depth", "Passes that are under way.", {"depth": "sum(rungwise_queue_depth)"}, span=8),
        graph("Leadership", "1 on the replica that leads.", {"{{instance}}": "rungwise_leader"}, span=8),
        graph("Memory", "Resident.", of_operator("process_resident_memory_bytes"), "bytes", 8),
        graph("CPU", "Cores in use.", of_operator("rate(process_cpu_seconds_total[$__rate_interval])"), span=8),
    ]
    result = board("rungwise-fleet", "Rungwise / Fleet and operator")
    for title, panels in ("Fleet", fleet), ("Operator", operator):
        result.with_row(dashboard.Row(title))
        for panel in panels:
            result.with_panel(panel)
    return result


def files() -> Iterator[tuple[Path, str]]:
    for builder in tuning_board(), fleet_board():
        built = builder.build()
        for panel_id, panel in enumerate(built.panels or [], start=1):
            panel.id_val = panel_id
        yield FOLDER / f"{built.uid}.json", JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


def main() -> None:
    for path, text in files():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date: run make generate")


if __name__ == "__main__":
    main()
