"""Reads another tool's manifest, and keeps track of what has been read, so that nothing is dropped in silence."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from rungwise.api.base import NUMBER_PATTERN, whole
from rungwise.api.errors import SpecError

T = TypeVar("T")
_KINDS: dict[type, str] = {str: "a string", dict: "a map", list: "a list"}


class Fields:
    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict):
            raise SpecError(path, "must be a map.")
        self.path = path
        self.unread: dict[str, Any] = {key: item for key, item in value.items() if item is not None}
        self._parts: list[Fields] = []

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.unread.pop(key, None)
        if value is not None and not isinstance(value, kind):
            raise SpecError(f"{self.path}.{key}", f"must be {_KINDS[kind]}, got {value!r:.40}.")
        return value

    def need(self, key: str, kind: type[T]) -> T:
        if (value := self.get(key, kind)) is None:
            raise SpecError(f"{self.path}.{key}", "is required.")
        return value

    def number(self, key: str) -> int | float | None:
        value = self.unread.pop(key, None)
        if value is None or value == "":
            return None
        if (number := as_number(value)) is None:
            raise SpecError(f"{self.path}.{key}", f"must be a number, got {value!r:.40}.")
        return number

    def part(self, key: str) -> "Fields":
        return self.adopt(self.get(key, dict) or {}, f"{self.path}.{key}")

    def items(self, key: str) -> list["Fields"]:
        return [self.adopt(item, f"{self.path}.{key}[{place}]") for place, item in enumerate(self.get(key, list) or ())]

    def adopt(self, value: object, path: str) -> "Fields":
        self._parts.append(Fields(value, path))
        return self._parts[-1]

    def skip(self, *keys: str) -> None:
        """For fields whose loss changes nothing."""
        for key in keys:
            self.unread.pop(key, None)

    def leftovers(self) -> Iterator[str]:
        yield from (f"{self.path}.{key}" for key in self.unread)
        for part in self._parts:
            yield from part.leftovers()


def as_number(value: object) -> int | float | None:
    """Katib has every number in quotes."""
    if isinstance(value, str) and re.fullmatch(NUMBER_PATTERN, value := value.strip()):
        return int(value) if value.lstrip("+-").isdigit() else whole(float(value))
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
