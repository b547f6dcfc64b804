"""The code blocks of the manual's pages, so that tests can run what the pages show."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = ("getting-started", "command-line", "python", "moving-in")


def blocks(page, *languages, docs=DOCS):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (docs / f"{page}.md").read_text(), re.DOTALL | re.MULTILINE)
    return [block for language, block in found if language in languages]


def write_files(folder, chosen=PAGES, docs=DOCS):
    """Each Python or YAML block is a file, named in its first line."""
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data/target.txt").write_text("3")
    for page in chosen:
        for block in blocks(page, "python", "yaml", docs=docs):
            (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)


def check_recipes(store, said):
    """`said`: what each shell block of docs/recipes.md printed."""
    first, wider, confirmed, rerun, limited, _ = said
    assert "crowd the upper edge of lr" in first and "add 0.1," in first and "edge of lr" not in wider
    assert "is better than the baseline" in confirmed and "at step 100" in rerun and "The front" in limited
    search, again, limits, folds = map(store.results, ("search", "search-rerun", "limits", "folds"))
    assert (len(search.trials), [each.runs for each in search.confirmation]) == (10 + 9, [3, 3, 3])
    assert again.best.params == search.best.params
    assert limits.trials[2].status.reason == "Infeasible" or limits.trials[2].status.final
    assert limits.best.metrics["latency_ms"] < 5 and limits.front[-1].metrics["size_mb"] == 2
    assert folds.trial("best").status.closing.step == 5
    assert [each.warnings for each in (search, again, limits, folds)] == [[]] * 4
