"""Values as text. Whatever comes from a manifest or a trial passes through `plain` before it reaches a terminal."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pydantic import JsonValue
from rich.cells import cell_len

from rungwise.api.base import format_duration, show
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial
from rungwise.pods.placeholders import as_text
from rungwise.sdk import Results

_CONTROL = re.compile(r"([\n\r]|\x08+|\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?)")


def plain(text: str) -> str:
    """With control characters spelt out, so that none can move the cursor, retitle the window or reverse a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def as_on_a_terminal(log: str) -> str:
    """Returns the log without escape codes, and with the last state of each redrawn line, such as a progress bar."""
    lines, row, starts_over = [""], 0, False
    for piece in _CONTROL.split(log):
        move = re.fullmatch(r"\x1b\[(\d{0,4})([ABEF])", piece)
        if piece == "\n" or move:
            row = max(0, row + (int(move[1] or 1) * (1 if move[2] in "BE" else -1) if move else 1))
            row = min(row, len(lines) - bool(move))
            lines += [""] * (row == len(lines))
            starts_over = True
        elif piece in ("\r", "\x1b[G", "\x1b[1G", "\x1b[2K") or piece.startswith("\b"):
            starts_over = True
        elif piece and not piece.startswith("\x1b"):
            lines[row], starts_over = piece if starts_over else lines[row] + piece, False
    return "\n".join(lines)


def number(value: float | None) -> str:
    return "" if value is None else show(value)


def metric(value: float | str | None) -> str:
    return value if isinstance(value, str) else number(value)


def cells(params: Mapping[str, JsonValue], names: Iterable[str]) -> list[str]:
    return [brief(params[name]) if name in params else "" for name in names]


def brief(value: JsonValue, longest: int = 40) -> str:
    """Returns a value for a table. A long one loses its middle, since such names tend to differ at the end."""
    text = f"{value:.9g}" if isinstance(value, float) and abs(value) < 1000 else as_text(value)  # 0.9999 is not 1.
    return text if len(text) <= longest else f"{text[: longest // 3]}...{text[longest // 3 + 3 - longest :]}"


def searched(spec: TuningSpec) -> list[str]:
    return [parameter.name for parameter in spec.parameters if parameter.kind in ("float", "int", "choice")]


def settings(params: Mapping[str, JsonValue], names: Iterable[str]) -> str:
    return " ".join(f"{name}={brief(params[name])}" for name in names if name in params)


def exact_settings(params: Mapping[str, JsonValue]) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in params.items())


def duration(seconds: float) -> str:
    seconds = max(0, seconds)
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:.0f}d"
    return format_duration(round(seconds / 60) * 60 if seconds >= 3600 else round(seconds))


def count(amount: float, noun: str) -> str:
    return f"{show(amount)} {noun}{'' if amount == 1 else 's'}"


def state(results: Results, trial: Trial) -> str:
    """The phase, with the reason where that adds something."""
    status = trial.status
    obvious = status.reason in (None, "Completed", "BelowCutoff")
    return results.phase_of(trial) + ("" if obvious else f": {status.reason}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Aligned columns that are never cut or wrapped, so that grep and awk can read them."""
    cells = [[plain(cell) or "-" for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = ((cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)) for row in cells)
    return ["  ".join(row).rstrip() for row in padded]
