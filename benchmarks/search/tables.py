"""Tables of learning curves, and the one way in which every method's suggestions become rows."""

import csv
import gzip
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

FIXED_COLUMNS = ("config_id", "epoch", "metric")
SECONDS = "seconds"


class TableError(ValueError):
    """A folder or file that is not in the expected format."""


@dataclass(frozen=True)
class Column:
    """A hyperparameter. Methods search over the positions 0 to count - 1 of its sorted distinct values."""

    name: str
    count: int
    ordered: bool


@dataclass(frozen=True)
class Table:
    name: str
    digest: str
    columns: tuple[Column, ...]
    positions: NDArray[np.int64]
    """Row by column."""
    losses: NDArray[np.float64]
    """Row by step. Lower is better."""
    paces: NDArray[np.float64] | None = None
    """What a step of each row takes, as a multiple of the mean. None if that was not recorded."""

    @property
    def steps(self) -> int:
        return int(self.losses.shape[1])

    def nearest_row(self, point: Mapping[str, int], used: NDArray[np.bool_]) -> int:
        """A used row would give the very same curve again, which no real training does."""
        distance = np.where(used, np.inf, 0)
        for column, positions in zip(self.columns, self.positions.T, strict=True):
            offset = positions - point[column.name]
            distance += (offset / column.count) ** 2 if column.ordered else offset != 0
        return int(distance.argmin())

    def regrets(self) -> NDArray[np.float64]:
        """Of each row's final loss: 0 for the best row, and 1 for the median row, a worse one or one that diverged."""
        finals = np.where(np.isfinite(self.losses).all(axis=1), self.losses[:, -1], np.inf)
        finite = finals[np.isfinite(finals)]
        scale = (np.median(finite) - finite.min()) or (finite.max() - finite.min()) or 1
        regrets: NDArray[np.float64] = np.minimum((finals - finite.min()) / scale, 1)
        return regrets


def read_tables(folder: Path) -> list[Table]:
    paths = sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])
    if not paths:
        raise TableError(f"{folder} holds no .csv or .csv.gz file.")
    try:
        modes = json.loads((folder / "modes.json").read_text())
    except (OSError, ValueError) as error:
        raise TableError(f"Cannot read {folder / 'modes.json'}: {error}") from None
    tables = []
    for path in paths:
        name = path.name.removesuffix(".gz").removesuffix(".csv")
        if not isinstance(modes, dict) or modes.get(name) not in ("min", "max"):
            raise TableError(f'modes.json must give "min" or "max" for "{name}".')
        try:
            tables.append(_read_table(path, name, sign=1 if modes[name] == "min" else -1))
        except (OSError, EOFError, ValueError, csv.Error) as error:
            raise TableError(f"{path}: {error}") from None
    return tables


def _read_table(path: Path, name: str, sign: int) -> Table:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    reader = csv.DictReader(content.decode().splitlines(), restval="")
    header = reader.fieldnames or []
    if missing := [column for column in FIXED_COLUMNS if column not in header]:
        raise ValueError(f"no column named {missing[0]}.")
    configs: dict[str, dict[str, str]] = {}
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    seconds: dict[str, list[float]] = defaultdict(list)
    for line in reader:
        if (taken := float(line.get(SECONDS) or "nan")) > 0:
            seconds[line["config_id"]].append(taken)
        configs.setdefault(line["config_id"], line)
        curves[line["config_id"]].append((float(line["epoch"]), sign * float(line["metric"] or "nan")))
    # A curve that ends early has diverged.
    losses = np.full((len(curves), max(map(len, curves.values()), default=0)), math.nan)
    for row, curve in zip(losses, curves.values(), strict=True):
        row[: len(curve)] = [loss for _, loss in sorted(curve)]
    if not np.isfinite(losses).all(axis=1).any():
        raise ValueError("no curve runs to the end.")
    columns: list[Column] = []
    positions = []
    for heading in header:
        values, ordered = _parse([config[heading] for config in configs.values()])
        distinct, places = np.unique(values, return_inverse=True)
        if heading not in (*FIXED_COLUMNS, SECONDS) and len(distinct) > 1:
            columns.append(Column(f"x{len(columns)}", len(distinct), ordered))
            positions.append(places)
    if not columns:
        raise ValueError("no hyperparameter varies.")
    digest = hashlib.sha256(content + str(sign).encode()).hexdigest()[:16]
    paces = np.array([fmean(seconds[config]) for config in curves]) if len(seconds) == len(curves) else None
    return Table(
        name, digest, tuple(columns), np.array(positions).T, losses, None if paces is None else paces / paces.mean()
    )


def _parse(cells: list[str]) -> tuple[list[float] | list[str], bool]:
    try:
        return [float(cell) for cell in cells], True
    except ValueError:
        return cells, False
