import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.examples import example


def test_the_transformer_gets_its_derived_width_and_nested_dropouts(ns):
    small = {"epochs": 1, "epoch_size": 256, "validation_size": 100}
    ns.apply(example("transformer", constants=small, maxSteps=1, maxTrials=1, gpus={"count": 0}, initialPoints=None))
    ns.wait_finished("transformer")
    [trial] = ns.trials()
    params = trial["spec"]["params"]
    assert trial["status"]["phase"] == "Succeeded"
    log = ns.wait(lambda: ns.trials()[0]["status"]["logTail"])
    assert f"'width': {params['heads'] * params['head_width']}," in log
    for place in ("embedding", "attention", "residual"):
        assert f"'{place}': {float(params[f'dropout.{place}'])}" in log


@pytest.mark.slow
@pytest.mark.exclusive
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["fashion", "transformer", "promote", "pbt", "pod-reuse", "latency"])
def test_an_example_runs_as_it_is_and_learns(ns, name):
    ns.claim("checkpoints")
    ns.apply(example(name))
    status = ns.wait_finished(name, 850)["status"]
    assert (status["phase"], status["trials"]["failed"]) == ("Succeeded", 0)
    assert (status["trials"]["pruned"] > 0, status["warnings"]) == (True, [])
    winner = ns.get("TuningTrial", status["best"]["trial"])
    assert winner["status"]["metrics"]["accuracy"] > 0.7
    assert (len(status.get("front", ())) > 1) == (name == "latency")


@pytest.mark.slow
@pytest.mark.exclusive
@pytest.mark.timeout(900)
def test_a_budget_of_gpu_time_is_kept_through_a_kill_of_the_operator(ns):
    held, budget = {}, 600  # by pod: when it was first and last seen to hold a GPU

    def watch_until(condition):
        def look():
            for pod in ns.pods():
                if pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running"):
                    held.setdefault(pod["metadata"]["name"], [time.time()] * 2)[1] = time.time()
            return condition(ns.tuning("budget")["status"])

        ns.wait(look, 800)

    ns.apply(example("budget"))
    watch_until(lambda status: status["budget"]["spent"] > budget / 2)
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(ns.cluster.kill_operator)
        watch_until(lambda status: status["finishedAt"] and not ns.pods())
    killed.result()
    status, seen = ns.tuning("budget")["status"], sum(last - first for first, last in held.values())
    print(status["message"], f"Pods were seen to hold GPUs for {seen:.0f} s.", status["trials"], status["rungs"])
    assert (status["phase"], status["reason"], status["scheduler"]) == ("Succeeded", "BudgetSpent", "forecast")
    assert (status["best"]["step"], status["best"]["value"] > 0.7, status["warnings"]) == (27, True, [])
    assert 0.8 * budget < seen < 1.05 * budget
    assert status["budget"]["spent"] == pytest.approx(seen, rel=0.1)
