"""`rungwise ui` on local runs: who may use it, and steering from a real browser."""

import json
from urllib.parse import parse_qs, urlsplit

import urllib3
from playwright.sync_api import expect

from tests.browser import column, expect_refusals, open_page, open_tab, submit, traces
from tests.integration.client.stand_in import eventually
from tests.unit.cli.helpers import manifest, save_run

HELD = """
x = trial.params()["x"]
print(f"<b>training</b> with {x}", flush=True)
trial.report(step=1, loss=x + 1, train_loss=x)
while not os.path.exists("go"):
    time.sleep(0.05)
trial.report(step=2, loss=x, train_loss=x / 2)
"""


def serve(project, *arguments):
    process = project.start("ui", "--no-browser", *arguments)
    return process, next(line.strip() for line in process.stdout if line.startswith("http"))


def test_no_other_site_or_user_can_read_or_steer(project):
    save_run(project.folder / ".rungwise", manifest())
    address = urlsplit(serve(project)[1])
    token = {"X-Rungwise-Token": parse_qs(address.query)["token"][0]}

    def status(path, headers, method="GET", body=None):
        return urllib3.request(method, f"http://{address.netloc}/{path}", headers=headers, body=body).status

    suspend = "POST", json.dumps({"action": "suspend"})
    for path in ("api/tunings", "api/tunings/-/demo", "api/tunings/-/demo/trials/0/log"):
        assert status(path, token) == 200
        assert status(path, {}) == status(path, {"X-Rungwise-Token": "wrong"}) == 401
        assert status(path, token | {"Host": f"other.example:{address.port}"}) == 403
    for origin in ("http://other.example", f"http://127.0.0.1:{address.port + 1}", "null"):
        assert status("api/tunings/-/demo", token | {"Origin": origin}, *suspend) == 403
    assert status("api/tunings/-/demo", {}, *suspend) == 401
    assert not project.results().tuning.spec.suspend
    assert (
        status("api/tunings/-/demo", token, "POST", "{") == status("api/tunings/-/demo/curves?trials=x", token) == 400
    )
    assert status("api/tunings/-/..%2Fdemo", token) == status("api/tunings/-/demo/trials/99", token) == 404


def test_a_run_is_followed_and_steered(browser, project):
    with open_page(browser, serve(project)[1]) as page:
        expect(page.get_by_role("heading", name="No Tuning")).to_be_visible()
        assert "token" not in page.url
        project.write(HELD, maxTrials=2, parallelism=2, maxSteps=2, scheduler={"algorithm": "none"})
        project.start("run", "tuning.yaml")
        page.get_by_role("link", name="demo").click()
        assert "Running" in traces(page, "beside")
        expect(page.get_by_role("heading", name="train_loss by step")).to_be_visible()

        page.get_by_role("link", name="1", exact=True).click()
        expect(page.get_by_role("log")).to_contain_text("<b>training</b>")
        submit(page, "Stop…", "Stop", {})
        expect(page.locator(".title .badge")).to_contain_text("Cancelled")
        page.get_by_role("button", name="Retry").click()
        expect(page.locator(".title .badge")).to_have_text("Running")
        page.go_back()

        submit(page, "Widen a range…", "Widen", {"New minimum": "3"})
        expect(page.get_by_role("alert")).to_contain_text("min")
        expect_refusals(page, "400")
        page.keyboard.press("Escape")
        submit(page, "Widen a range…", "Widen", {"New maximum": "5", "More trials": "1"})
        submit(page, "Add a point…", "Add", {"x": "4.5"})
        submit(page, "Extend…", "Extend", {"More trials": "1"})
        page.get_by_role("button", name="Suspend").click()
        expect(page.locator(".title .badge")).to_have_text("Suspended")
        (project.folder / "go").touch()
        page.get_by_role("button", name="Resume").click()
        expect(page.locator(".title .badge")).to_have_text("Succeeded")
        results = project.results()
        assert len(results.trials) >= 4
        expect(page.get_by_text(f"{len(results.trials)} trials", exact=True)).to_be_visible()
        assert "4.5" in column(page, "x")
        open_tab(page, "Time")
        assert sum(len(each["x"]) for each in traces(page, "timeline").values()) > len(results.trials)


RANKED_LATE = """
x = trial.params()["x"]
trial.report(step=1, loss=x)
while not os.path.exists("go"):
    time.sleep(0.05)
trial.report(step=2, loss=-x)
"""


def finish_two_trials_in_reverse_order(page, project, before):
    """The update takes the Suspend button away, and swaps the rows of the table."""
    project.write(RANKED_LATE, maxTrials=2, parallelism=2, maxSteps=2, scheduler={"algorithm": "none"})
    project.start("run", "tuning.yaml")
    page.get_by_role("link", name="demo").click()
    traces(page, "curves")
    eventually(lambda: column(page, "Step") == ["1", "1"])
    order = column(page, "Trial")
    before(order[0])
    (project.folder / "go").touch()
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    assert column(page, "Trial") == order[::-1]
    return order[0]


def test_a_button_that_is_pressed_during_an_update_does_what_it_said(browser, project):
    with open_page(browser, serve(project)[1]) as page:

        def press(_):
            page.get_by_role("button", name="Widen a range…").hover()
            page.mouse.down()

        finish_two_trials_in_reverse_order(page, project, press)
        page.mouse.up()
        expect(page.get_by_role("dialog")).to_have_accessible_name("Widen a range")


def test_the_focus_stays_with_a_trial_whose_rank_changes(browser, project):
    with open_page(browser, serve(project)[1]) as page:
        index = finish_two_trials_in_reverse_order(
            page, project, lambda index: page.get_by_role("link", name=index, exact=True).focus()
        )
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Trial {index}")


def test_it_recovers_from_a_lost_connection_and_compares_tunings(browser, project):
    root = project.folder / ".rungwise"
    save_run(root, manifest())
    process, address = serve(project, "demo")
    with open_page(browser, address) as page:
        traces(page, "curves")
        process.terminate()
        assert process.wait() == 0
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        assert len(column(page, "Trial")) == 30

        address = serve(project, "--port", str(urlsplit(address).port))[1]
        page.get_by_label("Token", exact=True).fill(address)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        assert "Best" in traces(page, "curves")

        save_run(root, manifest("other", maxSteps=3, maxTrials=5))
        page.get_by_role("link", name="Rungwise").click()
        for name in ("demo", "other"):
            page.get_by_label(f"Compare {name}").check()
        page.get_by_role("link", name="Compare the ticked").click()
        assert set(traces(page, "leaders")) == {"demo", "other"}
        expect(page.get_by_text("different numbers of steps")).to_be_visible()

        page.evaluate("location.hash = 'tuning=-/missing'")
        expect(page.locator("main .problem")).to_contain_text("missing")
        expect_refusals(page, "ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "401", "404", "503")
        page.close()


def test_the_front_and_the_finalists_are_drawn(browser, project):
    script = 'x = trial.params()["x"]\ntrial.report(loss=x, latency=1 - x)'
    objective = {"metric": "loss", "mode": "min", "tradeOffs": [{"metric": "latency", "mode": "min"}]}
    front = project.store.run(project.write(script, maxTrials=4, parallelism=2, objective=objective))
    project.store.run(project.write(script, name="sure", maxTrials=3, parallelism=2, confirm={"top": 2, "repeats": 2}))
    with open_page(browser, serve(project, "demo")[1] + "&tab=result") as page:
        drawn = traces(page, "front")
        assert len(drawn["Pareto front"]["x"] + drawn["Best"]["x"]) == len(front.front) == 4
        page.evaluate("location.hash = 'tuning=-/sure&tab=result'")
        means = traces(page, "finalists")["Mean of fresh runs, 95% interval"]["y"]
        assert means == [each.mean for each in project.store.results("sure").confirmation]
