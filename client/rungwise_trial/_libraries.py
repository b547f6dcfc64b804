"""The global settings and random generators of well-known libraries: read in the caller, and set in its trials."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

_TORCH_FLAGS = ("cudnn.benchmark", "cudnn.deterministic", "cudnn.enabled", "cudnn.allow_tf32")
_PANDAS_OPTIONS = ("mode.string_storage", "future.infer_string", "compute.use_bottleneck", "compute.use_numexpr")
_JAX_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_debug_nans", "jax_default_prng_impl")


def _get_torch(torch: Any) -> dict[str, Any]:
    flags = {}
    for name in _TORCH_FLAGS:
        with contextlib.suppress(RuntimeError):  # It refuses once its newer interface has been used.
            flags[name] = reduce(getattr, name.split("."), torch.backends)
    return {
        "dtype": str(torch.get_default_dtype()).rpartition(".")[2],
        "device": str(torch.get_default_device()) if hasattr(torch, "get_default_device") else "cpu",
        "matmul": torch.get_float32_matmul_precision(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "warnOnly": torch.is_deterministic_algorithms_warn_only_enabled(),
        "grad": torch.is_grad_enabled(),
        "flags": flags,
    }


def _set_torch(torch: Any, given: dict[str, Any]) -> None:
    now = _get_torch(torch)
    torch.set_default_dtype(getattr(torch, given["dtype"]))
    torch.set_grad_enabled(given["grad"])
    if given["device"] != now["device"]:
        torch.set_default_device(given["device"].partition(":")[0])  # A trial's first GPU is its own.
    if given["matmul"] != now["matmul"]:
        torch.set_float32_matmul_precision(given["matmul"])
    if given["deterministic"]:
        torch.use_deterministic_algorithms(True, warn_only=given["warnOnly"])
    for name, value in given["flags"].items() - now["flags"].items():
        setattr(torch.backends.cudnn, name.partition(".")[2], value)


def _set_keras(keras: Any, given: dict[str, Any]) -> None:
    keras.backend.set_floatx(given["floatx"])
    keras.backend.set_image_data_format(given["images"])
    keras.mixed_precision.set_global_policy(given["policy"])


def _set_decimal(decimal: Any, given: dict[str, Any]) -> None:
    decimal.getcontext().prec, decimal.getcontext().rounding = given["precision"], given["rounding"]


def _pandas_options(pandas: Any) -> dict[str, Any]:
    found = {}
    for name in (*_PANDAS_OPTIONS, *["mode.copy_on_write"] * pandas.__version__.startswith("2.")):
        with contextlib.suppress(KeyError):
            found[name] = pandas.get_option(name)
    return found


_SETTINGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "sys": (lambda module: module.getrecursionlimit(), lambda module, given: module.setrecursionlimit(given)),
    "decimal": (
        lambda module: {"precision": module.getcontext().prec, "rounding": module.getcontext().rounding},
        _set_decimal,
    ),
    "numpy": (lambda module: module.geterr(), lambda module, given: module.seterr(**given)),
    "pandas": (
        _pandas_options,
        lambda module, given: [module.set_option(*each) for each in given.items() - _pandas_options(module).items()],
    ),
    "sklearn": (
        lambda module: module.get_config(),
        lambda module, given: module.set_config(**dict(given.items() - module.get_config().items())),
    ),
    "torch": (_get_torch, _set_torch),
    "jax": (
        lambda module: {name: getattr(module.config, name) for name in _JAX_OPTIONS},
        lambda module, given: [module.config.update(*each) for each in given.items()],
    ),
    "keras": (
        lambda module: {
            "floatx": module.backend.floatx(),
            "images": module.backend.image_data_format(),
            "policy": module.mixed_precision.global_policy().name,
        },
        _set_keras,
    ),
}
LIBRARIES = _SETTINGS.keys()


def get_settings(libraries: Collection[str]) -> dict[str, Any]:
    return {name: get(sys.modules[name]) for name, (get, _) in _SETTINGS.items() if name in libraries}


def set_settings(given: dict[str, Any]) -> None:
    for name, settings in given.items():
        with contextlib.suppress(ModuleNotFoundError):  # Then the function cannot be using it.
            _SETTINGS[name][1](importlib.import_module(name), settings)


def get_generators(libraries: Collection[str]) -> dict[str, Any]:
    import random

    found: dict[str, Any] = {"random": random.getstate()}
    if "numpy" in libraries:
        kind, keys, *rest = importlib.import_module("numpy.random").get_state()
        found["numpy.random"] = [kind, keys.tolist(), *rest]
    if "torch" in libraries:
        found["torch"] = [
            sys.modules["torch"].initial_seed(),
            bytes(sys.modules["torch"].get_rng_state().tolist()).hex(),
        ]
    return found


def set_generators(states: dict[str, Any] | None) -> None:
    """A generator without a state is seeded with the trial's seed, as all are in a fresh run for `confirm`."""
    seed = int(os.environ.get("RUNGWISE_SEED") or 0)
    for name, state in (states or {}).items():
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:
            continue
        if state is None or os.environ.get("RUNGWISE_IS_REPEAT"):
            (module.manual_seed if name == "torch" else module.seed)(seed % 2**32)
        elif name == "torch":
            module.manual_seed(state[0])  # For the GPUs' generators.
            module.set_rng_state(module.tensor(list(bytes.fromhex(state[1])), dtype=module.uint8, device="cpu"))
        elif name == "random":
            module.setstate((state[0], tuple(state[1]), state[2]))
        else:
            module.set_state(tuple(state))
