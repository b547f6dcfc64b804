"""The changes that the page can ask for. Each can say what it would do before it is done."""

import csv
import json
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from rungwise.api.base import Manifest, show
from rungwise.api.spec import Parameter
from rungwise.sdk import Refused, Results, SpecError, Store, edits
from rungwise.sdk.store import retryable
from rungwise.views import summary, text
from rungwise.views.comparison import describe_range, limits
from rungwise.views.obstacles import obstacles
from rungwise.views.settings import read_settings


@dataclass(frozen=True)
class Plan:
    effects: list[str]
    apply: Callable[[Store], object]
    loss: str | None = None
    """This says what work it ends. The user must confirm that."""


class _Action(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    uid: str
    """This is the Tuning that the user saw."""
    confirmed: bool = False

    def plan(self, results: Results) -> Plan:
        raise NotImplementedError


class Stop(_Action):
    action: Literal["stop"]
    trial: int

    def plan(self, results: Results) -> Plan:
        loss = f"Trial {self.trial} ends as cancelled. It can be retried."
        return Plan([f"Stops trial {self.trial}."], lambda store: store.stop(results.tuning.name, self.trial), loss)


class Retry(_Action):
    action: Literal["retry"]
    trial: int | None = None

    def plan(self, results: Results) -> Plan:
        if not (chosen := retryable(results, self.trial)):
            raise Refused(f"{results.tuning.name} has no failed trial to retry.")
        effects = [f"Runs {text.count(len(chosen), 'trial')} again.", *obstacles(results, time.time(), retries=True)]
        return Plan(effects, lambda store: store.retry(results.tuning.name, self.trial))


class Suspend(_Action):
    action: Literal["suspend"]

    def plan(self, results: Results) -> Plan:
        running = text.count(len(results.state.slots.active), "running trial")
        loss = f"It interrupts {running}. On resuming, a trial goes on from its last checkpoint, or else starts again."
        effect = f"Suspends {results.tuning.name}, and keeps its results."
        return Plan([effect], lambda store: store.suspend(results.tuning.name), loss)


class Resume(_Action):
    action: Literal["resume"]

    def plan(self, results: Results) -> Plan:
        if results.unattended_since is not None:
            raise Refused(summary.blocker(results, time.time()) or f"{results.tuning.name} has ended.")
        # Local.resume would run the trials in this process, with its variables, if their own has just gone.
        return Plan([f"Resumes {results.tuning.name}."], lambda store: Store.resume(store, results.tuning.name))


class Extend(_Action):
    action: Literal["extend"]
    trials: int = Field(default=0, ge=0)
    parallelism: int | None = Field(default=None, ge=1)
    timeout: str | None = None
    gpu_time: str | None = None
    steps: float = Field(default=0, ge=0)

    def plan(self, results: Results) -> Plan:
        given = self.trials, self.parallelism, self.timeout, self.gpu_time, self.steps
        after, now, loss = _edited(results, edits.extend(results, *given)), time.time(), None
        old, new = results.tuning.spec.timeout, after.tuning.spec.timeout
        if new and (old is None or new < old):
            left = text.duration(new - summary.elapsed(results, now))
            loss = f"The time limit comes after {left} more of running time, and cancels the trials that then run."
        effects = [*_differences(results, after), *obstacles(after, now)]
        return Plan(effects, lambda store: store.extend(results.tuning.name, *given), loss)


class Widen(_Action):
    action: Literal["widen"]
    parameter: str
    low: float | None = None
    high: float | None = None
    choices: str = ""
    trials: int = Field(default=0, ge=0)

    def plan(self, results: Results) -> Plan:
        known = results.tuning.spec.parameters
        for bounds in filter(None, (each.float or each.int for each in known if each.name == self.parameter)):
            if (self.low is not None and self.low > bounds.min) or (self.high is not None and self.high < bounds.max):
                problem = f"goes from {show(bounds.min)} to {show(bounds.max)}, so that would narrow it."
                raise SpecError(self.parameter, f"{problem} Give a lower minimum or a higher maximum.")
        words = (f"{self.parameter}={word}" for word in _words(self.choices))
        choices = [read_settings([word], known)[self.parameter] for word in words]
        given = self.parameter, self.low, self.high, choices, self.trials
        after = _edited(results, edits.widen(results, *given))
        if after.tuning.spec.parameters == known:
            raise SpecError(self.parameter, "has those values already.")
        effects = [*_differences(results, after), *obstacles(after, time.time(), finds_new_points=True)]
        return Plan(effects, lambda store: store.widen(results.tuning.name, *given))


class Add(_Action):
    action: Literal["add"]
    point: dict[str, str] = {}

    def plan(self, results: Results) -> Plan:
        if not self.point:
            raise SpecError("add", "give a value for at least one parameter.")
        words = [f"{key}={value}" for key, value in self.point.items()]
        after = _edited(results, edits.add(results, read_settings(words, results.tuning.spec.parameters)))
        point = after.manifest["spec"]["initialPoints"][-1]
        effects = [f"Tries {text.exact_settings(point)} next.", *_differences(results, after)]
        effects += obstacles(after, time.time(), finds_new_points=True)
        return Plan(effects, lambda store: store.add(results.tuning.name, point))


_ANY: TypeAdapter[_Action] = TypeAdapter(
    Annotated[Stop | Retry | Suspend | Resume | Extend | Widen | Add, Field(discriminator="action")]
)


def preview(results: Results, body: bytes) -> Plan:
    return _action(results, body).plan(results)


def perform(store: Store, name: str, body: bytes) -> Plan:
    action = _action(results := store.results(name), body)
    plan = action.plan(results)
    if plan.loss and not action.confirmed:
        raise Refused(f"{plan.loss} That needs to be confirmed.")
    plan.apply(store)
    return plan


def _action(results: Results, body: bytes) -> _Action:
    try:
        action = _ANY.validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise SpecError(str(first["loc"][-1]) if first["loc"] else "the request", f"{first['msg']}.") from None
    if action.uid != results.tuning.metadata.uid:
        raise Refused(f"{results.tuning.name} has been replaced by another Tuning of that name. Nothing was changed.")
    return action


def _words(listed: str) -> list[str]:
    """Commas separate the values, or else spaces do."""
    if set("([{") & set(listed):
        try:
            return [json.dumps(each) for each in json.loads(f"[{listed}]")]
        except (ValueError, RecursionError):
            raise SpecError("choices", 'write values with brackets as JSON, such as [128, 128] or "a(1)".') from None
    if "," in listed:
        return [word.strip() for word in next(csv.reader([listed], skipinitialspace=True)) if word.strip()]
    try:
        return shlex.split(listed)
    except ValueError as error:
        raise SpecError("choices", f"{str(error).lower()}.") from None


def _edited(results: Results, changes: Manifest) -> Results:
    metadata = results.manifest["metadata"] | {"generation": results.manifest["metadata"]["generation"] + 1}
    manifest = results.manifest | {"metadata": metadata, "spec": results.manifest["spec"] | changes}
    return Results(manifest, results.trials, None, results.source, results.unattended_since)


def _differences(before: Results, after: Results) -> list[str]:
    old, new = (
        limits(spec) | {f"The range of {each.name}": _whole_range(each) for each in spec.parameters}
        for spec in (before.tuning.spec, after.tuning.spec)
    )
    if old == new and before.tuning.spec == after.tuning.spec:
        raise SpecError("extend", "fill in at least one field with a new value.")
    return [f"{key}: {old[key]} → {new[key]}." for key in new if new[key] != old[key]]


def _whole_range(parameter: Parameter) -> str:
    return describe_range(parameter, longest=2000)
