"""The reference page's tables of commands, metrics and alerts, from the texts that the product itself shows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
import yaml
from prometheus_client.metrics import MetricWrapperBase

from rungwise.cli.app import app
from rungwise.controller import telemetry
from rungwise.server.metrics import COUNTERS, GAUGES

ALERTS = Path(__file__).resolve().parent.parent / "charts/rungwise/files/alerts.yaml"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in (heads, *rows)]
    return ["", lines[0], "|---" * len(heads) + "|", *lines[1:]]


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield code([prefix + name]), command.help


def metrics() -> Iterator[tuple[str, str, str]]:
    common = ("namespace", "tuning")
    for name, (text, *labels) in GAUGES.items():
        yield code([f"rungwise_{name}"]), code([*common, *labels]), text
    for name, text in COUNTERS.items():
        yield code([f"rungwise_{name}_total"]), code(common), text
    for metric in (each for each in vars(telemetry).values() if isinstance(each, MetricWrapperBase)):
        (family,) = metric.describe()
        name = family.name + "_total" * (family.type == "counter")
        yield (
            code([name]),
            code(metric._labelnames),
            "Histogram. " * (family.type == "histogram") + family.documentation,
        )


def alerts() -> Iterator[tuple[str, str, str]]:
    triggers = dict(re.findall(r"- alert: (\w+) +# (.*)", text := ALERTS.read_text()))
    for rule in yaml.safe_load(text)["groups"][0]["rules"]:
        yield code([rule["alert"]]), triggers[rule["alert"]], rule["annotations"]["description"]


def sections() -> list[str]:
    main = typer.main.get_command(app)
    return [
        *("", "## Commands", *table(["Command", "Does"], commands(main)), "", main.epilog or ""),
        *("", "## Metrics", *table(["Metric", "Labels", "Meaning"], metrics())),
        *("", "## Alerts", *table(["Alert", "Fires when", "First step"], alerts())),
    ]
