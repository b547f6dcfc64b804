"""Every method in the comparison, and the running of one over many seeds."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import rungwise
from benchmarks.search.ours import Rungwise, tuning_for
from benchmarks.search.peers import OptunaHyperband, RandomSearch, RayAsha, SyneTuneCqr
from benchmarks.search.replay import Method, Setting, replay
from benchmarks.search.tables import Table

_DECIDING_PACKAGES = ("search", "schedulers", "results", "reports", "lifecycle")
Measure = Callable[[Method, Table, Setting], float]


@dataclass(frozen=True)
class Entrant:
    key: str
    label: str
    build: Callable[[Table, Setting, int], Method]
    package: str | None = None
    """A peer's."""

    @property
    def version(self) -> str:
        return version(self.package) if self.package else _own_version()


@cache
def _own_version() -> str:
    sources = (path for name in _DECIDING_PACKAGES for path in Path(rungwise.__file__).parent.glob(f"{name}/**/*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()[:10]


def ours(table: Table, setting: Setting, seed: int, checkpoints: bool = False, **fields: Any) -> Method:
    return Rungwise(tuning_for(table, setting, **fields), seed, checkpoints)


def peer(kind: Callable[[Table, int], Method], table: Table, _: Setting, seed: int) -> Method:
    return kind(table, seed)


OURS = Entrant("rungwise", "Rungwise, defaults", ours)
ASHA = Entrant("asha", "Rungwise, asha", partial(ours, scheduler={"algorithm": "asha"}))
RAY = Entrant("ray", "Ray ASHA", partial(peer, RayAsha), "ray")
OPTUNA = Entrant("optuna", "Optuna TPE + Hyperband", partial(peer, OptunaHyperband), "optuna")
CQR = Entrant("cqr", "Syne Tune ASHACQR", partial(peer, SyneTuneCqr), "syne-tune")
SCORED_PEERS = (RAY, OPTUNA)
VARIANTS = (
    Entrant("gp", "Rungwise, gp", partial(ours, search={"algorithm": "gp"})),
    Entrant("checkpoints", "Rungwise, with checkpoints", partial(ours, checkpoints=True)),
    Entrant("promote", "Rungwise, promote", partial(ours, checkpoints=True, scheduler={"mode": "promote"})),
    Entrant("random", "Random, no stopping", partial(peer, RandomSearch)),
)


def run(entrant: Entrant, table: Table, setting: Setting, folder: Path, seed: int, measure: Measure = replay) -> float:
    """The final regret, or another measure. It is kept in `folder`, for this version of the method."""
    about = f"{setting.workers}x{setting.trainings}+{setting.start_up}{'t' * setting.timed}"
    path = folder / f"{entrant.key}-{entrant.version}-{table.digest}-{about}-{seed}"
    if not (path.exists() and path.stat().st_size):
        path.write_text(repr(measure(entrant.build(table, setting, seed), table, setting)))
    return float(path.read_text())
