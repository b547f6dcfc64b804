"""Runs the benchmarks on the development cluster, prints a table and writes it as JSON."""

import argparse
import functools
import json
import os
import platform
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.speed import (
    files,
    finished,
    function,
    handover,
    neighbours,
    page,
    reports,
    scale,
    search_cv,
    search_time,
)
from benchmarks.speed.rows import Row
from tests.e2e.chaos import Chaos
from tests.e2e.harness import ROOT, STATE, Cluster, Namespace, run


@functools.cache
def ray_figures() -> dict[str, float]:
    with tempfile.NamedTemporaryFile() as output:
        run(sys.executable, "-m", "benchmarks.speed.ray_peer", output.name, cwd=ROOT)
        figures: dict[str, float] = json.load(output)
    return figures


def chaos(ns: Namespace) -> Iterator[Row]:
    faults = Chaos(ns, seed=7, trials=200, operator_kills=20, api_restarts=3, pod_deletions=30).run()
    print(*faults, sep="\n", file=sys.stderr)
    yield Row("Chaos, 200 trials: findings of the audit", len(faults), "", at_most=0)


def main() -> None:
    parts: dict[str, Callable[[Namespace], Iterator[Row]]] = {
        "prunes": lambda ns: handover.measure_prunes(ns, ray_figures()),
        "ends": lambda ns: handover.measure_ends(ns, ray_figures()),
        "search": search_time.measure,
        "reports": lambda ns: reports.measure(ns, ray_figures()),
        "function": lambda _: function.measure(),
        "sklearn": lambda _: search_cv.measure(),
        "files": files.measure,
        "page": lambda _: chain(page.measure(options.trials // 10), page.measure(options.trials)),
        "chaos": chaos,
        "tunings": scale.measure_many_tunings,
        "trials": lambda ns: scale.measure_many_trials(ns, options.trials),
        "neighbours": neighbours.measure,
        "finished": lambda ns: finished.measure(ns, options.finished),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--trials", type=int, default=10_000, help="of the large Tuning")
    parser.add_argument("--finished", type=int, default=100_000, help="how many finished Trials to store")
    parser.add_argument("--output", type=Path, default=ROOT / "build/bench/speed.json")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the simulated node is removed then too.
    cluster, rows, broken = Cluster(STATE / "kubeconfig"), [], []
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in options.parts or parts:
        print(f"==> {name}", file=sys.stderr)
        ns = Namespace(cluster)
        try:
            for row in parts[name](ns):
                print(" | ".join(row.cells()), file=sys.stderr)
                rows.append(row)
                results = [asdict(each) | {"met": each.met} for each in rows]
                machine = {"cores": os.cpu_count(), "platform": platform.platform()}
                options.output.write_text(json.dumps({"machine": machine, "rows": results}, indent=1))
        except Exception:  # A whole run takes over an hour, so the other parts go on.
            traceback.print_exc()
            broken.append(name)
        finally:
            ns.remove(wait_for_pods=True)

    table = Table("What", "Rungwise", "Against", "Ratio", "Target", "")
    for row in rows:
        table.add_row(*row.cells())
    Console(width=None if sys.stdout.isatty() else 160).print(table)
    print(f"Written to {options.output}")
    if broken:
        sys.exit(f"These parts did not finish: {', '.join(broken)}")


if __name__ == "__main__":
    main()
