"""Finds the inputs that code names, where no `open` shows them: folders, compiled code's files, and variables."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

_QUOTED = re.compile(r"""["']([\w./~@+ *-]{2,200})["'{?]""")
_WORD = re.compile(r"[\w./~@+*-]{2,200}")
_VARIABLE = re.compile(r"""(?:environ(?:\.get)?|getenv)[\[(]\s*["'](\w+)["']|\$\{?(?:oc\.env:)?([A-Z]\w+)""")
_SECRET = re.compile(r"TOKEN(?!S|IZ)|KEY|SECRET|PASS(?!ES)|CREDENTIAL|_PWD")
# These say where, or as whom, a run happens.
_OF_THE_SESSION = re.compile(
    r"^(RUNGWISE|SLURM|CUDA|NCCL|MASTER|SSH|XDG|WANDB|MLFLOW)_"
    r"|^((PYTHON)?PATH|HOME|USER|(OLD)?PWD|TMPDIR|TERM|DISPLAY|HOSTNAME|COLUMNS)$"
)
_MAX_ENTRIES = 2000


def variables(text: str) -> set[str]:
    """Returns the names, each behind a $."""
    names = (found[1] or found[2] for found in _VARIABLE.finditer(text))
    return {f"${name}" for name in names if may_decide_results(name)}


def may_decide_results(variable: str) -> bool:
    return not (_OF_THE_SESSION.search(variable) or looks_secret(variable))


def looks_secret(variable: str) -> bool:
    return bool(_SECRET.search(variable.upper()))


def paths(text: str, is_python: bool, workdir: Path) -> set[str]:
    """Returns the files and folders that the text names and that exist. A folder ends in a slash."""
    found = set()
    for word in set((_QUOTED if is_python else _WORD).findall(text)):
        fixed = os.path.dirname(word.partition("*")[0]) if glob.has_magic(word) else word
        path = Path(os.path.normpath(workdir / os.path.expanduser(fixed)))
        is_inside = path.is_relative_to(workdir)
        is_systems = not is_inside and (len(path.parts) < 3 or path.parts[1] in ("dev", "proc", "sys", "usr", "var"))
        if os.path.exists(path) and not (is_systems or workdir.is_relative_to(path) or path.name.startswith(".")):
            found.add(str(path.relative_to(workdir) if is_inside else path) + "/" * path.is_dir())
    return found


def listing(folder: Path, but: tuple[str, ...]) -> list[tuple[str, int, int]]:
    """Returns the name, size and time of the first files below a folder, but for those with these endings."""
    found = []
    for path in islice(_below(folder), _MAX_ENTRIES):
        if not path.endswith(but):
            with contextlib.suppress(OSError):
                found.append((os.path.relpath(path, folder), (state := os.stat(path)).st_size, state.st_mtime_ns))
    return sorted(found)


def _below(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = _visible(folders)
        yield from (os.path.join(parent, name) for name in _visible(files))


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith((".", "__pycache__")))
