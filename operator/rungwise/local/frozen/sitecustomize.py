"""Makes a local trial's Python read code and configuration as they were when the run began, and note what it uses.

Python imports this at its start. Paths, `__file__` and the working directory stay the real ones, so data and outputs
are where the script expects them. It runs in the trial's interpreter: standard library only, from Python 3.9.
"""

from __future__ import annotations

import builtins
import io
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType
    from typing import Any

_STORE = os.environ.get("RUNGWISE_CODE_STORE", "")
_ROOT = os.path.join(os.environ.get("RUNGWISE_CODE_ROOT", ""), "")
_MAY_BE_GENERATED = os.environ.get("RUNGWISE_CODE_LAUNCHER") != "python"
"""A shell script may write a Python file for each trial."""
_FROZEN = (".py", ".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".ini")
_NEVER_OWN = ("-packages/", "/rungwise_trial/", "/rungwise/local/", "/.rungwise/", "/.git/", "\n")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/", os.path.dirname(os.path.dirname(os.__file__)) + "/")
_MAX_NOTES, _MAX_COPIED_BYTES = 2000, 1 << 20
_real_open, _real_get_code = builtins.open, SourceFileLoader.get_code
_noted: set[bytes] = set()


def _own(file: Any) -> str | None:
    """Returns the absolute path of a file of the user's, as opposed to a library's, a cache's or the system's."""
    if not isinstance(file, (str, os.PathLike)):
        return None
    path = os.path.abspath(os.fsdecode(file))
    is_foreign = not path.startswith(_ROOT) and ("/." in path or path.startswith(_SYSTEM))
    is_ours = path.startswith(os.path.dirname(_STORE) + "/")
    return None if is_foreign or is_ours or any(each in path for each in _NEVER_OWN) else path


def _line(use: str, path: str) -> bytes:
    return os.fsencode(f"{use} {path[len(_ROOT) :] if path.startswith(_ROOT) else path}\n")


def _note(use: str, path: str) -> None:
    if (line := _line(use, path)) not in _noted and (path.endswith(_FROZEN) or len(_noted) < _MAX_NOTES):
        _noted.add(line)
        try:
            with _real_open(f"{_STORE}/used", "ab") as log:
                log.write(line)
        except OSError:  # A full disk is reported by the run.
            pass


def _version(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _copy_to_read(file: Any) -> str | None:
    """Returns the frozen copy of a file that has changed since the run began."""
    if (path := _own(file)) is None:
        return None
    copy, live, may_freeze = f"{_STORE}/files{path}", _version(path), path.endswith(_FROZEN)
    frozen = _version(copy) if may_freeze else None
    if live is None:
        return copy if frozen else None
    if frozen is None:
        _refuse_changed_data(path, live)
    is_source = path.endswith(".py") and not _MAY_BE_GENERATED
    if frozen != live and _is_from_this_trial(live) and not (frozen and (is_source or _is_noted("read", path))):
        # A child or a library may have written it. If it was the user, later trials at least read the same.
        if frozen:
            _freeze(path, copy, live)
        return None
    _note("read", path)
    if may_freeze and frozen is None and live[1] < (_version(f"{_STORE}/known.json") or (0, 0))[1]:
        _freeze(path, copy, live)  # The run copies only its own folder.
    return copy if frozen and frozen != live else None


def _is_from_this_trial(version: tuple[int, int]) -> bool:
    began = _version(os.environ.get("RUNGWISE_PARAMS_FILE", ""))
    return began is not None and version[1] >= began[1]


def _refuse_changed_data(path: str, version: tuple[int, int]) -> None:
    """Data is too large to copy, and results from before and after a change must not compete."""
    if version[1] < (_version(f"{_STORE}/running") or (0, float("inf")))[1]:
        _note("older", path)
    elif _is_noted("older", path) and not _is_noted("written", path):
        raise SystemExit(
            f"{path} has changed since earlier trials read it. Run the search again, and it asks what to do."
        )


def _is_noted(use: str, path: str) -> bool:
    with _real_open(f"{_STORE}/used", "rb") as log:
        return _line(use, path) in log


def _freeze(path: str, copy: str, version: tuple[int, int]) -> None:
    try:
        if version[0] <= _MAX_COPIED_BYTES:
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with _real_open(path, "rb") as source, _real_open(unfinished := f"{copy}.{os.getpid()}", "wb") as target:
                target.write(source.read())
            os.utime(unfinished, ns=(version[1], version[1]))
            os.replace(unfinished, copy)
    except OSError:
        pass


def _note_writing(file: Any) -> None:
    """A file that trials write is no input, and they must read back what they wrote."""
    if path := _own(file):
        _refuse_writing_data(path)
        _note("written", path)
        if path.endswith(_FROZEN):
            try:  # noqa: SIM105
                os.unlink(f"{_STORE}/files{path}")
            except OSError:
                pass


def _refuse_writing_data(path: str) -> None:
    """`--data` is read-only, as on a cluster, unless it holds the folder that trials work in."""
    if given := os.environ.get("RUNGWISE_DATA"):
        import json

        for folder in (os.path.join(os.path.abspath(each), "") for each in json.loads(given).values()):
            if f"{path}/".startswith(folder) and not _ROOT.startswith(folder):
                raise PermissionError(f"{path} is data, which trials only read. Write to trial.output_dir().")


class _Patched:
    """Unlike a function, and like the built-in that it replaces, it does not become a method in a class."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call
        self.__name__ = self.__qualname__ = original.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(self.__wrapped__, *arguments, **options)

    def __reduce__(self) -> tuple[object, ...]:
        return _builtin, (self.__name__,)


def _builtin(name: str) -> object:
    return getattr(io if name.startswith("open") else os, name)


def _open(original: Callable[..., Any], file: Any, *arguments: Any, **options: Any) -> Any:
    if set(str(arguments[0] if arguments else options.get("mode", "r"))) & set("wax+"):
        _note_writing(file)
        return original(file, *arguments, **options)
    return original(_copy_to_read(file) or file, *arguments, **options)


def _rename(original: Callable[..., Any], src: Any, dst: Any, **options: Any) -> Any:
    _note_writing(dst)
    return original(src, dst, **options)


def _get_code(self: SourceFileLoader, name: str) -> CodeType | None:
    if (copy := _copy_to_read(self.path)) is None:
        return _real_get_code(self, name)
    with _real_open(copy, "rb") as source:  # Python's cache belongs to the file that is there now.
        return compile(source.read(), self.path, "exec", dont_inherit=True)


class _Vanished:
    """Finds the modules that a checkout has taken away."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        for folder in sys.path if path is None else path:
            stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if os.path.exists(f"{_STORE}/files{file}") and not os.path.exists(file):
                    from importlib.util import spec_from_file_location

                    return spec_from_file_location(name, file)
        return None


def run_main() -> None:
    import runpy

    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


def _install() -> None:
    here, script = os.path.dirname(__file__), (getattr(sys, "argv", None) or [""])[0]
    for module, name, call in (
        *((builtins, "open", _open), (io, "open", _open), (io, "open_code", _open)),
        *((os, "replace", _rename), (os, "rename", _rename)),
    ):
        setattr(module, name, _Patched(getattr(module, name), call))
    _note("read", "-")  # This shows that there is a record, even if it names no file.
    SourceFileLoader.get_code = _get_code  # type: ignore[method-assign,assignment]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Vanished)
    if script.endswith(".py") and _copy_to_read(script):  # The interpreter itself would open the file that is there.
        options = getattr(sys, "orig_argv", [])[1 : -len(sys.argv)]
        start = "__import__('sitecustomize').run_main()"
        os.execv(sys.executable, [sys.executable, *options, "-c", start, *sys.argv])
    hidden = PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != here])
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))


if _STORE and __name__ == "sitecustomize":
    _install()
