"""YAML as kubectl reads it. PyYAML's own rules differ: for it 1e-4 and y are strings, and 1:30 is the number 90."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from rungwise.api.base import whole

_TAG = "tag:yaml.org,2002:"
_TRUE = "y|Y|yes|Yes|YES|on|On|ON|true|True|TRUE"
_FALSE = "n|N|no|No|NO|off|Off|OFF|false|False|FALSE"
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": f"{_TRUE}|{_FALSE}",
    "int": r"[-+]?(0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+|0[0-7_]*|[1-9][0-9_]*)",
    "float": r"[-+]?((\.[0-9][0-9_]*|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": "<<",
}
_MAX_NODES = 1_000_000
_HINTS = {
    "character '\\t'": " Indent with spaces, not tabs.",
    "expected <block end>": " Check that line's indentation and quotes.",
    "expected ',' or": " Close each bracket, and put quotes around text that holds brackets or commas.",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = [key for key, _ in node.value if key.tag != f"{_TAG}merge"]
        mapping, seen = super().construct_mapping(node, deep), set()
        for key in own:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = node.value.replace("_", "")
    return int(text, 8 if re.fullmatch(r"[-+]?0[0-7]+", text) else 0)


def _float(loader: _Loader, node: yaml.ScalarNode) -> float:
    if not math.isfinite(value := loader.construct_yaml_float(node)):
        raise yaml.MarkedYAMLError(problem=f"Kubernetes cannot store {node.value}", problem_mark=node.start_mark)
    return value


for _name, _pattern in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})\\Z"), None)
_Loader.add_constructor(f"{_TAG}bool", lambda _, node: bool(re.fullmatch(_TRUE, node.value)))
_Loader.add_constructor(f"{_TAG}int", _integer)
_Loader.add_constructor(f"{_TAG}float", _float)


class _LettersLoader(_Loader):
    """Reads y and n as text, as Python programs do."""


_LettersLoader.add_constructor(
    f"{_TAG}bool", lambda _, node: node.value if len(node.value) == 1 else bool(re.fullmatch(_TRUE, node.value))
)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either kubectl or PyYAML would take for something other than a string."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    ambiguous = any(re.fullmatch(pattern, text) for pattern in _PLAIN_SCALARS.values())
    return dumper.represent_scalar(f"{_TAG}str", text, "'" if ambiguous else "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def parse(content: bytes, keep_floats: bool = False, keep_letters: bool = False) -> list[Any]:
    """The documents that are not empty. Raises ValueError."""
    try:
        with contextlib.suppress(ValueError):  # JSON may be indented with tabs, which YAML may not.
            return [as_stored(json.loads(content, object_pairs_hook=_json_object), keep_floats)]
        documents = yaml.load_all(content, _LettersLoader if keep_letters else _Loader)
        return [as_stored(document, keep_floats) for document in documents if document is not None]
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "".join(advice for symptom, advice in _HINTS.items() if symptom in str(error.problem))
        if "\xa0".encode() in content:
            hint = " The file has non-breaking spaces; make them plain ones."
        raise ValueError(f"{where}{error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"is not UTF-8 text: {error.reason} at position {error.position}.") from None
    except RecursionError:
        raise ValueError("is nested too deeply, or holds itself through an alias.") from None


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise yaml.MarkedYAMLError(problem=f"{key!r} is given twice")
    return dict(pairs)


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def as_stored(value: Any, keep_floats: bool = False, budget: Iterator[int] | None = None) -> Any:
    """As JSON, and as Kubernetes gives it back: keys are strings, and 1.0 is 1. Raises ValueError."""
    budget = budget or iter(range(_MAX_NODES))
    if next(budget, None) is None:
        raise ValueError(f"has more than {_MAX_NODES} values once its aliases are expanded.")
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(as_stored(key)) for key in value)
        return {key: as_stored(item, keep_floats, budget) for key, item in zip(keys, value.values(), strict=True)}
    if isinstance(value, list | tuple):
        return [as_stored(item, keep_floats, budget) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return value if keep_floats else whole(value)
    if value is None or isinstance(value, str | int):
        return value
    raise ValueError(f"holds {value!r:.40}, which JSON cannot.")
