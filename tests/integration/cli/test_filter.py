"""The page's filter. The truth is what `constraints` make of the same text."""

import contextlib
from random import Random

import pytest
from playwright.sync_api import expect

from rungwise.search.expressions import parse
from rungwise.search.sandbox import Inactive, Meter, Unevaluable, evaluate
from tests.browser import column, open_page, report_of
from tests.unit.cli.helpers import manifest, save_run

PARAMETERS = [
    {"name": "lr", "float": {"min": 1e-4, "max": 0.3, "log": True}},
    {"name": "num-layers", "int": {"min": 1, "max": 6}},
    {"name": "drop", "float": {"min": 0, "max": 0.5, "step": 0.1}},
    {"name": "optimizer", "choice": ["adam", "adam-w", "sgd"]},
    {"name": "model.bias", "choice": [True, False]},
    {"name": "sizes", "choice": [[8], [8, 16]]},
    {"name": "momentum", "float": {"min": 0, "max": 1}, "when": "optimizer == 'sgd'"},
]
TESTS = [
    *("lr<0.01", "1e-3 <= lr < .1", "num-layers-1 == 2", "num-layers % 2 == 0", "-num-layers ** 2 < -9"),
    *("drop + 0.2 == 0.3", "drop % 0.2 == 0", "drop // 0.1 == 3", "round(num-layers / 2) == 2", "log10(lr) > -2"),
    *("optimizer == 'adam'", '"sgd" != optimizer', "optimizer in ['adam-w', 'sgd']", "num-layers not in (1, 2)"),
    *("'adam' in optimizer", "model.bias", "model.bias == false", "len(sizes) == 2", "sizes[-1] > 8", "sizes == [8]"),
    *("momentum > 0.5", "max(drop, 0.2) * 2 < 0.5", "sum(sizes) == 24", "(lr if model.bias else drop) > 0.05"),
]


@pytest.fixture(scope="module")
def search(browser, tmp_path_factory):
    def metrics(params, step):
        if params["drop"] == 0.5:
            return "Exited with code 1: KeyError: 'a column'"
        return {"loss": params["drop"] + params["lr"] + 1 / step, "lr": params["lr"] * 0.5**step, "loss/train": step}

    objective = {"metric": "loss", "mode": "min", "tradeOffs": [{"metric": "lr", "mode": "min"}]}
    folder = tmp_path_factory.mktemp("filter")
    results = save_run(folder, manifest(parameters=PARAMETERS, objective=objective, maxTrials=40), metrics)
    with open_page(browser, report_of(folder, results) + '#show={"metrics":[]}') as page:
        yield page, results


def kept(page, text):
    page.get_by_label("Filter").fill(text)
    assert page.get_by_role("alert").all_text_contents() == []
    return {int(each) for each in page.locator('td[data-column="trial.trial"]').all_text_contents()}


def test_it_reads_expressions_as_constraints_do(search):
    (page, results), rng = search, Random(0)
    shapes = ("{} and {} or {}", "not {} or {} and {}", "not ({} or {}) and not {}")
    for text in [*TESTS, *(rng.choice(shapes).format(*rng.sample(TESTS, 3)) for _ in range(20))]:
        tree, expected = parse(text, [each["name"] for each in PARAMETERS], "").tree, set()
        for trial in results.trials:
            with contextlib.suppress(Inactive, Unevaluable):
                expected |= {trial.index} if evaluate(tree, trial.spec.params, Meter(1000)) else set()
        assert kept(page, text) == expected, text
        assert text not in TESTS or 0 < len(expected) < 40


def test_it_knows_states_standings_and_both_meanings_of_a_name(search):
    page, results = search
    front = {each.trial for each in results.front}
    for text, holds in {
        "state=failed": lambda row: row["phase"] == "Failed",
        "state in [pruned, 'Failed']": lambda row: row["phase"] != "Succeeded",
        "pruned lr<0.01 optimizer=adam": lambda row: (
            (row["phase"], row["params.optimizer"]) == ("Pruned", "adam") and row["params.lr"] < 0.01
        ),
        "adam-w": lambda row: row["params.optimizer"] == "adam-w",
        "front": lambda row: row["trial"] in front,
        "best": lambda row: row["trial"] == results.best.trial,
        "'a column'": lambda row: row["phase"] == "Failed",
        "failed or pruned lr<0.001": lambda row: (
            row["phase"] == "Failed" or (row["phase"] == "Pruned" and row["params.lr"] < 0.001)
        ),
        "reason == belowcutoff": lambda row: row["reason"] == "BelowCutoff",
        "7 or trial == 9": lambda row: row["index"] in (7, 9),
        "loss/train / 3 == 3": lambda row: row["step"] == 9,
        "metrics.lr < 0.001": lambda row: (row["metrics.lr"] or 1) < 0.001,
        "params.lr < 0.001": lambda row: row["params.lr"] < 0.001,
    }.items():
        assert kept(page, text) == {row["index"] for row in results.rows() if holds(row)} != set(), text
    assert column(page, "lr") != column(page, "metrics.lr")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("optimiser == sgd", "Did you mean optimizer?"),
        ("state=faild", "Did you mean"),
        ("optimizer == 'lion'", "optimizer is never lion"),
        ("optimizer < 3", "cannot be compared"),
        ("lr == adam", "cannot be compared"),
        ("lr <", "missing at the end"),
        ("lr < 0,01", "decimal point"),
        ("(lr < 1", ") is missing"),
        ("lr", "Compare lr"),
        ("pruned && best", "Write `and`"),
        ("why == 'open", "not closed"),
        ("constructor", "Nothing is called"),
    ],
)
def test_what_it_cannot_read_is_an_error_and_hides_nothing(search, text, words):
    search[0].get_by_label("Filter").fill(text)
    expect(search[0].get_by_role("alert")).to_contain_text(words)
    assert len(column(search[0], "Trial")) == 40
