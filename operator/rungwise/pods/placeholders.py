"""Puts a trial's values into a container's command, args and env."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from rungwise.api.base import whole
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.api.spec import Parameter, TuningSpec
from rungwise.search import Params

TRIAL_FIELDS = ("name", "index", "maxSteps", "paramsFile", "checkpointDir", "restoreFrom")
_GROUPS = ("params", "overrides", "flags", "items", "trial")
_NEAR_MISSES = ("param", "parameter", "parameters", "trialParameters", "override", "flag", "item", "trials")
# `$$` is Kubernetes' escape; matching it first leaves `$$(params.x)` alone.
_PLACEHOLDER = re.compile(rf"\$\$|\$\( *({'|'.join(_GROUPS + _NEAR_MISSES)})\.([^()]{{0,200}}?) *\)")
_OPTION_NAME = re.compile(r"[^\s=$]+=")
_PLAIN_FOR_HYDRA = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_/][\w./:@+-]*", re.ASCII)


def as_json(value: JsonValue) -> str:
    """Compact JSON whose floats every YAML parser also reads as numbers: 1.0e-05, not 1e-05."""
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{as_json(key)}:{as_json(item)}' for key, item in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_override(value: JsonValue) -> str:
    """Hydra's grammar has bare keys, and reads `a,b` or `1` in an unquoted string as something else."""
    if isinstance(value, str) and not _PLAIN_FOR_HYDRA.fullmatch(value):
        return "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + (found[2] and "\\'"), value) + "'"
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_override(item)}' for key, item in value.items())}}}"
    return as_text(value)


def escape(text: str) -> str:
    """The kubelet expands $(VAR) and collapses $$, also in what we put there."""
    return text.replace("$", "$$")


def typed_params(spec: TuningSpec, stored: Params) -> Params:
    """In declared order and with declared types. Kubernetes sorts maps, and stores 1.0 as 1."""
    params: Params = {}
    for parameter in spec.parameters:
        if parameter.name in stored:
            value = stored[parameter.name]
            if isinstance(value, int | float) and not isinstance(value, bool):
                value = float(value) if parameter.float else whole(value)
            params[parameter.name] = value
    return params


def nested(params: Params) -> Params:
    root: Params = {}
    for name, value in params.items():
        *parents, leaf = name.split(".")
        level = root
        for parent in parents:
            below = level.setdefault(parent, {})
            assert isinstance(below, dict), "the space refuses a name that is also another's prefix"
            level = below
        level[leaf] = value
    return root


@dataclass(frozen=True)
class Values:
    spec: TuningSpec
    params: Params
    trial: Mapping[str, str]

    def arguments(self, argument: str) -> list[str]:
        """What one entry of command or args becomes: any number of entries."""
        found = _PLACEHOLDER.fullmatch(argument)
        group, name = found.groups() if found else (None, "")
        if name == "*":
            shown = [each.name for each in self.spec.parameters if each.name in self.params and not each.hidden]
            if group == "params":
                return [escape(f"--{each}={as_text(self.params[each])}") for each in shown]
            return [escape(f"{each}={as_override(self.params[each])}") for each in shown]
        if group == "flags":
            return [f"--{name}"] if self.params.get(name) else []
        if group == "items":
            items = self.params.get(name, [])
            return [escape(as_text(item)) for item in (items if isinstance(items, list) else [items])]
        text = self.text(argument)
        return [] if text is None else [text]

    def text(self, text: str) -> str | None:
        """None if it names an inactive parameter."""
        if any(found[1] == "params" and found[2] not in self.params for found in _PLACEHOLDER.finditer(text)):
            return None
        return _PLACEHOLDER.sub(self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return escape(self.trial[found[2]] if found[1] == "trial" else as_text(self.params[found[2]]))


def has_placeholder(text: str) -> bool:
    return any(found[1] for found in _PLACEHOLDER.finditer(text))


def check_placeholders(spec: TuningSpec, path: str, text: str, is_argument: bool) -> None:
    parameters = {parameter.name: parameter for parameter in spec.parameters}
    for found in _PLACEHOLDER.finditer(text):
        if found[1] and (problem := _problem(spec, parameters, found, is_argument)):
            raise SpecError(path, f"{found[0]} {problem}")


def _problem(spec: TuningSpec, parameters: dict[str, Parameter], found: re.Match[str], is_argument: bool) -> str | None:
    group, name, text = found[1], found[2], found.string
    if group not in _GROUPS:
        return f"is no placeholder.{did_you_mean(group, _GROUPS) or ' Write $(params.NAME).'}"
    if group == "trial":
        if name not in TRIAL_FIELDS:
            return f"is no placeholder; there are {', '.join(TRIAL_FIELDS)}.{did_you_mean(name, TRIAL_FIELDS)}"
        if name == "maxSteps" and not spec.max_steps:
            return "needs spec.maxSteps."
        return "needs spec.checkpoints." if name == "checkpointDir" and not spec.checkpoints else None
    if (group != "params" or name == "*") and not (is_argument and found[0] == text):
        return "must be a whole entry of command or args."
    if name == "*" and group in ("params", "overrides"):
        return None
    if group == "overrides":
        return "is no placeholder. Write $(overrides.*)."
    if name not in parameters:
        return f"names no parameter.{did_you_mean(name, parameters)}"
    parameter = parameters[name]
    if group == "flags":
        return None if _is_always(parameter, bool) else "needs a parameter that is true or false."
    if group == "items" and not _is_always(parameter, list):
        return "needs a parameter that is a list."
    before, after = text[: found.start()], text[found.end() :]
    can_be_left_out = not after and (_OPTION_NAME.fullmatch(before) if is_argument else not before)
    if parameter.when and not can_be_left_out:
        return (
            "has a `when`, so it must stand where it can be left out: "
            f"as a whole --name=$(params.{name}) argument, a flag, or a variable's whole value."
        )
    return None


def _is_always(parameter: Parameter, kind: type) -> bool:
    if parameter.kind == "expression":
        return True
    values = parameter.choice or [parameter.value]
    return all(isinstance(value, kind) for value in values)
