"""Every method in the comparison, and the running of one over many seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.search.ours import OptunaByRung, Rungwise, own_search, tuning_for
from benchmarks.search.peers import OptunaHyperband, RandomSearch, RayAsha
from benchmarks.search.replay import Method, Setting, replay
from benchmarks.search.tables import Table

Factory = Callable[[Table, Setting, int], Method]


@dataclass(frozen=True)
class Entrant:
    key: str
    label: str
    build: Factory


def _rungwise(make_search: Any = own_search, **fields: Any) -> Factory:
    return lambda table, setting, seed: Rungwise(tuning_for(table, setting, **fields), seed, make_search)


def _with_our_first_rung(peer: Callable[[Table, int, int], Method]) -> Factory:
    return lambda table, setting, seed: peer(table, seed, int(tuning_for(table, setting).spec.min_steps))


OURS = Entrant("rungwise", "Rungwise, defaults", _rungwise())
RAY = Entrant("ray", "Ray ASHA, defaults", lambda table, _, seed: RayAsha(table, seed))
OPTUNA = Entrant("optuna", "Optuna TPE + Hyperband, defaults", lambda table, _, seed: OptunaHyperband(table, seed))
RANDOM = Entrant("random", "Random, no stopping", lambda table, _, seed: RandomSearch(table, seed))
PEERS_AT_DEFAULTS = (RAY, OPTUNA)
ENTRANTS = (
    OURS,
    Entrant("rungwise-promote", "Rungwise, mode: promote", _rungwise(scheduler={"mode": "promote"})),
    Entrant("rungwise-early", "Rungwise, minSteps: 1", _rungwise(scheduler={"minSteps": 1})),
    RAY,
    Entrant("ray-rung", "Ray ASHA, our first rung", _with_our_first_rung(RayAsha)),
    OPTUNA,
    Entrant("optuna-rung", "Optuna TPE + Hyperband, our first rung", _with_our_first_rung(OptunaHyperband)),
    RANDOM,
)
OTHER_SAMPLERS = (
    Entrant("rungwise-random", "Rungwise, algorithm: random", _rungwise(search={"algorithm": "random"})),
    Entrant("rungwise-optuna", "Rungwise with Optuna's TPE by rung", _rungwise(OptunaByRung)),
)


def run(entrant: Entrant, table: Table, setting: Setting, seeds: range, cache: Path | None) -> NDArray[np.float64]:
    """Regret by seed and by steps spent."""
    curves = []
    for seed in seeds:
        path = cache and cache / f"{entrant.key}-{table.digest}-{setting.workers}x{setting.trainings}-{seed}.npy"
        if path and path.exists():
            curves.append(np.load(path))
            continue
        curves.append(replay(entrant.build(table, setting, seed), table, setting))
        if path:
            np.save(path, curves[-1])
    return np.array(curves)
