"""Converts a sweep file of Weights & Biases to a Tuning."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from statistics import NormalDist, StatisticsError

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.importers.fields import Fields
from rungwise.pods.placeholders import escape
from rungwise.sdk.manifests import as_name, type_of

_SEARCHES = {"bayes": "auto", "random": "random", "grid": "grid"}
_MODES = {"minimize": "min", "maximize": "max"}
_BOUNDED = ("uniform", "log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values")
_SHAPED = ("normal", "log_normal", "beta")
_DISTRIBUTIONS = ("constant", "categorical", "int_uniform", *_BOUNDED, *_SHAPED)
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_WORDS = {"interpreter": "python", "args_json": "$(RUNGWISE_PARAMS)", "args_json_file": "$(trial.paramsFile)"}
_TRIALS_IF_UNBOUNDED = 100
_TAIL = 0.001


def convert(sweep: object, name: str, image: str) -> tuple[Manifest, list[str]]:
    """Returns the Tuning, and a note on each thing that is lost or changed. `name` serves if the sweep has none."""
    source, notes = Fields(sweep, "sweep"), list[str]()
    source.skip("description")
    method, metric = source.need("method", str), source.part("metric")
    if method not in _SEARCHES:
        raise SpecError("sweep.method", f"must be bayes, random or grid, got {method!r}.")
    if (goal := metric.get("goal", str) or "minimize") not in _MODES:
        raise SpecError("sweep.metric.goal", f"must be minimize or maximize, got {goal!r}.")
    objective: Manifest = {"metric": metric.need("name", str), "mode": _MODES[goal]}
    notes.append("wandb.log does not reach Rungwise. Call rungwise_trial.report too, or set metrics.source to stdout.")
    if (target := metric.number("target")) is not None:
        objective["target"] = target
        notes.append("A trial that meets the target cancels the others, which W&B would let finish.")
    parameters = list(_parameters(source, "", notes))
    spec: Manifest = {"objective": objective, "parameters": parameters, "search": {"algorithm": _SEARCHES[method]}}
    if (cap := source.number("run_cap")) or method != "grid":
        spec["maxTrials"] = cap or _TRIALS_IF_UNBOUNDED
    if not cap and method != "grid":
        notes.append(f"There is no run_cap, and Rungwise needs a bound: maxTrials is {_TRIALS_IF_UNBOUNDED}.")
    if "early_terminate" in source.unread:
        spec |= _hyperband(source.part("early_terminate"), notes)
    container = {"name": "train", "image": image, "command": _command(source, parameters, notes)}
    spec |= {"arguments": {"spelling": "python"}, "template": {"spec": {"containers": [container]}}}
    name = as_name(source.get("name", str) or name) or "sweep"
    notes += [f"{path} is not carried over." for path in source.leftovers()]
    return {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": {"name": name}, "spec": spec}, notes


def _parameters(source: Fields, prefix: str, notes: list[str]) -> Iterator[Manifest]:
    for key, given in source.need("parameters", dict).items():
        entry, name = source.adopt(given, f"{source.path}.parameters.{key}"), f"{prefix}{key}"
        if "parameters" in given:
            notes.append(f"What is nested in {name} is passed as --{name}.NAME, and nested in the parameters file.")
            yield from _parameters(entry, f"{name}.", notes)
        elif "value" in given or "values" in given:
            values = [given["value"]] if "value" in given else entry.need("values", list)
            entry.skip("value", "distribution")
            typed = type_of(values)
            yield {"name": name, **({"value": values[0]} if len(values) == 1 else {"choice": values}), **typed}
        else:
            yield {"name": name, **_range(entry, name, notes)}


def _range(entry: Fields, name: str, notes: list[str]) -> Manifest:
    is_whole = all(type(entry.unread.get(key)) is int for key in ("min", "max"))
    given = entry.get("distribution", str) or ("int_uniform" if is_whole else "uniform")
    if (kind := given.removeprefix("q_")) not in _DISTRIBUTIONS:
        raise SpecError(f"{entry.path}.distribution", f"{given!r} is unknown.{did_you_mean(given, _DISTRIBUTIONS)}")
    try:
        low, high, middle = _ends(entry, kind)
    except (OverflowError, StatisticsError):
        raise SpecError(entry.path, f"these numbers give no range for {given}.") from None
    bounds: Manifest = {"min": low, "max": high} | ({"log": True} if "log" in kind else {})
    if given != kind:
        # W&B rounds to a multiple of q, wherever the range starts.
        if (step := _number(entry, "q", 1.0)) <= 0:
            raise SpecError(f"{entry.path}.q", f"must be above 0, got {step}.")
        # An end that lies halfway between two multiples is never drawn, so only the inner one is.
        start, end = (Decimal(str(each)) / Decimal(str(step)) for each in (low, high))
        first = math.floor(start + Decimal("0.5"))
        last = max(first, math.ceil(end - Decimal("0.5")))
        if "log" in kind and first == 0:
            first, last = 1, max(last, 1)
            notes.append(f"{name} starts at {step}, since a log scale has no 0.")
        is_whole = type(step) is int
        low, high = (each * step if is_whole else float(each * Decimal(str(step))) for each in (first, last))
        bounds |= {"min": low, "max": high, "step": step}
    else:
        is_whole = kind == "int_uniform"
    if kind in _SHAPED:
        bounds["near"] = min(max(middle, low), high)
        notes.append(f"{name} is searched from {low} to {high}, which holds 99.8% of its {given} distribution.")
    elif kind in ("log_uniform", "inv_log_uniform"):
        notes.append(f"The bounds of {given} are exponents, so {name} runs from {low} to {high}.")
    return {"int" if is_whole else "float": bounds}


def _ends(entry: Fields, kind: str) -> tuple[float, float, float]:
    """Returns the least value, the greatest, and for a distribution with a shape its median."""
    if kind == "beta":
        from scipy.stats import beta

        found = beta(_number(entry, "a", 1), _number(entry, "b", 1)).ppf([_TAIL, 1 - _TAIL, 0.5]).tolist()
    elif kind in _SHAPED:
        normal = NormalDist(_number(entry, "mu", 0), _number(entry, "sigma", 1))
        found = [normal.inv_cdf(share) for share in (_TAIL, 1 - _TAIL, 0.5)]
    else:
        low, high = _number(entry, "min"), _number(entry, "max")
        if kind not in ("log_uniform", "inv_log_uniform"):
            return low, high, low
        found = [low, high, low] if kind == "log_uniform" else [-high, -low, -high]
    low, high, middle = (float(f"{math.exp(each) if 'log' in kind else each:.6g}") for each in found)
    if not low <= high:
        raise StatisticsError
    return low, high, middle


def _number(entry: Fields, key: str, default: float | None = None) -> float:
    if (found := entry.number(key)) is None and (found := default) is None:
        raise SpecError(entry.path, "needs value, values, or min and max.")
    return found


def _hyperband(source: Fields, notes: list[str]) -> Manifest:
    if source.need("type", str) != "hyperband":
        raise SpecError(f"{source.path}.type", "must be hyperband.")
    eta, last, first = _number(source, "eta", 3), source.number("max_iter"), source.number("min_iter")
    if (factor := max(2, round(eta))) != eta:
        notes.append(f"eta became {factor}, since it must be a whole number above 1.")
    if not last:
        settings = f"spec.scheduler to {{minSteps: {first or 1}, reductionFactor: {factor}}}"
        notes.append(f"No trial is stopped early until you set spec.maxSteps to a training's length, and {settings}.")
        return {}
    bands = (int(last / factor**power) for power in range(1, min(int(_number(source, "s", 64)), 64) + 1))
    notes.append(f"max_iter became maxSteps, so the script must report the steps 1 to {last}, and then end.")
    first = first or min(filter(None, bands), default=1)
    return {"maxSteps": last, "scheduler": {"algorithm": "asha", "minSteps": first, "reductionFactor": factor}}


def _command(source: Fields, parameters: list[Manifest], notes: list[str]) -> list[str]:
    words, program = list(map(str, source.get("command", list) or _DEFAULT_COMMAND)), source.get("program", str)
    if words[0] == "${env}" and not re.match(r"-|\w+=", "".join(words[1:2])):
        words.pop(0)  # Rungwise can do more for a command that starts with python.
    known = _WORDS | {"env": "env"} | ({"program": escape(program)} if program else {})

    def replace(found: re.Match[str]) -> str:
        if (macro := found[1]) is None:
            return "$$"
        if macro.startswith("envvar:"):
            notes.append(f"Set the variable {macro[7:]} in the container's env.")
            return f"$({macro[7:]})"
        if macro == "program" and not program:
            raise SpecError("sweep.program", "is required.")
        return known.get(macro, escape(found[0]))  # The others may be for a shell or for Hydra.

    return [
        each for word in words for each in _arguments(word, parameters) or [re.sub(r"\$\{([^{}]*)\}|\$", replace, word)]
    ]


def _arguments(word: str, parameters: list[Manifest]) -> list[str]:
    """Returns what a macro for all parameters stands for, and nothing for another word."""
    names = [each["name"] for each in parameters]
    if word == "${args}":
        return ["$(params.*)"]
    if word == "${args_no_hyphens}":
        return [f"{name}=$(params.{name})" for name in names]
    if word == "${args_no_equals}":
        return [each for name in names for each in (f"--{name}", f"$(params.{name})")]
    return list(map(_flag_or_option, parameters)) if word == "${args_no_boolean_flags}" else []


def _flag_or_option(parameter: Manifest) -> str:
    name = parameter["name"]
    are_flags = {type(each) is bool for each in parameter.get("choice") or [parameter.get("value")]}
    if len(are_flags) > 1:
        raise SpecError(f"sweep.parameters.{name}", "mixes booleans with other values, so it cannot be a flag.")
    return f"$(flags.{name})" if True in are_flags else f"--{name}=$(params.{name})"
