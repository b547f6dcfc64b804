"""Checks of meaning that the CRD's schema cannot make. The API server checks the rest of the template, by dry run."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError, did_you_mean, first_problem
from rungwise.api.spec import TuningSpec
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import transitions
from rungwise.lifecycle.moves import new_trial
from rungwise.lifecycle.state import TuningState
from rungwise.pods import build, template
from rungwise.pods.placeholders import check_placeholders
from rungwise.results.log_parser import LogParser
from rungwise.runtimes import pool_pod
from rungwise.schedulers import make_scheduler
from rungwise.search import Params, Space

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


class _Container(_Part):
    name: str
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: _Resources | None = None
    termination_message_path: str = ""


class _PodSpec(_Part):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    tolerations: list[dict[str, Any]] | None = None
    security_context: dict[str, Any] | None = None
    service_account_name: str | None = None
    service_account: str | None = None


class _PodMetadata(_Part):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Part):
    model_config = ConfigDict(extra="forbid")

    metadata: _PodMetadata | None = None
    spec: _PodSpec


def read_tuning(manifest: Manifest) -> tuple[Tuning, SpecError | None]:
    """A stored Tuning, without the spec fields that have the wrong shape, so that its trials are still served."""
    spec, problem = dict(manifest.get("spec") or {}), None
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
        _template_shape(tuning.spec)
    except SpecError as error:
        problem, tuning.spec.template = problem or error, {}
    return tuning, problem


def _template_shape(spec: TuningSpec) -> _PodSpec:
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
        if problem.message == "Input should be a valid string":
            raise SpecError(problem.path, "must be a string; put it in quotes.") from None
        raise SpecError(problem.path, problem.message.partition(" or instance of")[0]) from None


def check_spec(
    spec: TuningSpec, allowed_service_accounts: frozenset[str] = frozenset(), started: bool = False
) -> Space:
    """The spec's search space, or a SpecError. It can take seconds if the constraints are hard to meet."""
    if spec.max_trials is None and spec.search.algorithm != "grid":
        raise SpecError("spec.maxTrials", "is required, except for a grid.")
    scheduler = make_scheduler(spec)
    scheduler.check_budget()
    if spec.metrics.source == "stdout":
        if scheduler.may_pause:
            raise SpecError("spec.metrics.source", "a script that only prints cannot be told to pause; use http.")
        log_parser(spec)
    elif spec.metrics.pattern:
        raise SpecError("spec.metrics.pattern", "is used only with source: stdout.")
    _check_template(spec, allowed_service_accounts)
    if spec.pod_reuse:
        pool_pod.check_pool(spec)
    return Space(spec, started=started)


def log_parser(spec: TuningSpec) -> LogParser:
    try:
        return LogParser(objective=spec.objective.metric, pattern=spec.metrics.pattern, step_name=spec.metrics.step)
    except ValueError as error:
        raise SpecError("spec.metrics.pattern", str(error)) from None


def _check_template(spec: TuningSpec, allowed_service_accounts: frozenset[str]) -> None:
    shape = _template_shape(spec)
    if not shape.containers:
        raise SpecError("spec.template.spec.containers", "needs at least one container.")
    known = [container.name for container in shape.containers]
    if spec.container is not None and spec.container not in known:
        raise SpecError(
            "spec.container", f"the template has no {spec.container!r}.{did_you_mean(spec.container, known)}"
        )
    account = shape.service_account_name or shape.service_account or "default"
    if allowed_service_accounts and account not in allowed_service_accounts:
        allowed = ", ".join(sorted(allowed_service_accounts))
        raise SpecError(
            "spec.template.spec.serviceAccountName", f"{account!r} is not allowed here; use one of: {allowed}."
        )
    for container_path, container in template.containers(template.pod_spec(spec)):
        for path, text, is_argument in template.texts(container):
            check_placeholders(spec, f"spec.template.spec.{container_path}.{path}", text, is_argument)


def preview_pod(tuning: Tuning, site: build.Site, params: Params) -> Manifest:
    """The pod that the next trial would get. The spec must have passed `check_spec`."""
    state = TuningState(tuning)
    trial = new_trial(state, params)
    trial.metadata.uid = tuning.metadata.uid
    name = f"{trial.name}-0"
    if tuning.spec.pod_reuse:
        return pool_pod.build_pool_pod(state, name, site)
    return build.build_pod(state, trial.with_status(transitions.begin_attempt(state, trial, name, 0)), site)


def dry_run_problem(message: str) -> SpecError | None:
    """What the API server's refusal of the previewed pod says about the template, if anything."""
    if unreadable := re.search(r"cannot be handled as a Pod: (.*)", message, re.DOTALL):
        if unknown := re.search(r'unknown field "([^"]+)"', unreadable[1]):
            return SpecError(f"spec.template.{unknown[1]}", "is not a field of a pod.")
        return SpecError("spec.template", unreadable[1])
    if invalid := re.match(r'Pod "[^"]*" is invalid: \[?([^\s:]+): (.*)', message, re.DOTALL):
        return SpecError(f"spec.template.{invalid[1]}", invalid[2].removesuffix("]"))
    return None


def spec_warnings(spec: TuningSpec) -> list[str]:
    pod, warnings = template.pod_spec(spec), []
    if "memory" not in template.limits(template.training_container(pod, spec.container)):
        warnings.append("The training container has no memory limit, so one trial can get its neighbours evicted.")
    if pod.get("restartPolicy", "Never") != "Never":
        warnings.append("The template's restartPolicy is ignored; failurePolicy.retries decides what runs again.")
    return warnings
