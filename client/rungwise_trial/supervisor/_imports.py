"""Finds the well-known libraries that a script imports before it does anything else.

Only those: a line such as `os.environ[...] = ...` must still come before the imports that follow it, and an unknown
package may read the trial's arguments or variables as it is imported.
"""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_LIBRARIES = frozenset(
    "accelerate catboost cv2 datasets diffusers flax jax keras lightgbm lightning matplotlib numpy optax pandas peft "  # noqa: SIM905
    "PIL pytorch_lightning scipy sklearn tensorflow timm torch torchaudio torchmetrics torchvision transformers "
    "xgboost".split()
)
_MUST_COME_FIRST = ("comet_ml", "eventlet", "gevent", "sklearnex", "unsloth")  # They patch what follows them.
_CHANGES_IMPORTS = ("environ[", "environ.set", "environ.update", "putenv", "sys.path", "load_dotenv")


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
        if not isinstance(statement, (ast.Import, ast.ImportFrom)):
            if place or not isinstance(statement, ast.Expr):  # The first may be the docstring.
                return not any(word in _read(file) for word in _CHANGES_IMPORTS)
            continue
        for name in _names(statement):
            package = name.partition(".")[0]
            own = (
                [] if package == "rungwise_trial" else _own_files(roots if package else [file.parent], name.lstrip("."))
            )
            if package in _MUST_COME_FIRST or not all(_scan(each, roots, found, seen) for each in own):
                return False
            if package in _LIBRARIES and not own:
                found.append(name)
    return True


def _names(statement: ast.Import | ast.ImportFrom) -> Iterator[str]:
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
        return
    base = "." * statement.level + (statement.module or "")
    yield base
    # Each may be a submodule. One that is not is passed over when its import fails.
    yield from (f"{base.rstrip('.')}.{alias.name}" for alias in statement.names if alias.name != "*")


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
