"""Rewords the messages about a Tuning for someone who has called `tune`, and written no manifest and no flag."""

import re
from collections.abc import Sequence

from pydantic.alias_generators import to_snake

_PHRASES = {
    r"Undo that, or answer with `rungwise.*": (
        'Undo that, or pass on_change="restart" (search again, and learn from them) or "keep" (let them compete).'
    ),
    r"discard them with --replace": "discard them with replace=True",
    r"add (\w+) to spec\.acceptWarnings": r'pass accept_warnings=["\1"]',
    r"Set (?:spec\.)?objective\.(mode|metric) to (\w+)": r'Pass \1="\2"',
    r"(?:spec\.)?objective\.(mode|metric)\b": r"\1",
    r"Add `checkpoints: \{\}` to the spec of a new Tuning.*": "For a volume, pass checkpoints={} in a new search.",
    r"For CPU training set spec\.gpus\.count to 0": "For CPU training pass gpus=0",
    r"(?:spec\.)?gpus\.count": "gpus",
    r"\b(?:spec\.)?maxTrials\b": "trials",
    r"\b(?:spec\.)?maxSteps\b": "max_steps",
    r"warmStart: \{tunings: (\[.*?\])\}": r"warm_start=\1",
    r"\bwarmStart\b": "warm_start",
    r"with --claim\b": "with claim=",
    r"\b([Tt])he script\b": r"\1he function",
}


def of_the_call(message: str, parameters: Sequence[str] = ()) -> str:
    for pattern, replacement in _PHRASES.items():
        message = re.sub(pattern, replacement, message)
    for place, name in enumerate(parameters):
        message = re.sub(rf"spec\.parameters\[{place}\](\.\w+)*", lambda _, name=name: f"space[{name!r}]", message)  # type: ignore[misc]
    return re.sub(r"\bspec\.(\w+)", lambda found: to_snake(found[1]), message.replace("spec.parameters", "space"))
