"""The manual's fragments, links and lists stay true. Pages that can be run whole are run in tests/integration/cli."""

import re

import pytest
import yaml

from rungwise.api.reasons import Reason
from rungwise.validation.checks import check_spec
from rungwise.validation.stored import read_tuning
from tests import pages
from tests.unit.lifecycle.rig import manifest

ALL_PAGES = [pages.DOCS.parent / "README.md", *sorted(pages.DOCS.glob("*.md"))]
FOR_DEVELOPERS = [*sorted(pages.DOCS.parent.glob("[AC]*.md")), *sorted(pages.DOCS.parent.glob("benchmarks/*/*.md"))]
FRAGMENTS = [
    block
    for page in (
        "../README",
        "schedulers",
        "search-spaces",
        "writing-a-trial",
        "printed-metrics",
        "confirming",
        "objectives",
        "keeping-results",
    )
    for block in pages.blocks(page, "yaml")
]


@pytest.mark.parametrize("fragment", FRAGMENTS, ids=range(len(FRAGMENTS)))
def test_a_spec_fragment_is_valid(fragment):
    fields = yaml.safe_load(fragment)
    template = {"spec": {"containers": [{"name": "main", "image": "train", "command": ["python", "train.py"]}]}}
    tuning, problem = read_tuning(manifest(**{"maxSteps": 27, "template": template} | fields.get("spec", fields)))
    assert problem is None
    check_spec(tuning.spec)


@pytest.mark.parametrize("page", ALL_PAGES + FOR_DEVELOPERS, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in ALL_PAGES[1:] if f"docs/{page.name}" not in ALL_PAGES[0].read_text()] == []


def test_every_reason_is_explained():
    text = (pages.DOCS / "failures.md").read_text()
    assert [reason.value for reason in Reason if f"`{reason}`" not in text] == []
