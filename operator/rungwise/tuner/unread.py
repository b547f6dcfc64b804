"""Finds the tuned parameters that a function never reads, from its source."""

import ast
import inspect
from collections.abc import Iterable
from types import FunctionType

from rungwise.sdk import bundled


def unread_warning(function: object, names: Iterable[str]) -> str | None:
    """Returns None wherever the source leaves a doubt."""
    if not isinstance(function, FunctionType) or not function.__code__.co_argcount or hasattr(function, "__wrapped__"):
        return None
    try:
        nodes = ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
    except (OSError, SyntaxError):
        return None
    code = function.__code__
    found = [
        node
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and (getattr(node, "name", "<lambda>"), node.lineno) == (code.co_name, code.co_firstlineno)
    ]
    if len(found) != 1 or {"params", "locals", "eval", "exec"} & set(code.co_names):
        return None
    warning: str | None = bundled.client("_unread").of_argument(ast.unparse(found[0]), code.co_varnames[0], names)
    return warning
