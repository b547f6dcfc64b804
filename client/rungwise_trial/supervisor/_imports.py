"""Finds the well-known libraries that a script imports before it does anything else.

Only those: a line such as `os.environ[...] = ...` must still come before the imports that follow it, and an unknown
package may read the trial's arguments or variables as it is imported.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_LIBRARIES = frozenset(
    "accelerate catboost cv2 datasets diffusers flax jax keras lightgbm lightning matplotlib numpy optax pandas peft "  # noqa: SIM905
    "PIL pytorch_lightning scipy sklearn tensorflow timm torch torchaudio torchmetrics torchvision transformers "
    "xgboost".split()
)
# Any other package may prepare or patch what follows it, as comet_ml, unsloth and isaacgym do.
_HARMLESS = frozenset(
    "click einops hydra mlflow omegaconf pydantic requests rich rungwise_trial tqdm typer typing_extensions wandb "  # noqa: SIM905
    "yaml".split()
)
_FOR_FUNCTIONS = ("rungwise_trial._function", "cloudpickle")
_CHANGES_IMPORTS = re.compile(r"\benviron\b(?!\.get\()|putenv|sys\.path|load_dotenv")


def leading(program: list[str]) -> list[str]:
    """`program` is a script's path, or -m and a module. The script's own modules are looked into, but not listed."""
    if not program:
        return []
    root = Path.cwd() if program[0] == "-m" else Path(os.path.realpath(program[0])).parent
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    roots = [root, Path.cwd(), *(Path(each) for each in paths if each and not each.endswith("-packages"))]
    files = _own_files(roots, program[1]) if program[0] == "-m" else [Path(program[0])]
    if program[0] == "-m" and files and files[-1].name == "__init__.py":
        files.append(files[-1].with_name("__main__.py"))
    found: list[str] = []
    seen: set[Path] = set()
    all(_scan(file, roots, found, seen) for file in files)
    uses_torch = any(name.startswith(("torch", "lightning", "pytorch_lightning")) for name in found)
    if uses_torch and not any(
        word in _read(file) for file in seen for word in ("TORCHDYNAMO", "TORCHINDUCTOR", "TORCH_")
    ):
        found.append("torch._dynamo")  # The first optimizer imports it, which takes as long as torch itself.
    return list(dict.fromkeys(found))


def _scan(file: Path, roots: list[Path], found: list[str], seen: set[Path]) -> bool:
    """Whether the file does nothing on import that a later import could depend on."""
    if file in seen:
        return True
    seen.add(file)
    try:
        statements = ast.parse(_read(file)).body
    except (SyntaxError, ValueError):
        return False
    for place, statement in enumerate(statements):
        is_docstring = place == 0 and isinstance(statement, ast.Expr)
        if not is_docstring and not _only_imports(statement):
            found = []  # Later imports are looked into, but stay where they are.
        for name in _names(statement):
            package = name.partition(".")[0]
            own = (
                []
                if package in _HARMLESS or package == "cloudpickle"
                else _own_files(roots if package else [file.parent], name.lstrip("."))
            )
            if not all(_scan(each, roots, found, seen) for each in own):
                return False
            if (package in _LIBRARIES and not own) or name in _FOR_FUNCTIONS:
                found.append(name)
            elif package and not own and not _is_harmless(package, roots):
                return False
    return not _CHANGES_IMPORTS.search(_read(file))


def _only_imports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Try):  # Optional imports.
        handled = (each for handler in statement.handlers for each in handler.body)
        return all(map(_only_imports, [*statement.body, *handled, *statement.orelse, *statement.finalbody]))
    return isinstance(statement, (ast.Import, ast.ImportFrom, ast.Pass))


def _is_harmless(package: str, roots: list[Path]) -> bool:
    if package in _HARMLESS or package in sys.modules or any((root / package).is_dir() for root in roots):
        return True
    origin = getattr(importlib.util.find_spec(package), "origin", None) or ""
    is_standard = origin.startswith(os.path.dirname(os.__file__)) and "-packages" not in origin
    return is_standard or origin in ("built-in", "frozen")


def _names(node: ast.AST) -> Iterator[str]:
    """Of the modules that it imports outside any function."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield (base := "." * node.level + (node.module or ""))
        # Each may be a submodule. One that is not is passed over when its import fails.
        yield from (f"{base.rstrip('.')}.{alias.name}" for alias in node.names if alias.name != "*")
    elif not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.expr)):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)


def _own_files(roots: list[Path], module: str) -> list[Path]:
    """Those that importing it runs, if it is part of the user's code."""
    for root in roots:
        folders = [root.joinpath(*module.split(".")[:depth]) for depth in range(1, module.count(".") + 2)]
        candidates = (file for each in folders for file in (each / "__init__.py", each.parent / f"{each.name}.py"))
        if files := [file for file in candidates if module and file.is_file()]:
            return files
    return []


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(encoding="utf-8-sig", errors="replace")
    return ""
