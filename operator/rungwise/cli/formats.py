"""Results for other programs: shells, spreadsheets and scripts."""

import codecs
import csv
import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from rungwise.api.base import whole
from rungwise.api.errors import SpecError
from rungwise.api.report import storable
from rungwise.api.spec import TuningSpec
from rungwise.pods.placeholders import as_json, as_options, as_text
from rungwise.sdk import Results
from rungwise.search import Params
from rungwise.views.text import plain

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # noqa: RUF001 (spreadsheets accept the full-width forms too)
_COLOUR_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def arguments(spec: TuningSpec, params: Params, for_hydra: bool, omit_null: bool) -> str:
    """What $(params.*) or $(overrides.*) gave the trial."""
    return " ".join(map(_quoted, as_options(spec, params, for_hydra, spec.arguments.omit_null or omit_null)))


def variables(params: Params) -> list[str]:
    """With a prefix, so that a parameter called `path` or `home` does no harm."""
    values = {"RUNGWISE_PARAMS": as_json(params)}
    for name, value in params.items():
        variable = "PARAM_" + re.sub(r"\W", "_", name).upper()
        if variable in values:
            raise SpecError("spec.parameters", f"two names would both become {variable}. Use -o json.")
        values[variable] = as_text(value)
    return [f"export {variable}={_quoted(value)}" for variable, value in values.items()]


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in word.encode())
    return f"$'{''.join(escaped)}'"  # As bash and zsh spell control characters.


def csv_export(rows: list[dict[str, Any]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerows([map(_cell, row) for row in [*rows[:1], *(row.values() for row in rows)]])
    return buffer.getvalue()


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(value, str):
        return "" if value is None else as_json(value)
    return ("'" if _FORMULA.match(value) and value != "-Infinity" else "") + plain(value)


def json_export(results: Results) -> str:
    curves = ([[whole(step), value] for step, value in trial.status.points()] for trial in results.trials)
    rows = (json.dumps(row | {"curve": curve}) for row, curve in zip(results.rows(), curves, strict=True))
    return "[\n" + ",\n".join(rows) + "\n]\n"


def history_export(results: Results, as_json: bool) -> str:
    rows = [row | {"value": storable(row["value"])} for row in results.history()]
    if as_json:
        return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n"
    return csv_export(rows) or "trial,step,metric,value\r\n"


def log_for_terminal(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Colours and progress bars work; every other control code is spelt out."""
    for chunk in codecs.iterdecode(chunks, "utf-8", errors="replace"):
        yield _COLOUR_OR_CONTROL.sub(lambda found: found[1] or plain(found[0]), chunk).encode()
