"""The rules of ARCHITECTURE.md that import-linter cannot check."""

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


def test_a_tuning_state_is_changed_only_through_its_methods():
    assignment = re.compile(r"\bstate\.[\w.]+(, [\w.]+)* [-+|]?= ")
    assert [name for name, source in SOURCES.items() if assignment.search(source)] == []


def test_the_map_names_every_package_and_the_page_no_module_that_is_gone():
    page = (ROOT / "ARCHITECTURE.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*?) \|", page.partition("## The map")[2].partition("\n## ")[0])
    packages = {re.split(r"[/.]", name)[0] for name in SOURCES} - {"__init__"}
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == packages
    assert set(re.findall(r"`([\w/]+\.py)`", page)) - SOURCES.keys() == set()
