"""Hyperparameter tuning on Kubernetes, or on this machine. Start with `rungwise.tune`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rungwise.sdk import Cluster, Local, Results
    from rungwise.tuner.space import choice, integer, log_uniform, uniform
    from rungwise.tuner.tuning import tune
    from rungwise_trial._returns import with_model

__version__ = "0.3.0"
__all__ = ["Cluster", "Local", "Results", "choice", "integer", "log_uniform", "tune", "uniform", "with_model"]

_HOMES = {"tune": "tuner.tuning"} | dict.fromkeys(("Cluster", "Local", "Results"), "sdk")


def __getattr__(name: str) -> object:
    """Loads a name at its first use, so that the import stays quick."""
    if name == "sklearn":
        return import_module("rungwise.sklearn")
    if name == "with_model":
        if not find_spec("rungwise_trial"):  # A trial has it, and must not wait for the rest of this package.
            import_module("rungwise.sdk.bundled").client("_returns")
        return import_module("rungwise_trial._returns").with_model
    if name not in __all__:
        raise AttributeError(f"module 'rungwise' has no attribute {name!r}")
    return getattr(import_module(f"rungwise.{_HOMES.get(name, 'tuner.space')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
