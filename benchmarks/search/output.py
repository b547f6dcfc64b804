"""The benchmark's tables, in Markdown, and its plot."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.search.methods import OURS
from benchmarks.search.scoring import Contest, error_bars, geometric_mean, overall_ratio

_COLOURS = {"rungwise": "#0072b2", "ray": "#d55e00", "optuna": "#009e73", "random": "#555555"}
_DASHES = {"": "-", "promote": "--", "early": ":", "rung": "--"}


def regret_table(contests: Sequence[Contest]) -> str:
    rows = [
        [entrant.label, *("{:.3f} ± {:.3f}".format(*contest.final(entrant)) for contest in contests)]
        for entrant in contests[0].curves
    ]
    return _markdown(["Method", *(contest.table.name for contest in contests)], rows)


def ratio_table(contests: Sequence[Contest]) -> str:
    rows = []
    for contest in contests:
        singles = contest.single_ratios()
        rows.append(
            [
                contest.table.name,
                str(contest.setting.workers),
                f"{contest.better_peer.key} ({contest.goal:.3f})",
                _ratio(contest.ratio()),
                _ratio(median(singles)),
                f"{sum(map(math.isinf, singles))} of {len(singles)}",
            ]
        )
    return _markdown(["Table", "Workers", "Better peer (regret)", "Ratio", "Median run", "Runs that miss"], rows)


def summary_table(contests: Sequence[Contest]) -> str:
    rows = []
    for entrant in contests[0].curves:
        misses = sum(math.isinf(contest.ratio(entrant)) for contest in contests)
        regret = geometric_mean([max(contest.final(entrant)[0], 1e-3) for contest in contests])
        ratio = overall_ratio(contests, entrant)
        rows.append([entrant.label, f"{ratio:.2f}", f"{misses} of {len(contests)}", f"{regret:.3f}"])
    return _markdown(["Method", "Ratio", "Misses", "Final regret"], rows)


def plot(contests: Sequence[Contest], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = len({contest.setting for contest in contests})
    columns = len(contests) // rows
    figure = Figure(figsize=(max(3.6 * columns, 11), 3.3 * rows + 0.8), layout="constrained")
    for axes, contest in zip(figure.subplots(rows, columns, squeeze=False).flat, contests, strict=True):
        for entrant, curves in contest.curves.items():
            family, _, variant = entrant.key.partition("-")
            if variant not in _DASHES:
                continue
            spent = np.arange(1, curves.shape[1] + 1) / contest.table.steps
            mean, bars, colour = curves.mean(axis=0), error_bars(curves), _COLOURS[family]
            width = 2.2 if entrant is OURS else 1.1
            axes.plot(spent, mean, _DASHES[variant], color=colour, linewidth=width, label=entrant.label)
            if not variant:
                axes.fill_between(spent, mean - bars, mean + bars, color=colour, alpha=0.13, linewidth=0)
        axes.axhline(contest.goal, color="black", linestyle=":", linewidth=1, label="Better peer's final regret")
        floor = max(min(contest.final(entrant)[0] for entrant in contest.curves) / 1.5, 1e-3)
        axes.set(yscale="log", ylim=(floor, 1.1), xlim=(0, contest.setting.trainings))
        axes.set_title(f"{contest.table.name}, {contest.setting.workers} workers", fontsize=11)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
    figure.supylabel("Regret of the best finished trial (mean, 95% band)", fontsize=11)
    for axes in figure.axes[-columns:]:
        axes.set_xlabel("Training spent, in full trainings")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def _ratio(ratio: float) -> str:
    return "miss" if math.isinf(ratio) else f"{ratio:.2f}"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
