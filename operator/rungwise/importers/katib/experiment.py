"""An Experiment's search, objective and metrics."""

import re

from pydantic import JsonValue

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import PARAMETER_NAME_PATTERN
from rungwise.importers.fields import Fields, as_number
from rungwise.importers.katib.shell import run_as_katib_does
from rungwise.importers.katib.workload import convert_workload
from rungwise.pods.placeholders import as_text

_KATIB_PARALLELISM = 3
_TRIALS_IF_UNBOUNDED = 100
_SEARCHES = {name: name for name in ("random", "grid", "sobol", "tpe", "cmaes")}
_SEARCHES |= {"multivariate-tpe": "tpe", "bayesianoptimization": "gp"}
# Katib reads nothing else by default, while Rungwise would read `name: value` too, such as Keras' training accuracy.
_NAME_EQUALS_VALUE = r"([\w|-]+)\s*=\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)"
_RUN_BY_A_SHELL = ("StdOut", "File", "TensorFlowEvent")
_MODES = {"minimize": "min", "maximize": "max"}
_STEPS_ADVICE = "Set spec.maxSteps to the steps of one full training, and spec.metrics.step to their name in the log"
_SCHEDULER_ADVICE = {
    "hyperband": f"{_STEPS_ADVICE}; ASHA then stops the losers. Make the resource parameter a constant.",
    "pbt": "Rungwise's pbt needs the client, to report checkpoints, and spec.maxSteps and spec.checkpoints.",
}


def convert(experiment: Manifest, objects: list[Manifest]) -> tuple[Manifest, list[str]]:
    """The Tuning, and a note on each thing that is lost or changed. `objects` may hold the template's ConfigMap."""
    notes: list[str] = []
    if experiment["apiVersion"] != "kubeflow.org/v1beta1":
        raise SpecError("apiVersion", f"must be kubeflow.org/v1beta1, got {experiment['apiVersion']}.")
    source = Fields(experiment.get("spec"), "spec")
    if "nasConfig" in source.unread:
        raise SpecError("spec.nasConfig", "neural architecture search has no counterpart in Rungwise.")
    source.skip("resumePolicy")  # A Tuning can always be extended.
    entries = source.items("parameters")
    old_names = [entry.need("name", str) for entry in entries]
    names = {name: _new_name(name, notes) for name in old_names}
    collector = source.part("metricsCollectorSpec")
    collector_kind = collector.part("collector").get("kind", str) or "StdOut"
    spec: Manifest = {
        "objective": _objective(source.part("objective"), notes),
        "parameters": [_parameter(entry, names[name], notes) for name, entry in zip(old_names, entries, strict=True)],
        "search": _search(source.part("algorithm"), notes),
        "metrics": _metrics(collector_kind, collector, notes),
        "maxTrials": source.number("maxTrialCount"),
        "parallelism": source.number("parallelTrialCount") or _KATIB_PARALLELISM,
    }
    if spec["maxTrials"] is None and spec["search"]["algorithm"] != "grid":
        spec["maxTrials"] = _TRIALS_IF_UNBOUNDED
        notes.append(f"There is no maxTrialCount, and Rungwise needs a bound: maxTrials is {_TRIALS_IF_UNBOUNDED}.")
    if source.get("earlyStopping", dict):
        notes.append(
            f"spec.earlyStopping is not carried over. {_STEPS_ADVICE}, and spec.scheduler.algorithm to median."
        )
    trial = source.part("trialTemplate")
    spec |= convert_workload(trial, names, objects, notes)
    if collector_kind in _RUN_BY_A_SHELL:
        run_as_katib_does(spec, notes)
    if (failures := source.number("maxFailedTrialCount")) is not None:
        spec["failurePolicy"]["maxFailedTrials"] = max(0, failures - 1)  # Katib fails at its count, we beyond ours.
    if not trial.unread.get("retain"):
        trial.skip("retain")
    notes += [f"{path} is not carried over." for path in source.leftovers()]
    given = Fields(experiment.get("metadata"), "metadata").unread
    metadata = {key: given[key] for key in ("name", "namespace", "labels") if key in given}
    spec = {key: value for key, value in spec.items() if value not in (None, {})}
    return {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": metadata, "spec": spec}, notes


def _objective(source: Fields, notes: list[str]) -> Manifest:
    metric, kind = source.need("objectiveMetricName", str), source.need("type", str)
    if kind not in _MODES:
        raise SpecError(f"{source.path}.type", f"must be minimize or maximize, got {kind!r}.")
    source.skip("additionalMetricNames")  # Every metric is kept.
    mode = strategy = _MODES[kind]  # Unless told otherwise, Katib takes a trial's best value.
    for entry in source.items("metricStrategies"):
        name, chosen = entry.need("name", str), entry.need("value", str)
        if name == metric:
            strategy = chosen
        elif chosen != "latest":
            notes.append(f"Of {name}, the latest value is kept, not the {chosen}.")
    if strategy not in (mode, "latest"):
        notes.append(f"A trial's result is the last {metric}: its worst ({strategy}) cannot be selected.")
    objective: Manifest = {"metric": metric, "mode": mode, "select": "best" if strategy == mode else "last"}
    if (goal := source.number("goal")) is not None:
        objective["target"] = goal
        notes.append(
            "A trial that meets the goal cancels the others. Set spec.maxSteps, and it is sure to run to its end."
        )
    return objective


def _new_name(name: str, notes: list[str]) -> str:
    if re.fullmatch(PARAMETER_NAME_PATTERN, name):
        return name
    new = re.sub(r"^(?=\d)|^$", "_", re.sub(r"[^A-Za-z0-9_-]+", "_", name).lstrip("-"))
    notes.append(f"The parameter {name} is now called {new}.")
    return new


def _parameter(source: Fields, name: str, notes: list[str]) -> Manifest:
    kind, space = source.need("parameterType", str), source.part("feasibleSpace")
    if kind in ("categorical", "discrete"):
        values = [_member(value) for value in space.need("list", list)]
        if len(values) == 1:
            return {"name": name, "value": values[0]}
        is_mixed = {int, float} <= set(map(type, values))  # Katib passes "1" beside "0.5" as it is written.
        return {"name": name, "choice": values, **({"type": "mixed"} if is_mixed else {})}
    if kind not in ("double", "int"):
        raise SpecError(f"{source.path}.parameterType", f"must be double, int, discrete or categorical, got {kind!r}.")
    bounds: Manifest = {key: value for key in ("min", "max", "step") if (value := space.number(key)) is not None}
    if "min" not in bounds or "max" not in bounds:
        raise SpecError(space.path, "needs min and max.")
    distribution = space.get("distribution", str) or "uniform"
    if bounds["min"] == bounds["max"]:
        return {"name": name, "value": bounds["min"]}
    if distribution.startswith("log"):
        bounds["log"] = True
        if bounds.pop("step", None) not in (None, 1 if kind == "int" else None):
            notes.append(f"{name} is searched on a log scale, so its step is dropped.")
    if distribution not in ("uniform", "logUniform", "unknown"):
        notes.append(f"{name} is drawn uniformly{' on a log scale' if 'log' in bounds else ''}, not as {distribution}.")
    return {"name": name, "float" if kind == "double" else "int": bounds}


def _member(value: JsonValue) -> JsonValue:
    """A quoted number becomes a number only if the script still gets the very same text, unlike 007 or 1.0."""
    number = as_number(value)
    return number if number is not None and as_text(number) == value else value


def _search(source: Fields, notes: list[str]) -> Manifest:
    name = source.need("algorithmName", str)
    search: Manifest = {"algorithm": _SEARCHES.get(name, "random" if name in _SCHEDULER_ADVICE else "auto")}
    if name not in _SEARCHES:
        notes.append(f"The algorithm {name} became {search['algorithm']}. {_SCHEDULER_ADVICE.get(name, '')}".strip())
    for setting in source.items("algorithmSettings"):
        if (key := setting.need("name", str)) in ("random_state", "seed"):
            search["seed"] = setting.number("value")
        else:
            notes.append(f"The algorithm setting {key} is not carried over.")
            setting.skip("value")
    return search


def _metrics(kind: str, source: Fields, notes: list[str]) -> Manifest:
    if kind in ("Push", "None"):
        notes.append("Replace the script's katib.report_metrics(...) with rungwise_trial.report(...).")
        return {}
    patterns = source.part("source").part("filter").get("metricsFormat", list) or []
    if kind != "StdOut":
        dropped = " Its metricsFormat is not carried over." if patterns else ""
        notes.append(
            f"The {kind} metrics collector has no counterpart. Have the script print lines like name=value.{dropped}"
        )
        patterns = []
    if len(patterns) > 1:
        notes.append("Only the first metricsFormat is carried over. It must match the objective.")
    return {"source": "stdout", "pattern": patterns[0] if patterns else _NAME_EQUALS_VALUE}
