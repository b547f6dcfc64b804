import json
import sys

from tests.e2e.cases import script, wait_succeeded
from tests.e2e.harness import run, tuning

QUICK = script("for step in (1, 2, 3): trial.report(step=step, loss=trial.params()['x'] / step)")


def test_a_budget_ends_a_tuning_shows_in_the_metrics_and_can_be_raised(ns):
    ns.apply(tuning("steps", QUICK, maxSteps=3, maxTrials=None, budget={"steps": 5}, scheduler={"algorithm": "none"}))
    status = wait_succeeded(ns, "steps")
    assert (status["reason"], status["budget"]) == ("BudgetSpent", {"unit": "steps", "total": 5, "spent": 3})
    labels = {"namespace": ns.name, "tuning": "steps", "unit": "steps"}
    assert ns.cluster.tuning_metrics().value("rungwise_budget_spent", **labels) == 3

    said = run(sys.executable, "-m", "rungwise.cli", "extend", "--steps", 1, "-n", ns.name, env=ns.cluster.env).stdout
    assert "budget.steps 6" in said
    assert wait_succeeded(ns, "steps")["budget"]["spent"] == 6


def test_the_api_server_refuses_a_budget_in_two_units(ns):
    both = tuning("both", QUICK, budget={"steps": 5, "gpuTime": "1h"})
    assert "budget" in ns.kubectl("apply", "-f", "-", input=json.dumps(both), check=False).stderr
