"""Every name that users' manifests, scripts and dashboards may rely on, read from the product as it is now."""

import functools
import inspect
import re
from pathlib import Path

import typer
import yaml

import rungwise.sdk
import rungwise_trial
from rungwise.api.reasons import Reason
from rungwise.cli.app import app
from rungwise.controller import telemetry
from rungwise.pods.placeholders import TRIAL_FIELDS
from rungwise.server import metrics
from rungwise.server.endpoint import report_app

ROOT = Path(__file__).resolve().parents[1]


def interface():
    names = {*_crds(), *_chart_values(), *_commands(typer.main.get_command(app), "rungwise"), *_python(), *_runtime()}
    return set(filter(is_in_the_manual, names))


def is_in_the_manual(entry):
    """Python's names and the pods' variables are promised only if their page of the manual shows them as code."""
    kind, name = entry.split(" ", 1)
    if kind not in ("python", "variable"):
        return True
    shown = (
        _words_in_code("python") if name.startswith("rungwise.") else _words_in_code("writing-a-trial", "frameworks")
    )
    return set(re.findall(r"\w+", name)) - {"__init__"} <= shown


@functools.cache
def _words_in_code(*pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))))


def _fields(schema, path):
    yield f"field {path} {schema.get('type', 'any')}"
    yield from (f"field {path} = {value}" for value in schema.get("enum", ()))
    for name, inner in schema.get("properties", {}).items():
        yield from _fields(inner, f"{path}.{name}")
    if "items" in schema:
        yield from _fields(schema["items"], f"{path}[]")


def _crds():
    for path in (ROOT / "crds").iterdir():
        spec = yaml.safe_load(path.read_text())["spec"]
        names = spec["names"]
        yield from (f"resource {name}" for name in (names["plural"], *names.get("shortNames", ())))
        for version in spec["versions"]:
            yield from _fields(version["schema"]["openAPIV3Schema"], f"{version['name']}/{names['kind']}")


def _chart_values(values=None, path=""):
    for name, value in (values or yaml.safe_load((ROOT / "charts/rungwise/values.yaml").read_text())).items():
        yield f"value {path}{name}"
        if isinstance(value, dict) and value:
            yield from _chart_values(value, f"{path}{name}.")


def _commands(command, path):
    yield f"command {path}"
    yield from (f"command {path} {flag}" for option in command.params for flag in option.opts if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _members(thing, path):
    yield f"python {path}"
    if inspect.isfunction(thing):
        yield from (f"python {path}({name})" for name in inspect.signature(thing).parameters if name != "self")
    elif inspect.isclass(thing) and not issubclass(thing, BaseException):
        for name, member in inspect.getmembers(thing):
            if not name.startswith("_") or name == "__init__":
                yield from _members(member, f"{path}.{name}")


def _python():
    for module in (rungwise_trial, rungwise, rungwise.sdk):
        for name in module.__all__:
            yield from _members(getattr(module, name), f"{module.__name__}.{name}")
    for framework in ("lightning", "huggingface", "keras"):  # Read, not imported: they need their frameworks.
        source = (ROOT / f"client/rungwise_trial/{framework}.py").read_text()
        yield from (
            f"python rungwise_trial.{framework}.{name}" for name in re.findall(r"^class ([A-Z]\w+)", source, re.M)
        )


def _runtime():
    yield from (f"reason {reason}" for reason in Reason)
    yield from (f"placeholder trial.{name}" for name in TRIAL_FIELDS)
    yield from (
        f"route {route.method} {route.resource.canonical}" for route in report_app(None, None, None).router.routes()
    )
    given = "".join((ROOT / f"operator/rungwise/{name}.py").read_text() for name in ("pods/build", "runtimes/pool_pod"))
    yield from (f"variable {name}" for name in re.findall(r'"(RUNGWISE_\w+)"', given))
    yield from (f"metric rungwise_{name}" for name in (*metrics.GAUGES, *metrics.COUNTERS))
    counted = (each for each in vars(telemetry).values() if hasattr(each, "describe") and not inspect.isclass(each))
    yield from (f"metric {family.name}" for each in counted for family in each.describe())
