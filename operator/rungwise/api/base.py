"""Model settings and scalar types shared by every object."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, JsonValue, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

Manifest = dict[str, Any]

NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
DURATION_PATTERN = r"^([0-9]{1,9}(\.[0-9]{1,9})?[dhms]){1,4}$"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SCHEMALESS: Manifest = {"x-kubernetes-preserve-unknown-fields": True}


class Model(BaseModel):
    """Fields are snake_case in Python and camelCase in manifests."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    def to_dict(self) -> Manifest:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class UserModel(Model):
    """Written by users, so an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")

    def to_dict(self) -> Manifest:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def whole(number: float) -> int | float:
    """3.0 as 3, which is how Kubernetes stores it."""
    return int(number) if abs(number) < 2**53 and number == int(number) else number


def show(number: float) -> str:
    """A number for a message."""
    return str(whole(number)) if math.isfinite(number) and number == int(number) else f"{number:.6g}"


def same_number(one: float, other: float) -> bool:
    """True if the two are equal, or if one is the other printed with fewer decimals."""
    if math.isclose(one, other, rel_tol=1e-5) or not (math.isfinite(one) or math.isfinite(other)):
        return True
    return any(round(one, places) == other != 0 or round(other, places) == one != 0 for places in range(3, 9))


def format_duration(seconds: float) -> str:
    hours, rest = divmod(round(seconds, 3), 3600)
    minutes, rest = divmod(rest, 60)
    parts = zip((hours, minutes, round(rest, 3)), "hms", strict=True)
    return "".join(f"{whole(amount)}{unit}" for amount, unit in parts if amount) or "0s"


def parse_duration(text: object) -> float:
    if not isinstance(text, str) or not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"a duration is written like 90s, 10m or 1h30m, got {text!r:.40}")
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(r"([0-9.]+)([dhms])", text))


def format_time(epoch_seconds: float) -> str:
    moment = datetime.fromtimestamp(round(epoch_seconds, 3), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(moment: object) -> object:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def _parse_number(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(NUMBER_PATTERN, value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, got {value!r:.40}")
    return value


_QUOTABLE = WithJsonSchema({**_SCHEMALESS, "pattern": NUMBER_PATTERN})

# PyYAML reads 1e-4 as a string and Katib users quote their bounds, so both forms are numbers.
Number = Annotated[float, BeforeValidator(_parse_number), _QUOTABLE]
Integer = Annotated[int, BeforeValidator(_parse_number), _QUOTABLE]
Step = Annotated[float, PlainSerializer(whole)]
# Both are seconds in Python and text in manifests.
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN}),
]
Timestamp = Annotated[
    float,
    BeforeValidator(parse_time),
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
AnyJson = Annotated[JsonValue, WithJsonSchema({**_SCHEMALESS, "nullable": True})]
JsonObject = Annotated[dict[str, JsonValue], WithJsonSchema({"type": "object", **_SCHEMALESS})]
Texts = Annotated[dict[str, str], WithJsonSchema({"type": "object", "additionalProperties": {"type": "string"}})]
FreeForm = Annotated[dict[str, Any], WithJsonSchema({"type": "object", **_SCHEMALESS})]


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None


class Metadata(Model):
    """The part of Kubernetes' object metadata that Rungwise reads or writes."""

    name: str
    namespace: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None

    def to_dict(self) -> Manifest:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @property
    def owner_uid(self) -> str | None:
        return next((owner.uid for owner in self.owner_references or () if owner.controller), None)
