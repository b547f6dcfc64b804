"""Opens a stored Tuning, whatever the CRD's schema has let through."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from rungwise import migrations
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError, first_problem
from rungwise.api.spec import TuningSpec
from rungwise.api.tuning import Tuning
from rungwise.validation.limits import search_too_large

_MAX_TEMPLATE_DEPTH = 32
_STAND_INS: Manifest = {
    "objective": {"metric": "unknown", "mode": "min"},
    "parameters": [{"name": "unknown", "value": 0}],
    "template": {},
}


class _Part(BaseModel):
    """The parts of a template that pod building reads."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Variable(_Part):
    name: str
    value: str | None = None


class _Mount(_Part):
    mount_path: str


class _Volume(_Part):
    name: str
    persistent_volume_claim: dict[str, Any] | None = None


class _Resources(_Part):
    limits: dict[str, Any] | None = None
    requests: dict[str, Any] | None = None
    claims: list[Any] | None = None


class _Container(_Part):
    name: str
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: _Resources | None = None
    termination_message_path: str = ""


class _Security(_Part):
    supplemental_groups: list[Any] | None = None


class _PodSpec(_Part):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    tolerations: list[dict[str, Any]] | None = None
    resource_claims: list[Any] | None = None
    security_context: _Security | None = None
    service_account_name: str | None = None
    service_account: str | None = None


class _PodMetadata(_Part):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Part):
    model_config = ConfigDict(extra="forbid")

    metadata: _PodMetadata | None = None
    spec: _PodSpec


def read_tuning(manifest: Manifest, within_limits: bool = False) -> tuple[Tuning, SpecError | None]:
    """A stored Tuning, without the spec fields that have the wrong shape, so that its trials are still served.

    `within_limits` leaves out a search that is too large as well, unless an earlier release has run it so.
    """
    spec, problem = dict(manifest.get("spec") or {}), None
    has_results = (manifest.get("status") or {}).get("specLocked")  # Without any, a refusal need not parse the spec.
    too_large = search_too_large(spec) if within_limits else None
    if too_large and not (has_results and migrations.has_run_this_search(read_tuning(manifest)[0])):
        spec, problem = spec | {"parameters": _STAND_INS["parameters"], "initialPoints": []}, too_large
    while True:
        try:
            tuning = Tuning.model_validate({**manifest, "spec": spec})
            break
        except ValidationError as error:
            part, field, inner, *_ = *error.errors()[0]["loc"], None, None
            if part != "spec":
                raise
            problem = problem or first_problem(error, "")
            block = spec.pop(str(field), None)
            if isinstance(block, dict) and inner in block:  # Its other settings stay.
                spec[str(field)] = {key: value for key, value in block.items() if key != inner}
            spec = _STAND_INS | spec
    try:
        template_shape(tuning.spec)
    except SpecError as error:
        problem, tuning.spec.template = problem or error, {}
    return tuning, problem


def template_shape(spec: TuningSpec) -> _PodSpec:
    level: list[object] = [spec.template]
    for _ in range(_MAX_TEMPLATE_DEPTH):
        lists = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for each in lists for inner in each]
    if level:
        raise SpecError("spec.template", f"is nested more than {_MAX_TEMPLATE_DEPTH} deep.")
    try:
        return _Template.model_validate(spec.template).spec
    except ValidationError as error:
        problem = first_problem(error, "spec.template")
        if error.errors()[0]["type"] == "string_type":
            raise SpecError(problem.path, "must be a string; put it in quotes.") from None
        if error.errors()[0]["type"] == "model_type":
            raise SpecError(problem.path, "must be a map of fields.") from None
        raise problem from None
