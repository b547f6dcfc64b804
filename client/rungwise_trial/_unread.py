"""Finds tuned parameters that the script never reads, from its source.

`params()` returns a plain dict, because YAML, OmegaConf and torch.load refuse a subclass that could count its reads. So
the source is followed instead, and wherever the dict goes out of sight, all of it counts as read.
"""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Iterable, Mapping

Keys = tuple[str, ...]  # that lead to a value
_MAX_DEPTH = 8


def warning(names: Iterable[str], callers: Mapping[str, tuple[bool, set[int]]]) -> str | None:
    """`callers` has each file that called `params()`: whether it is the main script, and the lines of the calls."""
    reads: set[Keys] = set()
    for file, (is_main, lines) in callers.items():
        try:
            with open(file, "rb") as source:
                reads |= _Source(source.read(), is_main).reads(lines)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return None
    return _warning(names, reads) if callers else None


def of_argument(source: str, argument: str, names: Iterable[str]) -> str | None:
    """A function that reads nothing at all of its argument gets its parameters in some other way."""
    reads = _Source(source.encode(), is_main=True).reads_of(argument)
    return _warning(names, reads) if reads else None


def _warning(names: Iterable[str], reads: set[Keys]) -> str | None:
    paths = {name: tuple(name.split(".")) for name in names}
    unread = [name for name, path in paths.items() if not any(path[: len(read)] == read[: len(path)] for read in reads)]
    if not unread:
        return None
    others = sorted({".".join(read) for read in reads} - paths.keys())
    initials = "".join(word[:1] for word in re.split(r"[_.-]", unread[0]))
    close = [name for name in others if name == initials] or difflib.get_close_matches(unread[0], others, n=1)
    remedy = f"Did you mean {close[0]}? " if close else ""
    return (
        f"The script never reads {', '.join(unread)[:200]}, so the tuned values were ignored. {remedy}"
        "Give the parameter the name that the script uses, or mark it hidden if it is not meant to be read."
    )


class _Source:
    def __init__(self, source: bytes, is_main: bool) -> None:
        self._source, self._is_main = source, is_main
        self._nodes = list(ast.walk(ast.parse(source)))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._reads: set[Keys] = set()
        self._followed: set[tuple[str, Keys]] = set()

    def reads(self, call_lines: set[int]) -> set[Keys]:
        """A path stands for all that lies below it, so the empty one means that anything may be read."""
        calls = [node for node in self._nodes if isinstance(node, ast.Call) and _name(node.func) == "params"]
        seen = {line for call in calls for line in range(call.lineno, (call.end_lineno or call.lineno) + 1)}
        if not call_lines <= seen or re.search(rb"RUNGWISE_PARAMS|\b(locals|globals|eval|exec)\(", self._source):
            return {()}
        for call in calls:
            self._follow(call, ())
        return self._reads

    def reads_of(self, variable: str) -> set[Keys]:
        self._follow_variable(variable, ())
        return self._reads

    def _follow(self, node: ast.AST, path: Keys) -> None:
        parent = self._parents[node]
        outer = self._parents.get(parent)
        if len(path) > _MAX_DEPTH:
            self._reads.add(path)
        elif isinstance(parent, ast.Subscript) and parent.value is node and (key := _text(parent.slice)):
            self._follow(parent, (*path, key))
        elif (
            isinstance(parent, ast.Attribute)
            and parent.attr in ("get", "pop")
            and isinstance(outer, ast.Call)
            and (key := _text(outer.args[0] if outer.args else None))
        ):
            self._follow(outer, (*path, key))
        elif not path and (
            isinstance(parent, ast.FormattedValue) or (isinstance(parent, ast.Call) and _name(parent.func) == "print")
        ):
            pass
        elif not path and (variable := self._new_name(node, parent)):
            self._follow_variable(variable, path)
        else:
            self._reads.add(path)

    def _new_name(self, node: ast.AST, parent: ast.AST) -> str | None:
        """The variable that the dict is assigned to, or the argument that it becomes in a function of this file."""
        if isinstance(parent, (ast.Assign, ast.AnnAssign)):
            target, *more = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            scope = self._parents[parent]
            is_private = self._is_main or isinstance(scope, ast.FunctionDef)  # other modules may import a global
            return (
                target.id
                if isinstance(target, ast.Name) and not more and is_private and not isinstance(scope, ast.ClassDef)
                else None
            )
        if isinstance(parent, ast.Call) and isinstance(parent.func, ast.Name) and node in parent.args:
            found = [each for each in self._nodes if isinstance(each, ast.FunctionDef) and each.name == parent.func.id]
            is_plain = (
                len(found) == 1
                and not found[0].decorator_list
                and not any(isinstance(each, ast.Starred) for each in parent.args)
            )
            arguments = [*found[0].args.posonlyargs, *found[0].args.args] if is_plain else []
            place = parent.args.index(node)
            return arguments[place].arg if place < len(arguments) else None
        return None

    def _follow_variable(self, variable: str, path: Keys) -> None:
        """In every scope, which can only find more reads than there are."""
        if (variable, path) not in self._followed:
            self._followed.add((variable, path))
            for node in self._nodes:
                is_call = isinstance(parent := self._parents.get(node), ast.Call) and parent.func is node
                if (
                    isinstance(node, ast.Name)
                    and node.id == variable
                    and isinstance(node.ctx, ast.Load)
                    and not is_call
                ):
                    self._follow(node, path)


def _name(node: ast.AST) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
