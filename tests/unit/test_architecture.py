"""The rules of docs/architecture.md that import-linter cannot check."""

import re

import pytest

from tests.interface import ROOT

PACKAGE = ROOT / "operator/rungwise"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize(
    ("question", "may_ask"),
    [
        (
            r"scheduler_name|scheduler\.(algorithm|mode)(?! to)|scheduler\.name [!=]=",
            ("schedulers/", "api/", "migrations.py"),
        ),
        (r"pod_reuse|\"podReuse\"", ("runtimes/pool", "api/", "tuner/manifest.py", "migrations.py")),
        (r"objective\.select", ("results/record.py", "api/")),
    ],
)
def test_each_question_is_asked_in_one_place(question, may_ask):
    askers = [name for name, source in SOURCES.items() if re.search(question, source)]
    assert askers
    assert [name for name in askers if not name.startswith(may_ask)] == []


def test_the_module_map_names_every_module_of_the_middle_layers_and_no_other():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+\.py)`", page))
    middle = ("results/", "lifecycle/", "pods/", "runtimes/", "validation/", "controller/")
    assert named - SOURCES.keys() == set()
    assert {name for name in SOURCES if name.startswith(middle) and "__init__" not in name} - named == set()
