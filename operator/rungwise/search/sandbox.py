"""Evaluates parsed expressions with simpleeval, with exact decimal arithmetic and limits on size and cost."""

import ast
import math
import operator
import threading
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes, InvalidExpression

from rungwise.api.values import MAX_PARAMS_BYTES

MAX_INTEGER = 2**63
MAX_EXPONENT = 1024
MAX_ROUNDING_DIGITS = 300
SHORT_DECIMAL_LENGTH = 13


class Inactive(Exception):
    """The expression needs a parameter whose `when` is false."""

    def __init__(self, name: str) -> None:
        self.name = name


class Unevaluable(Exception):
    """The expression has no value at this point."""


class Meter:
    """Counts work instead of time, so that giving up is repeatable. A unit is a few microseconds."""

    def __init__(self, units: int) -> None:
        self.left = units

    @property
    def spent(self) -> bool:
        return self.left <= 0


def _on_numbers(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Numbers that a person could have typed are taken as written, so 0.1 + 0.2 is 0.3."""

    def apply(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError(f"expected two numbers, got {type(left).__name__} and {type(right).__name__}")
        has_float = isinstance(left, float) or isinstance(right, float)
        if has_float and max(len(repr(left)), len(repr(right))) <= SHORT_DECIMAL_LENGTH:
            return float(operation(Fraction(repr(left + 0)), Fraction(repr(right + 0))))
        return operation(left, right)

    return apply


_add_numbers, _multiply_numbers = _on_numbers(operator.add), _on_numbers(operator.mul)


def _add(left: Any, right: Any) -> Any:
    return left + right if isinstance(left, str | list) else _add_numbers(left, right)


def _multiply(left: Any, right: Any) -> Any:
    for items, times in ((left, right), (right, left)):
        if isinstance(items, str | list) and isinstance(times, int):
            if len(items) * times > MAX_PARAMS_BYTES:
                raise ValueError("the result is too long")
            return items * times
    return _multiply_numbers(left, right)


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > MAX_EXPONENT and isinstance(base, int) and isinstance(exponent, int):
        raise ValueError(f"a whole number's exponent may be at most {MAX_EXPONENT}")
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError("the result is not a real number")
    return float(f"{result:.15g}") if isinstance(result, float) else result


def _round(number: float, digits: int | None = None) -> float:
    if digits is not None and abs(digits) > MAX_ROUNDING_DIGITS:
        raise ValueError(f"round takes at most {MAX_ROUNDING_DIGITS} digits")
    return round(number, digits)


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{
        kind: DEFAULT_OPERATORS[kind]
        for kind in (
            ast.Eq,
            ast.NotEq,
            ast.Lt,
            ast.LtE,
            ast.Gt,
            ast.GtE,
            ast.In,
            ast.NotIn,
            ast.Not,
            ast.USub,
            ast.UAdd,
        )
    },
    ast.Add: _add,
    ast.Sub: _on_numbers(operator.sub),
    ast.Mult: _multiply,
    ast.Div: _on_numbers(operator.truediv),
    ast.FloorDiv: _on_numbers(operator.floordiv),
    ast.Mod: _on_numbers(operator.mod),
    ast.Pow: _power,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, min, max, sum, len, int, float, str)},
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "exp", "log", "log2", "log10")},
    "round": _round,
}


class _Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    meter: Meter
    values: Mapping[str, Any]

    def _eval(self, node: ast.AST) -> Any:
        self.meter.left -= 1
        result = super()._eval(node)
        if isinstance(result, str | list | dict):
            size = len(result if isinstance(result, str) else repr(result))
            self.meter.left -= size // 8
            if size > 2 * MAX_PARAMS_BYTES:
                raise ValueError("the result is too long")
        elif isinstance(result, int) and abs(result) > MAX_INTEGER:
            raise ValueError("the result is too large")
        elif isinstance(result, float) and not math.isfinite(result):
            raise ValueError("the result is not finite")
        return result

    def _eval_name(self, node: ast.Name) -> Any:
        if node.id not in self.values:
            raise Inactive(node.id)
        return self.values[node.id]

    def _eval_tuple(self, node: ast.Tuple) -> Any:
        return self._eval_list(node)

    def _eval_boolop(self, node: ast.BoolOp) -> Any:
        """As in SQL, one side can settle `or` and `and` though the other is unknown, whichever comes first."""
        settles = isinstance(node.op, ast.Or)
        inactive = result = None
        for operand in node.values:
            try:
                if bool(result := self._eval(operand)) == settles:
                    return result
            except Inactive as error:
                inactive = error.name
        if inactive is not None:
            raise Inactive(inactive)
        return result


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.evaluator = _Evaluator(operators=OPERATORS, functions=dict(FUNCTIONS), allowed_attrs={})


_per_thread = _PerThread()


def evaluate(tree: ast.expr, values: Mapping[str, Any], meter: Meter) -> Any:
    evaluator = _per_thread.evaluator
    evaluator.values, evaluator.meter = values, meter
    try:
        return evaluator.eval("", previously_parsed=tree)
    except ZeroDivisionError:
        raise Unevaluable("division by zero") from None
    except KeyError as error:
        raise Unevaluable(f"there is no key {error!s:.100}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError, InvalidExpression) as error:
        raise Unevaluable(f"{error!s:.200}") from None
