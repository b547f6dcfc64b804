"""Puts a trial's values into a container's command, args and env."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from rungwise.api.base import whole
from rungwise.api.errors import SpecError, did_you_mean
from rungwise.api.spec import Parameter, TuningSpec
from rungwise.pods import template
from rungwise.search import Params

TRIAL_FIELDS = ["name", "index", "seed", "maxSteps", "paramsFile", "checkpointDir", "restoreFrom"]
TRIAL_FIELDS += ["nodes", "nodeRank", "procsPerNode", "masterAddr", "masterPort"]
_GROUPS = ("params", "overrides", "flags", "items", "trial", "data")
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
            params[parameter.name] = _typed(stored[parameter.name], parameter.gives_floats, parameter.type == "float")
    return params


def _typed(value: JsonValue, as_float: bool, deeply: bool) -> JsonValue:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if as_float and abs(value) < 2**53 else whole(value)
    if deeply and isinstance(value, list):
        return [_typed(item, True, True) for item in value]
    if deeply and isinstance(value, dict):
        return {key: _typed(item, True, True) for key, item in value.items()}
    return value


def _texts(spec: TuningSpec) -> list[str]:
    return [text for _, each in template.containers(template.pod_spec(spec)) for _, text, _ in template.texts(each)]


def undelivered(spec: TuningSpec) -> list[str]:
    """The tuned parameters that no placeholder passes on, so that the script must ask for them itself."""
    texts = _texts(spec)
    used = {(found[1], found[2]) for text in texts for found in _PLACEHOLDER.finditer(text) if found[1]}
    passed = {name for group, name in used if group not in ("trial", "data")}
    if "*" in passed or ("trial", "paramsFile") in used or any("RUNGWISE_PARAMS" in text for text in texts):
        return []
    formulas = " ".join(filter(None, (text for each in spec.parameters for text in (each.expression, each.when))))
    least = 1 if spec.max_trials == 1 else 2  # A rerun gives each of its settings as a single choice.
    tuned = (
        each
        for each in spec.parameters
        if (each.float or each.int or len(each.choice or ()) >= least) and not each.hidden
    )
    return [each.name for each in tuned if each.name not in passed and each.name not in formulas]


def check_data(spec: TuningSpec, coming: Iterable[str] = ()) -> None:
    known = {*spec.data, *coming}
    texts = _texts(spec)
    for found in (found for text in texts for found in _PLACEHOLDER.finditer(text) if found[1] == "data"):
        if found[2] not in known:
            hint = did_you_mean(found[2], known) or f" Add `--data {found[2]}=PATH`, or a path to spec.data."
            raise SpecError("spec.template", f"{found[0]} names no data.{hint}")


def passes_parameters(spec: TuningSpec) -> bool:
    texts = _texts(spec)
    return any(found[1] not in (None, "trial", "data") for text in texts for found in _PLACEHOLDER.finditer(text))


def as_options(spec: TuningSpec, params: Params, for_hydra: bool, omit_null: bool) -> list[str]:
    """What $(params.*) or $(overrides.*) stands for."""
    shown = [each.name for each in spec.parameters if each.name in params and not each.hidden]
    if for_hydra:
        return [f"{name}={as_override(params[name])}" for name in shown]
    return [f"--{name}={_spelt(spec, params[name])}" for name in shown if not (omit_null and params[name] is None)]


def _spelt(spec: TuningSpec, value: JsonValue) -> str:
    is_spelt_alike = isinstance(value, str | int | float) and not isinstance(value, bool)
    return as_text(value) if is_spelt_alike or spec.arguments.spelling == "json" else repr(value)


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
    omit_null: bool
    data: Mapping[str, str] = field(default_factory=dict)

    def arguments(self, argument: str) -> list[str]:
        """What one entry of command or args becomes: any number of entries."""
        found = _PLACEHOLDER.fullmatch(argument)
        group, name = found.groups() if found else (None, "")
        if name == "*":
            return list(map(escape, as_options(self.spec, self.params, group == "overrides", self.omit_null)))
        if group == "flags":
            return [f"--{name}"] if self.params.get(name) else []
        if group == "items":
            items = self.params.get(name, [])
            return [escape(_spelt(self.spec, item)) for item in (items if isinstance(items, list) else [items])]
        option = _OPTION_NAME.match(argument)
        value = _PLACEHOLDER.fullmatch(argument, option.end()) if option else None
        if self.omit_null and value and value[1] == "params" and self.params.get(value[2]) is None:
            return []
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
        if found[1] == "data":
            return escape(self.data.get(found[2], found[2]))
        return escape(self.trial[found[2]] if found[1] == "trial" else _spelt(self.spec, self.params[found[2]]))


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
    if group == "data":  # A file need not have spec.data, which `run` adds.
        return None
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
