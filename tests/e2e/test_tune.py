"""`rungwise.tune` on the cluster, in an image that has neither the function nor cloudpickle."""

import random
import sys

import pytest

import rungwise
from rungwise.sdk import FunctionError
from tests.e2e.harness import TOOLBOX

SPACE = {"x": rungwise.uniform(0, 1)}


@pytest.fixture
def there(ns):
    with rungwise.Cluster(ns.name, kubeconfig=ns.cluster.kubeconfig) as cluster:
        yield {"cluster": cluster, "image": TOOLBOX, "trials": 2}


def test_a_closure_and_its_own_modules_run_there_and_are_pruned(there, tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text("def loss(x, epoch):\n    return x + 1 / epoch\n")
    monkeypatch.syspath_prepend(tmp_path)
    import my_model

    data = random.Random(0).randbytes(850_000)

    def train(params):
        for epoch in range(1, 10):
            yield {"loss": my_model.loss(params["x"], epoch), "rows": len(data)}

    results = rungwise.tune(train, SPACE, metric="loss", max_steps=9, initial_points=[{"x": 0.5}, {"x": 0.9}], **there)
    assert [each.status.phase for each in results.trials] == ["Succeeded", "Pruned"]
    assert results.trials[0].status.metrics == {"loss": 0.5 + 1 / 9, "rows": len(data)}


def test_what_cannot_travel_gets_a_clear_error_and_leaves_nothing(there, ns, monkeypatch):
    data = random.Random(0).randbytes(1_000_000)
    with pytest.raises(FunctionError, match=r"at most 900 kB.* largest part is `data`"):
        rungwise.tune(lambda params: len(data), SPACE, **there)
    with pytest.raises(FunctionError, match="No module named '_pytest'"):
        rungwise.tune(lambda params, needs=pytest.approx: 1, SPACE, **there)
    monkeypatch.setattr("rungwise.tuner.packing.sys", type("sys", (), vars(sys) | {"version_info": (3, 99)}))
    with pytest.raises(FunctionError, match=r"comes from Python 3\.99, but the image has 3\.\d+"):
        rungwise.tune(lambda params: 1, SPACE, **there)
    assert ns.list("Tuning") == []
