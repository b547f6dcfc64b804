"""Edits, confirm, rerun, conditions and trade-offs on the cluster."""

import pytest

from rungwise.sdk import Cluster
from tests import pages
from tests.controller.training import SCHEDULERS
from tests.e2e.cases import script, wait_succeeded
from tests.e2e.harness import TOOLBOX, run, tuning
from tests.e2e.kube import ApiError
from tests.e2e.test_command_line import env  # noqa: F401 (a fixture)

SCRIPT = script("""
    import random
    x, luck = trial.params()["x"], random.Random(int(sys.argv[1])).gauss(0, 0.001)
    for step in range((trial.restore_step() or 0) + 1, 4):
        trial.report(step=step, loss=(x - 3) ** 2 + 1 / step + luck, size=x, checkpoint=f"s3://saved/{step}")
""")
OBJECTIVE = {
    "metric": "loss",
    "mode": "min",
    "subjectTo": ["size < 2.5"],
    "tradeOffs": [{"metric": "size", "mode": "min"}],
}


def grid(name, values, **spec):
    parameters = [{"name": "x", "choice": values}]
    fixed = {"search": {"algorithm": "grid"}, "maxTrials": None, "parallelism": 2, "maxSteps": 3}
    return tuning(name, SCRIPT, args=["$(trial.seed)"], objective=OBJECTIVE, parameters=parameters, **fixed, **spec)


def check_outcome(ns, name):
    status = wait_succeeded(ns, name, 240)
    assert [trial["spec"]["params"]["x"] for trial in ns.trials(name)] == [1, 2, 3, 2, 1, 2, 1]
    assert [each["metrics"]["size"] for each in status["front"]] == [2, 1]
    assert [(each["params"]["x"], each["runs"]) for each in status["confirmation"]] == [(2, 2), (1, 2)]
    assert (status["best"]["params"], status["warnings"]) == ({"x": 2}, [])


def test_a_finished_tuning_takes_more_choices_and_confirms_its_feasible_best(ns):
    ns.apply(grid("wider", [1]))
    wait_succeeded(ns, "wider")
    ns.apply(grid("wider", [1, 2, 3], confirm={"top": 2, "repeats": 2}))
    check_outcome(ns, "wider")


def test_the_api_server_lets_only_ranges_and_choices_change(ns):
    parameters = [
        {"name": "x", "float": {"min": 0, "max": 1}},
        {"name": "n", "int": {"min": 0, "max": 1}, "when": "x > 0"},
        {"name": "kind", "choice": ["a", {"b": 1}]},
        {"name": "epochs", "value": {"warm": 1}},
        {"name": "twice", "expression": "2 * x"},
        *({"name": f"more{number}", "choice": list(range(200))} for number in range(123)),
    ]
    ns.apply(tuning("edits", SCRIPT, args=["0"], parameters=parameters, search={"algorithm": "random"}))
    wait_succeeded(ns, "edits")

    def edit(place, **fields):
        changed = {key: value for key, value in (parameters[place] | fields).items() if value is not None}
        ns.patch("Tuning", "edits", {"spec": {"parameters": [*parameters[:place], changed, *parameters[place + 1 :]]}})

    edit(0, float={"min": "1e-3", "max": 5, "log": True})
    edit(1, int={"min": 0, "max": 8, "step": 2})
    edit(2, choice=["a", "c", [1]])
    refused = [
        (0, {"name": "y"}),
        (0, {"float": None, "choice": [1]}),
        (0, {"hidden": True}),
        (1, {"when": None}),
        (2, {"choice": None, "value": "a"}),
        (3, {"value": {"warm": 2}}),
        (4, {"expression": "3 * x"}),
    ]
    for place, fields in refused:
        with pytest.raises(ApiError, match=r"spec.parameters.*except in ranges and choices.*warmStart"):
            edit(place, **fields)


@pytest.mark.slow
@pytest.mark.exclusive
def test_all_of_it_goes_through_a_kill_of_the_operator_under_each_scheduler(ns):
    for name, scheduler in SCHEDULERS.items():
        ns.apply(grid(name, [1], scheduler=scheduler))
    for name, scheduler in SCHEDULERS.items():
        wait_succeeded(ns, name)
        ns.apply(grid(name, [1, 2, 3], scheduler=scheduler, confirm={"top": 2, "repeats": 2}))
    ns.cluster.kill_operator()
    ns.wait(lambda: any("repeatOf" in trial["spec"] for trial in ns.trials()), 120)
    ns.cluster.kill_operator()
    for name in SCHEDULERS:
        check_outcome(ns, name)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_recipes_work_with_shipped_code(ns, env, tmp_path):  # noqa: F811
    pages.write_files(tmp_path, ["recipes"])
    for manifest in tmp_path.glob("*.yaml"):
        manifest.write_text(manifest.read_text().replace("python:3.12-slim", TOOLBOX))
    scripts = (
        each.replace(".yaml --local", ".yaml --code .").replace(" --local", "")
        for each in pages.blocks("recipes", "sh")
    )
    said = [run("bash", "-ec", each, env=env, cwd=tmp_path).stdout for each in scripts]
    with Cluster(ns.name, kubeconfig=ns.cluster.kubeconfig) as store:
        pages.check_recipes(store, said)
        store.delete("search")
        assert len(store.backup("search-rerun").config_maps) == 1, "it has its own copy of the code"
