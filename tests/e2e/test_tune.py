"""`rungwise.tune` on the cluster, in an image that has neither the function nor cloudpickle."""

import base64
import gzip
import pickle
import random
import sys

import pytest

import rungwise
from rungwise.sdk import FunctionError
from tests.e2e.harness import TOOLBOX, TRAINER, run
from tests.integration.cli.differential import write_program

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


def test_large_data_goes_there_and_the_model_comes_back(there):
    data = bytearray(random.Random(0).randbytes(3_000_000))
    mapped = pickle.PickleBuffer(data)

    def train(params):
        return rungwise.with_model(params["x"] + sum(data[::1000]), {"x": params["x"], "end": bytes(mapped[-9:])})

    results = rungwise.tune(train, SPACE, **there)
    assert results.best.value == results.best.params["x"] + sum(data[::1000])
    assert results.model() == {"x": results.best.params["x"], "end": data[-9:]}


def test_what_cannot_run_there_is_refused_before_a_gpu_is_held(there, ns, monkeypatch):
    with pytest.raises(FunctionError, match="needs _pytest, which the image lacks"):
        rungwise.tune(lambda params, needs=pytest.approx: 1, SPACE, gpus=1, **there)
    monkeypatch.setattr("rungwise.tuner.tuning.sys", type("sys", (), vars(sys) | {"version_info": (3, 99)}))
    with pytest.raises(FunctionError, match=r"comes from Python 3\.99, but the image has 3\.\d+"):
        rungwise.tune(lambda params: 1, SPACE, gpus=1, **there)
    assert ns.list("Tuning") == ns.pods("function") == []


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 2, 3))])
def test_trials_there_agree_with_direct_calls_and_get_no_password(ns, tmp_path, seed):
    write_program(tmp_path, seed, parts=1)
    run(sys.executable, "search.py", cwd=tmp_path, env=ns.cluster.env | {"IMAGE": TRAINER, "NAMESPACE": ns.name})
    (config_map,) = ns.list("ConfigMap", tuning="demo")
    shipped = gzip.decompress(base64.b64decode(config_map["binaryData"]["code.tar.gz"]))
    assert b"lazy/part.py" in shipped and b"made-up" not in shipped
