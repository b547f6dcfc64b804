"""Units of time and size behind printed numbers. Values in different units are never compared as they stand."""

import json
import re
from collections import Counter

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec

_SPELLINGS = {
    1e-9: "ns nanosecond nanoseconds",
    1e-6: "us \u00b5s \u03bcs usec microsecond microseconds",
    1e-3: "ms msec msecs millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "min mins minute minutes",
    3600: "h hr hrs hour hours",
}
_TIMES = {unit: factor for factor, units in _SPELLINGS.items() for unit in units.split()}
_SIZES = {"B": 1.0, "bytes": 1.0, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_SIZES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_COUNTS = {"K": 1e3, "k": 1e3, "M": 1e6, "G": 1e9}
_FACTORS = _TIMES | _SIZES | _COUNTS
# In `loss: 0.3 min: 0.1`, min is the next name.
UNIT = re.compile(rf" ?({'|'.join(sorted(_FACTORS, key=len, reverse=True))})(?![\w/]| ?[=:]| [-+.]?\d)")


def check_units(spec: TuningSpec) -> None:
    for name, unit in spec.metrics.units.items():
        if unit not in _FACTORS:
            raise SpecError(f"spec.metrics.units.{name}", f"must be one of {', '.join(_FACTORS)}.")


def convert(value: float, unit: str, wanted: str) -> float:
    return float(f"{value * _FACTORS[unit] / _FACTORS[wanted]:.15g}")


class UnitsSeen:
    """Counts the units in the logs of all trials, since each may print its metric only once."""

    def __init__(self, spec: TuningSpec) -> None:
        self._seen = Counter[tuple[str, str]]()
        self._prints = spec.metrics.source == "stdout"

    def add(self, log_context: str | None, sign: int) -> None:
        if self._prints and log_context and '"units"' in log_context:
            for name, unit in json.loads(log_context).get("units") or ():
                self._seen[name, unit] += sign

    def mixed(self) -> str | None:
        first: dict[str, str] = {}
        for name, unit in sorted(+self._seen):
            if _FACTORS[other := first.setdefault(name, unit)] != _FACTORS[unit]:
                choices = " or ".join(json.dumps({name: each}) for each in (other, unit))
                return f"{name} is printed in {other} and in {unit}. Set metrics.units to {choices} to convert it."
        return None
