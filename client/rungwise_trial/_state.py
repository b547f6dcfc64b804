"""Puts back what Python keeps outside of variables, for a function that `rungwise.tune` packed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

_subclasses: list[object] = []  # A base class holds them only weakly.


class KeptOrder(set[str]):
    """A set of texts in the caller's order. A plain one has another order in each process."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._order = dict.fromkeys(texts)
        super().__init__(self._order)

    def __iter__(self) -> Iterator[str]:
        yield from (each for each in self._order if each in self)
        yield from (each for each in set.__iter__(self) if each not in self._order)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return set, (list(self),)  # So that a saved model loads without this module.


def _fill_cache(cached: Any, calls: list[tuple[tuple[object, ...], dict[str, object], object]]) -> None:
    """A cache takes only what its function returns, so for a moment that returns the caller's results."""

    def kept(*arguments: object, _rungwise_result: object = None, **named: object) -> object:
        return _rungwise_result

    function = cached.__wrapped__
    own = function.__code__, function.__kwdefaults__
    cached.cache_clear()
    function.__code__ = kept.__code__.replace(co_freevars=own[0].co_freevars)
    try:
        for arguments, named, result in calls:
            function.__kwdefaults__ = {"_rungwise_result": result}
            cached(*arguments, **named)
    finally:
        function.__code__, function.__kwdefaults__ = own


def _register(function: Any, registry: dict[type, object]) -> None:
    for kind, implementation in registry.items():
        function.register(kind, implementation)


RESTORE: dict[str | int, Any] = {
    "<cache>": _fill_cache,
    "<registry>": _register,
    "<subclasses>": lambda _, found: _subclasses.append(found),
}
