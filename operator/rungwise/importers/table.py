"""Reads results from a CSV file, with one trial in each row."""

import csv
import re
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from rungwise.api.base import NUMBER_PATTERN, Manifest
from rungwise.api.errors import did_you_mean
from rungwise.api.reasons import TrialPhase
from rungwise.importers.history import MOST_TRIALS, PastSearch, PastTrial, parameter_names
from rungwise.sdk import ManifestError

# As Optuna, Rungwise, MLflow, scikit-learn and Ray Tune mark their parameters.
_PREFIX = re.compile(r"params?[._]|config/")
_STATE_COLUMNS = ("state", "phase", "status")
_PHASES = {
    **dict.fromkeys(
        ("complete", "completed", "finished", "succeeded", "terminated", "done", "ok", ""), TrialPhase.SUCCEEDED
    ),
    **dict.fromkeys(("fail", "failed", "error", "crashed"), TrialPhase.FAILED),
    **dict.fromkeys(
        ("running", "pending", "waiting", "paused", "killed", "aborted", "stopped", "cancelled"), TrialPhase.CANCELLED
    ),
    "pruned": TrialPhase.PRUNED,
}
# As `export` marks them.
_CANNOT_WIN = {"competes": "false", "feasible": "false", "repeatOf": ".+", "baseline": "true"}
_MOST_TITLE_LINES = _MOST_NOTES = 20
_MISSING = ("", "-", "nan", "na", "n/a", "#n/a", "#div/0!", "#value!", "#num!", "#ref!")
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_DECIMAL = re.compile(r"[-+]?\d+([.,])\d+([eE][-+]?\d+)?")
_NUMERIC = re.compile(r"[-+\u2212]?[\d.,]*\d([eE][-+]?\d+)?")
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|min|max|best|std):?")
_Rows = list[tuple[int, list[str]]]
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


def read(file: Path, column: str, metric: str, mode: str, chosen: Sequence[str]) -> PastSearch:
    """`column` has the objective, which is then called `metric`. `chosen` are the columns of the parameters."""
    header, rows, marks = _rows(file, column)
    as_asked = {name.lower(): name for name in (column, *chosen) if name not in header}
    header = [as_asked.get(each.lower(), each) for each in header]
    for name in (column, *chosen):
        if header.count(name) != 1:
            problem = "two columns" if name in header else "no column"
            raise ManifestError(f"{file} has {problem} {name!r}.{did_you_mean(name, set(header) - {name})}")
    state = next((each for each in header if each.lower() in _STATE_COLUMNS and each not in chosen), None)
    others = [each for each in header if each not in ("", column, state)]
    columns = chosen or [each for each in others if _PREFIX.match(each)] or others
    if len(bare := [_PREFIX.sub("", each, 1) if _PREFIX.match(each) else each for each in columns]) > len(set(bare)):
        raise ManifestError(f"{file} has two columns for one parameter. Rename one of them.")
    names = dict(zip(columns, parameter_names(bare).values(), strict=True))
    lines = {line for line, _ in rows}
    rows = _without_notes(rows, header.index(column), [header.index(each) for each in columns])
    skipped = sorted(lines - {line for line, _ in rows})
    _refuse_unclear_thousands(file, header, rows, marks)
    trials = []
    for line, cells in rows:
        row, place = dict(zip(header, cells, strict=False)), f"{file}, line {line}"
        if any(cells[len(header) :]):
            raise ManifestError(f"{place} has more cells than the header. Put quotes around a cell with a separator.")
        if (phase := _PHASES.get(row.get(state, "").lower().removeprefix("trialstate.") if state else "")) is None:
            raise ManifestError(f"{place}: cannot tell whether a trial that is {row[state or '']!r} has finished.")
        if any(re.fullmatch(mark, row.get(key, "").lower()) for key, mark in _CANNOT_WIN.items()):
            phase = TrialPhase.CANCELLED
        given = {
            key: _value(row[key], marks, place)
            for key in (*columns, column)
            if row.get(key, "").lower() not in _MISSING
        }
        if re.fullmatch(r"(?i)[-+]?inf(inity)?", row.get(column, "")):  # It diverged.
            del given[column]
        if type(result := given.pop(column, None)) not in (int, float, type(None)):
            raise ManifestError(f"{place}: {column} is {row[column]!r}, which is no number.")
        results = {} if result is None else {metric: float(result)}
        trials.append(PastTrial({names[key]: value for key, value in given.items()}, phase, results))
    parameters = (
        _parameter(name, [each.params[name] for each in trials if name in each.params]) for name in names.values()
    )
    return PastSearch({"metric": metric, "mode": mode}, list(filter(None, parameters)), trials, skipped)


def _rows(file: Path, column: str) -> tuple[list[str], _Rows, set[str]]:
    """Returns the header, the rows with their lines, and the decimal marks that numbers have."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as lines:
            top = list(islice(lines, _MOST_TITLE_LINES))
            has_column = re.compile(rf'(?i)(^|[,;\t]) *"?{re.escape(column)}"? *([,;\t]|\r?$)').search
            skipped = next((place for place, each in enumerate(top) if has_column(each)), 0)
            first = "".join(top[skipped : skipped + 1])
            separator = max(",;\t", key=re.sub(r'"[^"]*"', "", first).count)
            reader = csv.reader(chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True)
            filled = (
                (skipped + reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()
            )
            rows = list(islice(filled, MOST_TRIALS + _MOST_NOTES))
    except UnicodeDecodeError:
        raise ManifestError(f"{file} is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise ManifestError(f"{file}, line {skipped + reader.line_num}: {error}.") from None
    except OSError as error:
        raise ManifestError(f"{file}: {error.strerror}.") from None
    if len(rows) == MOST_TRIALS + _MOST_NOTES:
        raise ManifestError(f"{file} has more than {MOST_TRIALS:,} trials, which is the limit.")
    if len(rows) < 2:
        raise ManifestError(f"{file} needs a header, and a row for each trial.")
    marks = {found[1] for _, row in rows[1:] for cell in row if (found := _DECIMAL.fullmatch(cell))}
    return rows[0][1], rows[1:], marks - {separator}


def _without_notes(rows: _Rows, objective: int, parameters: list[int]) -> _Rows:
    """Leaves out a row of units at the top, and totals, means or remarks at the end."""

    def numbers(cells: list[str]) -> set[int]:
        return {at for at, cell in enumerate(cells) if _NUMERIC.fullmatch(cell)}

    def texts(cells: list[str]) -> set[int]:
        return {at for at, cell in enumerate(cells) if cell.lower() not in _MISSING} - numbers(cells)

    if len(rows) > 1 and not numbers(top := rows[0][1]):
        is_blank = not texts(top)  # Dashes, where no column has a unit.
        if is_blank or texts(top) & numbers(rows[1][1]) - {objective}:
            rows = rows[1:]
    while len(rows) > 1:
        last = rows[-1][1]
        first = min(texts(last) | numbers(last), default=0)
        # A label comes first in its row. `mean` may be a choice, such as of pooling, but not in a column of numbers.
        word = last[first].lower()
        is_labelled = _SUMMARY.fullmatch(word) and (
            re.search("total|std", word) or first in numbers(rows[0][1]) or (first not in parameters and word != "best")
        )
        is_remark = len(last) == 1 and texts(last) & numbers(rows[0][1])
        if not is_labelled and not is_remark and (texts(last) | numbers(last)) & set(parameters):
            break
        rows = rows[:-1]
    return rows


def _refuse_unclear_thousands(file: Path, header: list[str], rows: _Rows, marks: set[str]) -> None:
    """Read in the wrong way, 1,250 would change places with 980."""
    if not marks or any(_DECIMAL.fullmatch(cell) and not _GROUPED.fullmatch(cell) for _, row in rows for cell in row):
        return
    for name, *cells in zip_longest(header, *(row for _, row in rows), fillvalue=""):
        grouped = next(filter(_GROUPED.fullmatch, cells), None)
        if grouped and any(re.fullmatch(r"[-+]?\d{2,3}", cell) for cell in cells):
            raise ManifestError(f"{file}: {grouped} in {name} is unclear. Save it without thousands separators.")


def _value(cell: str, marks: set[str], place: str) -> Any:
    if len(marks) > 1 and _GROUPED.fullmatch(cell):
        raise ManifestError(f"{place}: {cell} is unclear, since numbers have both . and , in them. Use only one.")
    comma = "." if "," in marks else "" if _GROUPED.fullmatch(cell) else ","
    number = cell.replace("\u2212", "-").replace(",", comma)
    if re.fullmatch(r"[-+]?\d{1,15}", number):
        return int(number)
    is_number = re.fullmatch(NUMBER_PATTERN, number) and abs(float(number)) <= 1e300
    return float(number) if is_number else _WORDS.get(cell.lower(), cell)


def _parameter(name: str, values: list[Any]) -> Manifest | None:
    kinds, distinct = set(map(type, values)), list({repr(each): each for each in values}.values())
    if not values:
        return None
    if not kinds <= {int, float}:
        return {"name": name, "choice": distinct} | ({"type": "mixed"} if float in kinds else {})
    low, high = min(values), max(values)
    is_whole = all(each == int(each) and abs(each) < 2**53 for each in values)  # pandas writes 4.0 beside a gap.
    bounds = {"min": int(low), "max": int(high)} if is_whole else {"min": low, "max": high}
    return {"name": name, "int" if is_whole else "float": bounds | {"log": 0 < 100 * low <= high}}
