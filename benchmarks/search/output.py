"""The benchmark's tables, in Markdown."""

from collections.abc import Sequence

from benchmarks.search.scoring import Contest, interval, overall


def regret_table(contests: Sequence[Contest]) -> str:
    entrants = list(contests[0].regrets)
    rows = [
        [contest.table, *("{:.3f} ± {:.3f}".format(*contest.final(entrant)) for entrant in entrants)]
        for contest in contests
    ]
    scores = [
        "{:.2f} ({:.2f} to {:.2f})".format(overall(contests, each), *interval(contests, each)) for each in entrants
    ]
    seeds = [str(len(contests[0].regrets[entrant])) for entrant in entrants]
    return markdown(["Table", *(entrant.label for entrant in entrants)], [*rows, ["Score", *scores], ["Seeds", *seeds]])


def markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
