"""Turns a fork of the supervisor into what `python script.py` or `python -m module` would have been."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import io
import os
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from rungwise_trial import _process
from rungwise_trial.supervisor._assignment import Assignment


def run(assignment: Assignment) -> None:
    _enter_environment(assignment)
    _reseed()
    _process.begin(forked_by_supervisor=True)

    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # multiprocessing's alias, made when it was imported
        sys.modules["__mp_main__"] = main
    importlib.invalidate_caches()
    argv = assignment.argv
    code = _load_module(main, argv[1], argv[2:]) if argv[0] == "-m" else _load_script(main, argv)
    exec(code, vars(main))


def _enter_environment(assignment: Assignment) -> None:
    env = assignment.env
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update(env.items() - os.environ.items())
    tempfile.tempdir = None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a killed trial's last lines belong in its log
    with contextlib.suppress(OSError):  # so that the kernel kills the trial, and the supervisor lives to say why
        Path("/proc/self/oom_score_adj").write_text("1000")
    if params_file := env.get("RUNGWISE_PARAMS_FILE"):
        Path(params_file).parent.mkdir(parents=True, exist_ok=True)
        Path(params_file).write_text(assignment.params_json, encoding="utf-8")
    if checkpoint_dir := env.get("RUNGWISE_CHECKPOINT_DIR"):
        os.makedirs(checkpoint_dir, exist_ok=True)


def _reseed() -> None:
    """Every fork would otherwise draw the same numbers. Python's own `random` sees to this itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _load_script(main: ModuleType, argv: list[str]) -> CodeType:
    path = os.path.abspath(argv[0])
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    sys.argv[:] = argv
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main.__file__ = path
    main.__loader__ = SourceFileLoader("__main__", path)
    return compile(source, path, "exec", dont_inherit=True)


def _load_module(main: ModuleType, name: str, arguments: list[str]) -> CodeType:
    sys.argv[:] = ["-m", *arguments]
    spec = importlib.util.find_spec(name)
    if spec is not None and spec.submodule_search_locations is not None:
        name += ".__main__"
        spec = importlib.util.find_spec(name)
    code: CodeType | None = spec.loader.get_code(name) if spec and hasattr(spec.loader, "get_code") else None  # type: ignore[union-attr]
    if spec is None or code is None:
        sys.exit(f"{sys.executable}: No module named {name}")
    sys.argv[0] = main.__file__ = spec.origin or name
    main.__spec__, main.__loader__, main.__package__ = spec, spec.loader, spec.parent
    return code
