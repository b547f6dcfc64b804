"""The report protocol, from real pods."""

import json

from tests.e2e.cases import by_case, cases, outcomes, script, wait_succeeded
from tests.e2e.harness import tuning
from tests.e2e.held import HOLD, credentials, held_pods, post


def test_reports_count_from_curl_children_and_a_script_that_reports_once(ns):
    body = """
        import multiprocessing

        def child():
            for step in (1, 2, 9):
                trial.report(step=step, loss=0.5)

        if __name__ == "__main__":
            if case == "curl":
                curl = 'curl -fsS -H "Authorization: Bearer `cat $RUNGWISE_TOKEN_FILE`" -d "$1" $RUNGWISE_REPORT_URL'
                for _ in range(2):
                    subprocess.run(["sh", "-c", curl, "-", '{"metrics": {"loss": 0.5}}'], check=True)
            elif case == "once":
                trial.report(step=9, loss=1000)
            elif case == "nan":
                trial.report(step=1, loss=float("nan"))
            elif case == "wrong-unit":
                trial.report(step=500, loss=0.1)
            elif case == "overrun":
                for step in range(1, 100000):
                    trial.report(step=step, loss=0.5)
                    time.sleep(0.01)
            else:
                process = multiprocessing.get_context(case).Process(target=child)
                process.start()
                process.join()
    """
    ns.apply(cases("ways", body, ["curl", "spawn", "fork", "once", "nan", "wrong-unit", "overrun"], maxSteps=9))
    status = wait_succeeded(ns, "ways")

    trials = by_case(ns, "ways")
    assert outcomes(trials) == dict.fromkeys(trials, ("Succeeded", "Completed")) | {
        "nan": ("Pruned", "Diverged"),
        "wrong-unit": ("Failed", "WrongStepUnit"),
    }
    assert trials["curl"]["curve"] == "1:0.5 2:0.5"
    assert trials["spawn"]["curve"] == trials["fork"]["curve"] == "1:0.5 2:0.5 9:0.5"
    assert (trials["once"]["value"], trials["once"]["rungs"]) == (1000, [])
    assert trials["overrun"]["step"] == 9
    assert all(trial["attempt"]["node"] == trial["runs"][0]["node"] for trial in trials.values())
    assert trials["nan"]["metrics"] == {"loss": "NaN"}
    assert status["best"]["value"] == status["rungs"][0]["cutoff"] == 0.5


def test_bad_reports_are_refused_with_their_cause_and_change_nothing(ns):
    body = """
        import urllib.error, urllib.request

        def post(body):
            token = open(os.environ["RUNGWISE_TOKEN_FILE"]).read()
            request = urllib.request.Request(os.environ["RUNGWISE_REPORT_URL"], body.encode(errors="replace"))
            request.add_header("Authorization", "Bearer " + token)
            try:
                reply = urllib.request.urlopen(request)
            except urllib.error.HTTPError as error:
                reply = error
            print(json.dumps([reply.status, json.load(reply).get("message")]))

        post('{"step": 1, "metrics": {"loss": 0.5}}')
        post('step=1')
        post('{"step": -1}')
        post('{"step": 2, "loss": 0.1}')
        post('[{"step": 2, "metrics": {"loss": 0.1}}, {"metrics": {"loss": "low"}}]')
        post("[" * 100000)
        post(json.dumps([{}] * 5001))
        post(json.dumps({"metrics": {str(n): 1 for n in range(257)}}))
        post(json.dumps({"metrics": {"n" * 129: 1}}))
        post(" " * (2**20 + 1))
    """
    ns.apply(tuning("bad", script(body)))
    wait_succeeded(ns, "bad")

    status = ns.trials("bad")[0]["status"]
    good, *refused = map(json.loads, status["logTail"].splitlines())
    causes = ["not JSON", "step must", 'inside "metrics"', "report 1: metric 'loss'", "nested", "5000", "256", "128"]
    assert good == [200, None]
    assert [code for code, _ in refused] == [400] * len(causes) + [413]
    for (_, message), cause in zip(refused, [*causes, "1048576 bytes"], strict=True):
        assert cause in message
    assert status["curve"] == "1:0.5"


def test_repeats_are_harmless_and_a_missing_objective_is_noticed_at_the_first_rung(ns):
    ns.apply(tuning("manual", HOLD + "hold()", maxSteps=27))
    (pod,) = held_pods(ns, "manual", 1)
    url, token = credentials(ns, pod)

    code, reply = post(ns, pod, url, token, {"step": 4, "metrics": {"los": 1}})
    assert (code, reply["action"]) == (200, "continue")
    assert "Did you mean 'los'?" in reply["warning"]
    ns.wait(lambda: any("without the objective" in text for text in ns.tuning("manual")["status"]["warnings"]))

    first = {"step": 5, "metrics": {"loss": 0.5}}
    replies = [post(ns, pod, url, token, report)[1] for report in (first, first, first | {"metrics": {"loss": 9}})]
    assert ["warning" in reply for reply in replies] == [False, False, True]
    status = ns.trials("manual")[0]["status"]
    assert (status["value"], status["curve"], len(status["rungs"])) == (0.5, "5:0.5", 1)
    assert post(ns, pod, url, "nonsense", first)[0] == 401


def test_a_flood_of_reports_leaves_the_trial_small(ns):
    body = """
        for step in range(1, 20001):
            trial.report({f"a_rather_long_metric_name_{step % 250}": 1 / 3}, step=step, loss=1 / step)
        print("<é>" * 20000)
    """
    ns.apply(tuning("flood", script(body)))
    assert wait_succeeded(ns, "flood")["best"]["step"] == 20000
    path = ns.api.path("TuningTrial", ns.name, ns.trials("flood")[0]["metadata"]["name"])
    assert len(ns.api.text("GET", path, pretty="false").encode()) < 16 * 1024
