"""Reads NAME=VALUE as a user types it."""

import json
import re
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from rungwise.api.errors import SpecError
from rungwise.api.spec import Parameter
from rungwise.search import Params

_PYTHON_SPELLINGS = {"True": "true", "False": "false", "None": "null"}


def read_settings(words: Iterable[str], parameters: Sequence[Parameter]) -> Params:
    by_name, settings = {parameter.name: parameter for parameter in parameters}, Params()
    for word in words:
        name, equals, text = word.partition("=")
        if not (name and equals):
            raise SpecError("NAME=VALUE", f"write it like lr=0.01; got {word!r:.60}.")
        if name in settings:
            raise SpecError(name, "is given twice.")
        known = by_name.get(name)
        # A shell has taken the quotes off "1", so a text that the parameter lists stays text.
        settings[name] = text if known and text in (known.choice or [known.value]) else _value(text)
    return settings


def _value(text: str) -> JsonValue:
    """JSON, a number such as .01, or else the text itself."""
    try:
        value: JsonValue = json.loads(_PYTHON_SPELLINGS.get(text, text))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return float(text) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)([eE][-+]?\d\d?)?", text) else text
    return value
