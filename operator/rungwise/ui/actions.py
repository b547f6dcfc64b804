"""The changes that the page can ask for. Each says what it did, and what keeps that from taking effect."""

import shlex
import time
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from rungwise.sdk import Local, SpecError, Store
from rungwise.views import text
from rungwise.views.obstacles import obstacles
from rungwise.views.settings import read_settings


class _Action(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def apply(self, store: Store, name: str) -> str:
        raise NotImplementedError


class Stop(_Action):
    action: Literal["stop"]
    trial: int

    def apply(self, store: Store, name: str) -> str:
        return f"Stopping {store.stop(name, self.trial).name}."


class Retry(_Action):
    action: Literal["retry"]
    trial: int | None = None

    def apply(self, store: Store, name: str) -> str:
        if not (chosen := store.retry(name, self.trial)):
            return f"{name} has no failed trial to retry."
        return _and_obstacles(store, name, f"Retrying {text.count(len(chosen), 'trial')}.", retries=True)


class Suspend(_Action):
    action: Literal["suspend"]

    def apply(self, store: Store, name: str) -> str:
        store.suspend(name)
        return f"Suspending {name}."


class Resume(_Action):
    action: Literal["resume"]

    def apply(self, store: Store, name: str) -> str:
        runs_here = _has_no_process(store, name)
        store.resume(name)
        return f"Resuming {name}." + " It runs in `rungwise ui`, and is suspended if that ends first." * runs_here


class Extend(_Action):
    action: Literal["extend"]
    trials: int = Field(default=0, ge=0)
    parallelism: int | None = Field(default=None, ge=1)
    timeout: str | None = None
    gpu_time: str | None = None
    steps: float = Field(default=0, ge=0)

    def apply(self, store: Store, name: str) -> str:
        if not (self.trials or self.parallelism or self.timeout or self.gpu_time or self.steps):
            raise SpecError("extend", "fill in at least one field.")
        store.extend(name, self.trials, self.parallelism, self.timeout, self.gpu_time, self.steps)
        return _and_obstacles(store, name, f"Extended {name}.")


class Widen(_Action):
    action: Literal["widen"]
    parameter: str
    low: float | None = None
    high: float | None = None
    choices: str = ""
    trials: int = Field(default=0, ge=0)

    def apply(self, store: Store, name: str) -> str:
        try:
            words = shlex.split(self.choices)
        except ValueError as error:
            raise SpecError("choices", f"{str(error).lower()}.") from None
        choices = [read_settings([f"choice={word}"], ())["choice"] for word in words]
        store.widen(name, self.parameter, self.low, self.high, choices, self.trials)
        return _and_obstacles(store, name, f"Changed the range of {self.parameter}.", finds_new_points=True)


class Add(_Action):
    action: Literal["add"]
    point: dict[str, str] = {}

    def apply(self, store: Store, name: str) -> str:
        if not self.point:
            raise SpecError("add", "give a value for at least one parameter.")
        words = [f"{key}={value}" for key, value in self.point.items()]
        point = store.add(name, read_settings(words, store.results(name).tuning.spec.parameters))
        return _and_obstacles(store, name, f"{name} tries {text.settings(point, point)} next.", finds_new_points=True)


_ANY: TypeAdapter[_Action] = TypeAdapter(
    Annotated[Stop | Retry | Suspend | Resume | Extend | Widen | Add, Field(discriminator="action")]
)


def perform(store: Store, name: str, body: bytes) -> str:
    try:
        action = _ANY.validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise SpecError(str(first["loc"][-1]) if first["loc"] else "the request", f"{first['msg']}.") from None
    return action.apply(store, name)


def _has_no_process(store: Store, name: str) -> bool:
    return isinstance(store, Local) and not store.is_running(name)


def _and_obstacles(store: Store, name: str, message: str, retries: bool = False, finds_new_points: bool = False) -> str:
    resume, at_rest = "That takes effect when you resume it.", _has_no_process(store, name)
    return " ".join([message, *obstacles(store.results(name), time.time(), at_rest, resume, retries, finds_new_points)])
