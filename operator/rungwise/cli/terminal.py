"""Writes to the terminal."""

import json
import sys
from collections.abc import Iterable

from rungwise.sdk import kubeyaml
from rungwise.views.text import plain


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)


def note(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(f"Error: {' '.join(message.splitlines())}")


def emit(document: object, output: str) -> None:
    text = json.dumps(document, indent=2) + "\n" if output == "json" else kubeyaml.dump(document)
    print(text, end="", flush=True)


def as_list(items: Iterable[object]) -> dict[str, object]:
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}
