"""`helm upgrade` from each release's chart and image, in the middle of a run with that release's client."""

import pytest

from tests.e2e.harness import CHART, ROOT, run, tuning
from tests.e2e.held import HOLD, held_pods, release
from tests.releases import checkout

SCRIPT = (
    HOLD
    + """
assert not hasattr(trial, "data_dir"), "this is not an old release's client"
x = trial.params()["x"]
for step in range(1, 10):
    trial.report(step=step, loss=x + 1 / step, train_loss=x)
    if step == 2 and x in (0.1, 0.9):
        hold()
"""
)


@pytest.mark.slow
@pytest.mark.exclusive
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("version", "values"), [("0.1.0", "--reuse-values"), ("0.2.0", "--reset-then-reuse-values")])
def test_running_trials_and_results_carry_over(cluster, ns, tmp_path, version, values):
    cluster.require_development()
    old = checkout(version, tmp_path)
    run(ROOT / "hack/images.sh", "operator", "toolbox", env=cluster.env | {"SOURCE": str(old), "SUFFIX": "-old"})
    cluster.uninstall()
    cluster.kubectl("delete", "crd", "tunings.rungwise.dev", "tuningtrials.rungwise.dev")
    cluster.helm("install", "rungwise", old / "charts/rungwise", "--set", "image.repository=rungwise/operator-old")
    cluster.wait_for_operator()

    spec = {"main": {"image": "localhost/rungwise/toolbox-old:dev"}, "maxSteps": 9, "scheduler": {"minSteps": 3}}
    ns.apply(tuning("done", SCRIPT, initialPoints=[{"x": 0.5}], **spec))
    ns.apply(tuning("pooled", SCRIPT, initialPoints=[{"x": 0.1}, {"x": 0.05}], maxTrials=2, podReuse={}, **spec))
    points = [{"x": x} for x in (0.3, 0.1, 0.9, 0.8, 0.05)]
    ns.apply(tuning("live", SCRIPT, initialPoints=points, maxTrials=5, parallelism=2, **spec))
    done, pods = ns.wait_finished("done")["status"], held_pods(ns, "live", 2) + held_pods(ns, "pooled", 1)

    cluster.helm("upgrade", "rungwise", CHART, values, "--set", "image.repository=rungwise/operator")
    cluster.wait_for_operator()
    assert cluster.leader()["spec"]["containers"][0]["image"] == "localhost/rungwise/operator:dev"
    for pod in pods:
        release(ns, pod)

    for name, phases in (("live", "SSPPS"), ("pooled", "SS")):
        status, trials = ns.wait_finished(name)["status"], [each["status"] for each in ns.trials(name)]
        assert (status["phase"], status["best"]["params"], status.get("warnings", [])) == ("Succeeded", {"x": 0.05}, [])
        assert [(each["phase"][0], each["attempts"]) for each in trials] == [(phase, 1) for phase in phases]
        assert {len(each["curve"].split()) for each in trials if each["phase"] == "Succeeded"} == {9}
        assert "train_loss" in trials[-1]["history"]
    after = ns.tuning("done")["status"]
    assert (after["phase"], after["finishedAt"]) == (done["phase"], done["finishedAt"])
    assert done["best"].items() <= after["best"].items()
