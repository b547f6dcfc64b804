"""Turns one trial into a Tuning of its own, which trains that point with nothing to stop it early."""

import copy
import re
from difflib import get_close_matches

from pydantic import JsonValue

from rungwise.api import API_VERSION
from rungwise.api.base import NUMBER_PATTERN, Manifest, whole
from rungwise.api.errors import SpecError
from rungwise.api.spec import Parameter, TuningSpec
from rungwise.pods import template
from rungwise.pods.placeholders import as_text, escape, has_placeholder, passes_parameters
from rungwise.search import Params, Space

_FOR_THE_SEARCH = {"scheduler", "budget", "confirm", "constraints", "initialPoints", "warmStart"}
_FOR_THE_SEARCH |= {"parallelism", "timeout", "suspend", "ttlAfterFinished", "revisionAnswer"}
_LENGTH = re.compile(
    r"(?i)((^|[._-])(n|num|max|total|train|training|boost)|^|\.)[_-]?(epoch|step|iter|round|estimator)\w*$"
)
_NOT_A_LENGTH = re.compile(r"(?i)size|per|warm|every|decay")
_MAX_STEPS = "$(trial.maxSteps)"


def rerun_manifest(stored: Manifest, name: str, params: Params, seed: int, settings: Params) -> Manifest:
    """`stored` is the search's spec. A setting is a parameter, an argument in the template, or maxSteps."""
    old = TuningSpec.model_validate(stored)
    spec = {key: copy.deepcopy(value) for key, value in stored.items() if key not in _FOR_THE_SEARCH}
    spec |= {"maxTrials": 1, "search": {"algorithm": "random", "seed": seed}, "scheduler": {"algorithm": "none"}}
    for block, key in (("objective", "target"), ("objective", "settled"), ("failurePolicy", "trialTimeout")):
        spec.get(block, {}).pop(key, None)

    known = {parameter.name: parameter for parameter in old.parameters}
    changed = {key: value for key, value in settings.items() if key in known}
    point = Space(old, started=True).variant(params, changed, "--set")
    spec["parameters"] = [_constant(each, point) for each in old.parameters]
    before = {key: params.get(key) for key in changed}
    for key in (key for key in settings if key not in known and key != "maxSteps"):
        before[key] = _set_other(old, spec, key, settings[key])
    if old.max_steps or "maxSteps" in settings:
        spec["maxSteps"] = settings["maxSteps"] if "maxSteps" in settings else _max_steps(old, before, settings)
    return {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": {"name": name}, "spec": spec}


def _constant(parameter: Parameter, point: Params) -> Manifest:
    if parameter.name not in point:  # The template may still name it.
        return parameter.to_dict() | {"when": "false"}
    value = point[parameter.name]
    is_float = parameter.type == "float" or (parameter.gives_floats and isinstance(value, int | float))
    marks = ({"type": "float"} if is_float else {}) | ({"hidden": True} if parameter.hidden else {})
    return {"name": parameter.name, "value": value, **marks}


def _set_other(old: TuningSpec, spec: Manifest, name: str, value: JsonValue) -> JsonValue:
    """For what is no parameter. Returns the value that the template had for it."""
    container = template.training_container(template.pod_spec(old), old.container)
    own = template.training_container(spec["template"]["spec"], old.container)
    spelt = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    for words in (own.get("command") or [], own.get("args") or []):
        for place, word in enumerate(words):
            if re.fullmatch(f"--?{spelt}", word) and place + 1 < len(words) and not words[place + 1].startswith("--"):
                was, words[place + 1] = words[place + 1], escape(as_text(value))
                return str(was)
            if found := re.search(rf"(?<!\S)(?:--?{spelt}[= ]|\+*{spelt}=)(\$\([^)]*\)|[^\s;&|]+)", word):
                words[place] = word[: found.start(1)] + escape(as_text(value)) + word[found.end(1) :]
                return found[1]
    for variable in own.get("env") or ():
        if re.fullmatch(spelt, variable["name"], re.IGNORECASE) and "value" in variable:
            was, variable["value"] = variable["value"], escape(as_text(value))
            return str(was)
    if close := get_close_matches(name, [parameter.name for parameter in old.parameters], n=1, cutoff=0.8):
        raise SpecError("--set", f"unknown parameter {name!r}. Did you mean {close[0]!r}?")
    spec["parameters"].append(
        {"name": name, "choice": [value]} | ({"type": "float"} if isinstance(value, float) else {})
    )
    arguments = [text for _, text, is_argument in template.texts(container) if is_argument and has_placeholder(text)]
    if passes_parameters(old) and not any("*)" in text or "paramsFile" in text for text in arguments):
        if not arguments or any(" " in text for text in arguments):
            raise SpecError("--set", f"{name!r} is no parameter, and no argument or variable of the template.")
        own["args"] = [*(own.get("args") or ()), f"--{name}=$(params.{name})"]
    return None


def _max_steps(old: TuningSpec, before: Params, settings: Params) -> float | None:
    """A longer training would be stopped at the search's maxSteps, so that follows the length, or else goes."""
    searched = {each.name for each in old.parameters if each.float or each.int or each.choice}
    is_passed, is_unclear = _MAX_STEPS in str(old.template), False
    for name, was in before.items():
        new, is_length = settings[name], bool(_LENGTH.search(name)) and not _NOT_A_LENGTH.search(name)
        was_max_steps = (
            float(was) if isinstance(was, str) and re.fullmatch(NUMBER_PATTERN, was) else was
        ) == old.max_steps
        if isinstance(new, int | float) and (was == _MAX_STEPS or (is_length and was_max_steps)):
            return whole(new)
        is_unclear |= is_length or (was_max_steps and name not in searched)
    return None if is_unclear and not is_passed else old.max_steps and whole(old.max_steps)
