"""The leaderboard that `run` and `watch` draw on a terminal."""

from collections.abc import Sequence
from itertools import islice

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rungwise.api.reasons import TrialPhase
from rungwise.api.trial import Trial
from rungwise.sdk import Results
from rungwise.views import standings, summary, text

_COLOURS = {
    TrialPhase.PENDING: "yellow",
    TrialPhase.RUNNING: "cyan",
    TrialPhase.PAUSED: "magenta",
    TrialPhase.SUCCEEDED: "green",
    TrialPhase.PRUNED: "bright_black",
    TrialPhase.FAILED: "red",
    TrialPhase.CANCELLED: "bright_black",
}
_BLOCKS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 14
_MOST_ROWS = 20
_MOST_RUNGS = 4


def render(results: Results, now: float, width: int, height: int, ascii_only: bool = False) -> RenderableType:
    spec, status = results.tuning.spec, results.tuning.status
    aim = f"{'minimise' if spec.objective.mode == 'min' else 'maximise'} {spec.objective.metric}"
    title = Text.assemble(
        (results.tuning.name, "bold"), f"  {results.phase}  ", (text.plain(f"{aim}, {summary.counts(results)}"), "dim")
    )
    title.no_wrap, title.overflow = True, "ellipsis"
    footer = [_line(f"Rung at {line}", "dim") for line in _busiest_rungs(results)]
    footer += [_line(f"Warning: {warning}", "yellow") for warning in status.warnings[:2]]
    footer += [Text(text.plain(line), "yellow") for line in summary.not_kept(results)]
    if blocker := summary.blocker(results, now):
        footer.append(Text(text.plain(blocker), "bold red"))
    room = height - 7 - sum(1 if line.no_wrap else 1 + line.cell_len // width for line in footer)
    board = _leaderboard(results, max(1, min(room, _MOST_ROWS)), width, ascii_only)
    return Group(title, _progress(results, now, width), "", board, "", *footer)


def _line(content: str, style: str = "") -> Text:
    return Text(text.plain(content), style, no_wrap=True, overflow="ellipsis")


def _busiest_rungs(results: Results) -> list[str]:
    lines = summary.rungs(results)
    return lines if len(lines) <= _MOST_RUNGS else summary.rungs(results, only_reached=True)[-_MOST_RUNGS:]


def _progress(results: Results, now: float, width: int) -> Table:
    done, total = summary.progress(results)
    words = f"{done}{f'/{total}' if total else ''} trials  {text.duration(summary.elapsed(results, now))}"
    if used := summary.budget_use(results, now):
        words += f", {used}"
    if (left := summary.time_left(results, now)) is not None:
        words += f", about {text.duration(left)} left"
    row = Table.grid(padding=(0, 2))
    share, bar_width = summary.share_done(results, now), max(10, min(40, width - (75 if used else 45)))
    row.add_row(ProgressBar(None if share is None else 1, share or 0, bar_width, complete_style="cyan"), _line(words))
    return row


def _leaderboard(results: Results, rows: int, width: int, ascii_only: bool) -> Table:
    """The leaders, and always the trials that are under way."""
    spec, ranked = results.tuning.spec, results.ranked()
    active = list(islice((trial.index for trial in ranked if trial.index in results.state.slots.active), rows * 2 // 3))
    wanted = set(islice(dict.fromkeys([*active, *(trial.index for trial in ranked)]), rows))
    shown = [trial for trial in ranked if trial.index in wanted]
    of_steps = f"/{text.number(spec.max_steps)}" if spec.max_steps else ""
    columns = {
        "trial": [str(trial.index) for trial in shown],
        "state": [text.state(results, trial) for trial in shown],
        text.brief(spec.objective.metric, 20) + " ": [text.number(trial.status.value) for trial in shown],
        "step": [text.number(trial.status.step or 0) + of_steps for trial in shown],
    }
    if not ascii_only:
        columns["curve"] = _curves(shown, spec.max_steps)
    if results.state.scheduler.makes_clones:
        columns["clone of"] = [_parent(trial) for trial in shown]
    listed = list(columns.items())
    if any(notes := [standings.note(results, trial) for trial in shown]):
        listed.append(("note", notes))
    secondary = [standings.secondary_cells(results, trial) for trial in shown]
    listed += [(name, [row[place] for row in secondary]) for place, name in enumerate(spec.objective.secondary)]
    for name in text.searched(spec):
        values = (trial.spec.params for trial in shown)
        listed.append((name, [text.brief(params[name], 16) if name in params else "" for params in values]))

    table = Table(box=None, pad_edge=False, header_style="bold")
    cells, used = [], 0
    for place, (header, column) in enumerate(listed):
        texts = [_line(cell) for cell in (header.strip(), *column)]
        used += max(each.cell_len for each in texts) + 2
        if used - 2 > width and place >= 4:
            break
        table.add_column(texts[0], justify="left" if place in (1, 4) else "right", no_wrap=True)
        cells.append(texts[1:])
    for trial, row in zip(shown, zip(*cells, strict=True), strict=True):
        for cell in row[1], *(() if ascii_only else row[4:5]):
            cell.stylize(_COLOURS[trial.status.phase])
        table.add_row(*row, style="bold" if trial is ranked[0] and trial.status.value is not None else None)
    return table


def _parent(trial: Trial) -> str:
    parent = trial.spec.parent
    return f"{parent.trial.rpartition('-')[2]} at {text.number(parent.step)}" if parent else ""


def _curves(trials: Sequence[Trial], max_steps: float | None) -> list[str]:
    """On one scale that leaves out the extremes, and along one axis of steps, so that a pruned curve is short."""
    curves = [trial.status.points() for trial in trials]
    values = sorted(value for curve in curves for _, value in curve)
    if not values:
        return [""] * len(curves)
    low, high = values[len(values) // 20], values[-1 - len(values) // 20]
    last_step = max_steps or max(curve[-1][0] for curve in curves if curve) or 1
    drawn = []
    for curve in curves:
        cells: dict[int, str] = {}
        for step, value in curve:
            height = (value / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.5
            block = _BLOCKS[round(min(1, max(0, height)) * (len(_BLOCKS) - 1))]
            cells[int(min(1, step / last_step) * (_CURVE_WIDTH - 1))] = block
        line = ""
        for place in range(max(cells, default=-1) + 1):
            line += cells.get(place, line[-1:] or " ")
        drawn.append(line)
    return drawn
