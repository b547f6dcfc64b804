"""The results of `tune`, whose parameters are the caller's own values in the space's shape."""

from typing import Any

from rungwise.api.reasons import Reason
from rungwise.sdk import Results, bundled
from rungwise.search import Params
from rungwise.tuner.space import SearchSpace
from rungwise.tuner.wording import of_the_call


class Point(dict[str, Any]):
    """A dotted name looks into the nested dicts."""

    def __missing__(self, name: str) -> Any:
        for key, inner in self.items():
            if isinstance(inner, dict) and isinstance(name, str) and name.startswith(f"{key}."):
                return Point(inner)[name.removeprefix(f"{key}.")]
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class FunctionResults(Results):
    def __init__(self, results: Results, space: SearchSpace) -> None:
        vars(self).update(vars(results))
        self._space = space

    @property
    def warnings(self) -> list[str]:
        status = self.tuning.status
        question = [status.message or ""] if status.reason == Reason.AMBIGUOUS_RESULT else []
        return list(map(of_the_call, [*question, *super().warnings]))

    @property
    def advice(self) -> list[str]:
        return list(map(of_the_call, super().advice))

    def _typed(self, stored: Params) -> Params:
        params = bundled.client("_function").point(super()._typed(stored), self._space.keys, self._space.choices)
        # A plain dict where that will do, since some libraries refuse any other.
        return Point(params) if any(len(keys) > 1 for keys in self._space.keys) else params

    def _reworded(self, message: str) -> str:
        return of_the_call(message)
