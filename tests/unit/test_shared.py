"""trial.shared, as the trials of one reused pod call it in turn."""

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
