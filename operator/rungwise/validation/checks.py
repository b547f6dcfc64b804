"""Checks of meaning that the CRD's schema cannot make. The API server checks the rest of the template, by dry run."""

from random import Random

from rungwise.api.base import Manifest, show
from rungwise.api.errors import Meaningless, SpecError, did_you_mean
from rungwise.api.spec import Objective, TuningSpec
from rungwise.api.tuning import Tuning
from rungwise.api.warnings import WarningCode
from rungwise.lifecycle import transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.confirm import read_baseline
from rungwise.lifecycle.moves import new_trial
from rungwise.lifecycle.state import TuningState
from rungwise.logs.parser import LogParser
from rungwise.pods import accelerators, build, template
from rungwise.pods.placeholders import check_placeholders, passes_parameters, undelivered
from rungwise.reports import secondary
from rungwise.results import significance
from rungwise.runtimes import runtime_type
from rungwise.schedulers import make_scheduler
from rungwise.search import Params, Space
from rungwise.search.sandbox import Meter
from rungwise.search.space import CHECK_WORK, CHECKED_POINTS, Refusal
from rungwise.validation import quantities
from rungwise.validation.stored import template_shape


def check_spec(
    spec: TuningSpec, allowed_service_accounts: frozenset[str] = frozenset(), started: bool = False
) -> Space:
    """The spec's search space, or a SpecError. It can take seconds if the constraints are hard to meet."""
    if spec.max_trials is None and spec.budget is None and spec.search.algorithm != "grid":
        raise SpecError("spec.maxTrials", "is required, except for a grid or with a budget.")
    if spec.budget and spec.budget.steps and spec.budget.steps < (spec.max_steps or 0):
        message = f"is for all trials together, and {show(spec.budget.steps)} cannot finish even one"
        raise SpecError("spec.budget.steps", f"{message} of {show(spec.max_steps or 0)} steps (maxSteps).")
    if spec.requirements and not spec.checkpoints:
        raise SpecError("spec.requirements", "are installed on a volume. Name one in spec.checkpoints.claimName.")
    scheduler = make_scheduler(spec)
    scheduler.check_max_trials()
    if spec.metrics.source == "stdout":
        if scheduler.may_pause:
            raise SpecError("spec.metrics.source", "a script that only prints cannot be told to pause; use http.")
        LogParser(spec)
    elif given := spec.metrics.to_dict().keys() & {
        "pattern",
        "stepPattern",
        "lines",
        "finalLine",
        "decimalMark",
        "units",
    }:
        raise SpecError(f"spec.metrics.{min(given)}", "is used only with source: stdout.")
    _check_objective(spec.objective, rungs=len(scheduler.brackets[0]))
    _check_template(spec, allowed_service_accounts)
    runtime_type(spec).check(spec)
    space = Space(spec, started=started)
    if spec.confirm:
        _check_baseline(spec, space)
        significance.critical_t(1)  # scipy is slow to load, and the status is worked out on the event loop.
    return space


def _check_objective(objective: Objective, rungs: int) -> None:
    metrics = [objective.metric]
    for place, each in enumerate(objective.trade_offs):
        if each.metric in metrics:
            raise SpecError(f"spec.objective.tradeOffs[{place}].metric", f"{each.metric!r} is an objective already.")
        metrics.append(each.metric)
    limited = {each.metric for each in objective.conditions} - {objective.metric}
    for place, name in enumerate(objective.settled):
        if name not in limited:
            message = f"must be a metric of subjectTo, other than the objective.{did_you_mean(name, limited)}"
            raise SpecError(f"spec.objective.settled[{place}]", message)
    if (size := secondary.stored_bytes(objective, rungs)) > secondary.MAX_BYTES:
        raise SpecError(
            "spec.objective",
            f"the metrics of subjectTo and tradeOffs are stored at every rung, which would take {size} bytes of a "
            f"Trial; the limit is {secondary.MAX_BYTES}. Use fewer metrics, shorter names or fewer rungs.",
        )


def _check_baseline(spec: TuningSpec, space: Space) -> None:
    """It must make sense beside any winner."""
    given, rng, meter = read_baseline(spec), Random(0), Meter(CHECK_WORK)
    for _ in range(CHECKED_POINTS if given else 0):
        if meter.spent or isinstance(winner := space.draw(rng, meter), Refusal):
            return
        space.variant(winner, given, "spec.confirm.baseline")


def _check_template(spec: TuningSpec, allowed_service_accounts: frozenset[str]) -> None:
    shape = template_shape(spec)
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
    pod = template.pod_spec(spec)
    mounts = template.training_container(pod, spec.container).get("volumeMounts") or ()
    if {"rungwise-code", "rungwise-inputs"}.intersection(
        each.get("name") for each in pod.get("volumes") or ()
    ) and not any(each.get("mountPath", "").startswith("/rungwise-") for each in mounts):
        remedy = "Apply changes with `rungwise run` and its options, as at first, or with `kubectl edit`."
        raise SpecError("spec.template", f"has lost the code or the data that `rungwise run` brought. {remedy}")
    for typo, is_fatal in quantities.typos(spec):
        if is_fatal:
            raise typo
    for container_path, container in template.containers(template.pod_spec(spec)):
        for path, text, is_argument in template.texts(container):
            check_placeholders(spec, f"spec.template.spec.{container_path}.{path}", text, is_argument)


def preview_pod(tuning: Tuning, site: build.Site, params: Params) -> Manifest:
    """The pod that the next trial would get. The spec must have passed `check_spec`."""
    state = TuningState(tuning)
    trial = new_trial(state, params)
    trial.metadata.uid, nodes = tuning.metadata.uid, state.spec.nodes
    placement = Placement(f"{trial.name}-0", accelerators.count(state.spec) * nodes, nodes=nodes if nodes > 1 else None)
    trial = trial.with_status(transitions.begin_attempt(state, trial, placement, 0))
    return runtime_type(state.spec).manifest(state, trial, site)


def spec_warnings(spec: TuningSpec) -> list[str]:
    """A script that prints its metrics and takes some parameters as arguments has no other way to get the rest."""
    if spec.metrics.source != "stdout" or not passes_parameters(spec) or not (missing := undelivered(spec)):
        return []
    return [
        f"The template passes no value for {', '.join(missing)}, so the script's own default is taken in every trial. "
        f"Add $(params.{missing[0]}) to its arguments. If it reads RUNGWISE_PARAMS, mark the parameter hidden."
    ]


def check_delivery(spec: TuningSpec) -> None:
    """Stops a search whose parameters cannot reach the training, before it has spent anything."""
    if WarningCode.UNREAD_PARAMETER not in spec.accept_warnings and (found := spec_warnings(spec)):
        raise Meaningless("spec.template", f"{found[0]} Or add {WarningCode.UNREAD_PARAMETER} to spec.acceptWarnings.")


def spec_advice(spec: TuningSpec) -> list[str]:
    pod, advice = template.pod_spec(spec), [str(typo) for typo, is_fatal in quantities.typos(spec) if not is_fatal]
    if "memory" not in template.limits(template.training_container(pod, spec.container)):
        advice.append("The training container has no memory limit, so one trial can get its neighbours evicted.")
    if pod.get("restartPolicy", "Never") != "Never":
        advice.append("The template's restartPolicy is ignored; failurePolicy.retries decides what runs again.")
    if spec.gpus.trials_per_gpu > spec.parallelism:
        advice.append(f"parallelism is {spec.parallelism}, so a GPU never gets its {spec.gpus.trials_per_gpu} trials.")
    return advice
