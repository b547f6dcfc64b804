"""Turns a function into a folder that a trial can run: a script, the pickle, and the caller's set-up."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from rungwise.local import mentions
from rungwise.sdk import FunctionError, bundled
from rungwise.sdk.project import FUNCTION_SCRIPT
from rungwise.tuner import pickling
from rungwise.tuner.reach import INSTALLED, Reach, asks_for_its_trial, libraries_of
from rungwise.tuner.space import Choices

_SCRIPT = """import cloudpickle
import rungwise_trial._function

try:  # So that a reused pod loads them only once.
{imports}
except ImportError:
    pass

if __name__ == "__main__":
    rungwise_trial._function.run(__file__)
else:
    rungwise_trial._function.load(__file__)
"""
# On a cluster, the image need not have Rungwise.
_STAND_IN = b"from rungwise_trial._returns import with_model\n"
_READS_ARGUMENTS = {"argv", "parse_args", "parse_known_args", "parse_args_into_dataclasses", "FLAGS"}
# Their users need them, whether or not they name them.
_BUILT_ON: dict[str, tuple[str, ...]] = {
    "torch": ("lightning", "pytorch_lightning", "transformers", "timm", "skorch", "keras", "accelerate"),
    "sklearn": ("xgboost", "lightgbm", "imblearn", "skorch"),
    "jax": ("flax", "optax", "keras"),
}


class Packed(dict[str, bytes]):
    """These are the folder's files by their paths. The large arrays are left where they are until they are written."""

    arrays: list[memoryview]
    revision: str
    libraries: list[str]
    """The pickle cannot be loaded without these."""
    returns_a_model: bool

    def write(self, folder: Path) -> None:
        for path, content in self.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)

    def write_arrays(self, folder: Path) -> Path:
        client = bundled.client("_function")
        with (path := folder / client.ARRAYS).open("wb") as file:
            for array in self.arrays:
                file.writelines([array, bytes(-array.nbytes % client.ALIGNMENT)])
        return Path(path)


def pack(
    function: Callable[..., object], settings: Mapping[str, Any], for_cluster: bool, choices: Choices | None = None
) -> Packed:
    """`settings` may have `isSeeded`, and `givenVariables`, which the template sets. Raises FunctionError."""
    choices = choices or Choices()
    reach = Reach(choices.texts, is_sparing=for_cluster)
    try:
        bundle = pickling.Bundle(function, dict(choices), reach, for_cluster)
    except Exception as error:
        raise FunctionError(_cannot_pickle(function, choices, reach, error)) from None
    for name in bundle.rebuilt if for_cluster else ():
        if asks_for_its_trial(sys.modules[name]):
            raise FunctionError(f"The module {name} asks for its trial as it is imported. Do that in a function.")
    libraries, client = _configurable(reach), bundled.client("_libraries")
    generators = client.get_generators(libraries)
    names = [name for name in reach.texts if name in os.environ] if reach.names & {"environ", "getenv"} else []
    variables = {name: os.environ[name] for name in sorted(names) if mentions.may_decide_results(name)}
    set_up = {
        "libraries": client.get_settings(libraries),
        "variables": {
            name: value for name, value in variables.items() if name not in settings.get("givenVariables", ())
        },
        **({"argv": sys.argv} if reach.names & _READS_ARGUMENTS else {}),
    }
    about = {
        "argv": ["python"] if for_cluster else sys.argv,
        **settings,
        **set_up,
        "withheld": sorted(filter(mentions.looks_secret, names)) if for_cluster else [],
        "python": sys.version_info[:2],
        "generators": dict.fromkeys(generators) if settings.get("isSeeded") else generators,
        "modules": bundle.rebuilt,
        "patches": len(bundle.patches),
        "buffers": [each.nbytes for each in bundle.buffers],
        "usesTheClient": any(
            name.startswith("rungwise_trial") for name in reach.libraries - {"rungwise_trial._returns"}
        ),
    }
    imported = (module for name, module in reach.modules.items() if name not in ("__main__", *bundle.rebuilt))
    wanted = {*reach.libraries, *libraries, *(name for module in imported for name in libraries_of(module))}
    needed = [name for name in list(sys.modules) if name in wanted and _is_importable(name)]
    script = _SCRIPT.format(imports="\n".join(f"    import {name}" for name in needed) or "    pass")
    if not for_cluster:  # A local run looks in its script for the files that compiled code may read.
        named = mentions.paths("\n".join(f'"{each}"' for each in reach.texts | reach.paths), True, Path.cwd())
        script += "".join(f'# The function names "{path}"\n' for path in sorted(named))
    packed = Packed(
        {
            FUNCTION_SCRIPT: script.encode(),
            "function.pickle": bundle.content,
            "function.json": json.dumps(about).encode(),
        }
    )
    if for_cluster:
        packed |= {
            f"cloudpickle/{file.name}": file.read_bytes() for file in Path(cloudpickle.__file__).parent.glob("*.py")
        }
        packed |= reach.sources | {"rungwise.py": _STAND_IN}
    with bundle.by_value():
        arguments = {"argv": sys.argv[1:]} if "argv" in set_up else {}
        parts = [function, choices.unnamed, bundle.patches, reach.sources, _comparable(set_up) | arguments]
        packed.revision = pickling.fingerprint(parts)
    packed.arrays, packed.returns_a_model = bundle.buffers, "with_model" in reach.names
    packed.libraries = sorted({name.partition(".")[0] for name in needed if name in reach.libraries})
    return packed


def own_search_path() -> list[str]:
    """Returns where this process finds modules that a new interpreter would not."""
    return [str(Path(each).absolute()) for each in sys.path if not each.startswith(INSTALLED) and Path(each).is_dir()]


def _comparable(set_up: Mapping[str, Any]) -> dict[str, Any]:
    """The recursion limit is left out, since a notebook raises it by itself."""
    libraries = {name: each for name, each in set_up["libraries"].items() if name != "sys"}
    return {"settings": json.dumps([libraries, set_up["variables"]], sort_keys=True)}


def _configurable(reach: Reach) -> set[str]:
    """Returns the libraries with global settings that the function may use."""
    used = {name.partition(".")[0] for name in reach.libraries} | {"sys"}
    used |= {"decimal"} if "_decimal" in used else set()
    used |= {name for name, users in _BUILT_ON.items() if used.intersection(users)}
    if used - sys.stdlib_module_names - {"", "rungwise", "rungwise_trial", "cloudpickle"}:
        used.add("numpy")
    return used.intersection(sys.modules, bundled.client("_libraries").LIBRARIES)


def _is_importable(name: str) -> bool:
    return all(map(str.isidentifier, name.split("."))) and name.partition(".")[0] not in (
        "cloudpickle",
        "rungwise",
        "__main__",
    )


def _variables(function: object, choices: Choices, reach: Reach) -> Iterator[tuple[str, object]]:
    yield from getattr(function, "keywords", {}).items()  # Of a functools.partial.
    if isinstance(function, FunctionType):
        yield from inspect.getclosurevars(function).nonlocals.items()
    for name, module in reach.modules.items():
        prefix = "" if name == getattr(function, "__module__", None) else f"{name}."
        yield from ((prefix + key, vars(module)[key]) for key in reach.wanted(name))
    yield from ((f"space[{name!r}]", value) for name, pairs in choices.items() for _, value in pairs)


def _cannot_pickle(function: object, choices: Choices, reach: Reach, error: Exception) -> str:
    found = (each for each in _variables(function, choices, reach) if not isinstance(each[1], FunctionType))
    what = next(
        (f"`{name}`, a {type(value).__name__}" for name, value in found if not pickling.can_pickle(value)), None
    )
    return f"The function uses {what or 'something'}, which cannot be pickled ({error}). Create it inside the function."
