"""trial.shared, as the trials of one reused pod call it in turn."""

import sys

import pytest

from rungwise_trial import shared

LOADERS = {
    "constant": "load = lambda: calls() or {}",
    "default": "def load(size={}): return calls() or size",
    "global": "size = {}\ndef inner(): return [size for _ in 'x'][0]\ndef load(): return calls() or inner()",
    "closure": "load = (lambda size: lambda: calls() or size)({})",
}


@pytest.mark.parametrize("script", LOADERS.values(), ids=LOADERS)
def test_it_loads_again_exactly_when_an_input_differs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RUNGWISE_SHARED_DIR", str(tmp_path))
    for size in (1, 2, 1):
        exec(script.format(size), variables := {"calls": print})
        assert shared(variables["load"]) == size
    assert capsys.readouterr().out == "\n\n"


UNSEEN = {
    "module": "import config\nconfig.size = {}\ndef load(): return config.size",
    "imported inside": "import config\nconfig.size = {}\ndef load():\n    import config\n    return config.size",
    "class": "from config import Settings\nSettings.size = {}\ndef load(): return Settings.size",
    "instance": "import config\nconfig.Settings.size = {}\nown = config.Settings()\ndef load(): return own.size",
    "environment": "import os\nos.environ['SIZE'] = '{}'\ndef load(): return int(os.environ['SIZE'])",
    "globals": "size = {}\ndef load(): return globals()['size']",
    "attribute": "def load(): return load.size\nload.size = {}",
    "random": "import random\nrandom.seed({})\ndef load(): return random.random()",
}


@pytest.mark.parametrize("script", UNSEEN.values(), ids=UNSEEN)
def test_it_gives_what_the_direct_call_gives_whatever_the_loader_depends_on(script, tmp_path, monkeypatch):
    (tmp_path / "config.py").write_text("class Settings: pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RUNGWISE_SHARED_DIR", str(tmp_path))
    monkeypatch.setenv("SIZE", "0")
    for size in (1, 2):
        exec(script.format(size), variables := {})
        direct = variables["load"]()
        exec(script.format(size), variables := {})
        assert shared(variables["load"]) == direct
    sys.modules.pop("config", None)
