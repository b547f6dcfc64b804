"""The part with two objectives: the final loss, and the seconds that a step takes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.search import methods, output, scoring
from benchmarks.search.methods import Entrant
from benchmarks.search.peers import OptunaTwoObjectives
from benchmarks.search.replay import Method, Setting, finished_rows
from benchmarks.search.tables import Table

_OBJECTIVE = {"metric": "loss", "mode": "min", "tradeOffs": [{"metric": "pace", "mode": "min"}]}
_ours = partial(methods.ours, objective=_OBJECTIVE)


def _optuna(key: str, label: str, sampler: str, **settings: int) -> Entrant:
    return Entrant(
        key, label, partial(methods.peer, partial(OptunaTwoObjectives, sampler=sampler, **settings)), "optuna"
    )


ENTRANTS = (
    Entrant("front", "Rungwise, defaults", _ours),
    Entrant("front-asha", "Rungwise, asha", partial(_ours, scheduler={"algorithm": "asha"})),
    _optuna("front-tpe", "Optuna TPE", "TPESampler"),
    _optuna("front-nsga", "Optuna NSGA-II", "NSGAIISampler"),
    # Its default population of 50 is more than the budget can train, which makes it a random search.
    _optuna("front-nsga-8", "NSGA-II, population 8", "NSGAIISampler", population_size=8),
)


def hypervolume(table: Table, rows: Sequence[int]) -> float:
    """The area that these rows beat, up to a regret of 1 and the slowest row. Seconds are on a log scale."""
    assert table.paces is not None
    logs = np.log(table.paces)
    costs, regrets = ((logs - logs.min()) / (np.ptp(logs) or 1))[list(rows)], table.regrets()[list(rows)]
    order = np.argsort(costs)
    return float(np.diff([*costs[order], 1]) @ (1 - np.minimum.accumulate(regrets[order]))) if len(rows) else 0


def share_of_the_front(method: Method, table: Table, setting: Setting) -> float:
    return hypervolume(table, finished_rows(method, table, setting)) / hypervolume(table, range(len(table.losses)))


def compare(pool: Executor, tables: Sequence[Table], setting: Setting, seeds: range, cache: Path) -> str:
    rows = []
    for table in tables:
        runs = [
            pool.map(partial(methods.run, entrant, table, setting, cache, measure=share_of_the_front), seeds)
            for entrant in ENTRANTS
        ]
        rows.append(
            [table.name, *("{:.3f} ± {:.3f}".format(*scoring.mean_and_bar(np.array([*each]))) for each in runs)]
        )
    return output.markdown(["Table", *(entrant.label for entrant in ENTRANTS)], rows)
