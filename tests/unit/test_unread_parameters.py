"""The client's look at a script's source. It may miss an unread parameter, but must never accuse a script falsely."""

import re

import pytest

from rungwise_trial._unread import warning


def check(tmp_path, source, is_main=True):
    file = tmp_path / "train.py"
    file.write_text(source)
    lines = {number for number, line in enumerate(source.split("\n"), 1) if "params(" in line or "ask(" in line}
    return warning(["learning_rate", "model.depth"], {str(file): (is_main, lines)})


@pytest.mark.parametrize(
    "source",
    [
        "p = trial.params()\nfit(p['learning_rate'], p['model']['depth'])",
        "p = trial.params()\nfit(p.get('learning_rate', 1), Model(**p['model']))",
        "fit(trial.params()['learning_rate'])\nm = trial.params()['model']",
        "Model(**trial.params({'lr': 1}))",
        "p = trial.params()\nxgboost.train(p, data)",
        "p = trial.params()\nfor name in NAMES: use(p[name])",
        "p = trial.params()\nconfig.update(p.items())",
        "def get():\n    return trial.params()",
        "def fit(a, b): library(b)\nfit(1, trial.params())",
        "class Settings:\n    p = trial.params()",
        "self.p = trial.params()",
        "p = trial.params()\nq = p\nsave(q)",
        "p = trial.params()\ntemplate.format(**locals())",
        "from rungwise_trial import params as ask\nask()['lr']",
        "trial.params()['lr']\nos.environ['RUNGWISE_PARAMS']",
        "p = trial.params(  not python",
    ],
)
def test_a_script_that_may_read_everything_is_left_alone(tmp_path, source):
    assert check(tmp_path, source) is None


def test_so_is_a_module_whose_global_others_may_import(tmp_path):
    assert check(tmp_path, "p = trial.params()", is_main=False) is None


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("p = trial.params({'lr': 1})\nprint(p, f'{p}')\nfit(p['lr'], p['model'])", "learning_rate, so .* mean lr"),
        (
            "params = params()\nfit(params['learning_rate'], params['model']['dept'])",
            "model.depth, so .* mean model.dept",
        ),
        ("def fit(a, c): use(c['lr'])\ndef main():\n    fit(1, trial.params())", "learning_rate, model.depth, so"),
    ],
)
def test_an_unread_parameter_is_named(tmp_path, source, said):
    assert re.match(f"The script never reads {said}", check(tmp_path, source))
