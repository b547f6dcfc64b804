"""Works out a point from a value for each searched parameter: what is active, what is derived, and what is allowed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from rungwise.api.errors import SpecError
from rungwise.api.values import MAX_PARAMS_BYTES, Params, brief, json_size
from rungwise.search.expressions import Expression
from rungwise.search.graph import Constraint, Node
from rungwise.search.sandbox import Inactive, Meter, Unevaluable, evaluate


@dataclass
class Draft:
    """A point that is being worked out, in dependency order."""

    meter: Meter
    values: Params = field(default_factory=dict)
    # Raised only at the end, because a later constraint may rule the point out: `b != 0` excuses `a / b`.
    fault: SpecError | None = None

    def copy(self) -> "Draft":
        return Draft(self.meter, dict(self.values), self.fault)

    def is_active(self, node: Node) -> bool:
        self.meter.left -= 1
        return node.when is None or self._holds(node.when, if_unknown=False)

    def derive(self, name: str, expression: Expression) -> None:
        try:
            value = evaluate(expression.tree, self.values, self.meter)
            self.values[name] = json.loads(json.dumps(value)) if isinstance(value, list | dict) else value
        except Inactive as error:
            self._fail(expression, f"{error.name!r} is inactive", "Give this parameter a `when` too, or use if-else.")
        except Unevaluable as error:
            self._fail(expression, str(error))

    def broken_constraint(self, node: Node) -> Constraint | None:
        return next((rule for rule in node.constraints if not self._holds(rule.expression, if_unknown=True)), None)

    def finish(self, names: Sequence[str]) -> Params:
        if self.fault:
            raise self.fault
        params = {name: self.values[name] for name in names if name in self.values}
        if (size := json_size(params)) > MAX_PARAMS_BYTES:
            largest = max(params, key=lambda name: json_size(params[name]))
            raise SpecError(
                "spec.parameters",
                f"one point takes {size} bytes as JSON, and the limit is {MAX_PARAMS_BYTES}. "
                f"Its largest value is {largest!r}.",
            )
        return params

    def _holds(self, condition: Expression, if_unknown: bool) -> bool:
        try:
            result: Any = evaluate(condition.tree, self.values, self.meter)
        except Inactive:
            return if_unknown
        except Unevaluable as error:
            self._fail(condition, str(error))
            return if_unknown
        if not isinstance(result, bool):
            self._fail(condition, f"it gives {brief(result)}, not true or false", "Compare it with something.")
            return if_unknown
        return result

    def _fail(self, expression: Expression, cause: str, advice: str = "Correct it, or add a constraint.") -> None:
        if self.fault is None:
            inputs: JsonValue = {name: value for name, value in self.values.items() if name in expression.names}
            where = f" at {brief(inputs)}" if inputs else ""
            self.fault = SpecError(expression.path, f"fails{where}: {cause}. {advice}")
