"""Hyperparameter tuning on Kubernetes, or on this machine. Start with `rungwise.tune`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rungwise.sdk import Cluster, Local, Results
    from rungwise.tuner.space import integer, log_uniform, uniform
    from rungwise.tuner.tuning import tune

__version__ = "0.2.0"
__all__ = ["Cluster", "Local", "Results", "integer", "log_uniform", "tune", "uniform"]

_HOMES = {"tune": "tuner.tuning"} | dict.fromkeys(("Cluster", "Local", "Results"), "sdk")


def __getattr__(name: str) -> object:
    """Loads a name at its first use, so that the import stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'rungwise' has no attribute {name!r}")
    return getattr(import_module(f"rungwise.{_HOMES.get(name, 'tuner.space')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
