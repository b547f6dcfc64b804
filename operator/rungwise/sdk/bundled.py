"""The chart and the client: inside the package when it comes from a wheel, beside it in a checkout."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]

CHART = _ROOT / "charts/rungwise"
CLIENT = _ROOT / "client/rungwise_trial"


def client(module: str) -> ModuleType:
    """Imports a module of the client, which need not be installed."""
    if not find_spec("rungwise_trial"):
        sys.path.append(str(CLIENT.parent))
    return import_module(f"rungwise_trial.{module}")
