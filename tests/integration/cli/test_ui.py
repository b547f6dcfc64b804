"""`rungwise ui` on local runs: who may use it, and what a real browser shows while things change."""

import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import urllib3
from playwright.sync_api import expect

from rungwise.ui import analyses, content
from tests.browser import column, expect_refusals, open_page, traces
from tests.integration.client.stand_in import eventually
from tests.unit.cli.helpers import manifest, save_run


def test_no_other_site_or_user_can_read_or_steer(project):
    save_run(project.folder / ".rungwise", manifest())
    address = urlsplit(project.serve()[1])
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


RANKED_LATE = """
x = trial.params()["x"]
trial.report(step=1, loss=x)
while not os.path.exists("go"):
    time.sleep(0.05)
trial.report(step=2, loss=-x)
"""


def finish_two_trials_in_reverse_order(page, project, before, moves=True):
    """The update takes the Suspend button away, and swaps the rows of the table."""
    project.write(RANKED_LATE, maxTrials=2, parallelism=2, maxSteps=2, scheduler={"algorithm": "none"})
    project.start("run", "tuning.yaml")
    page.get_by_role("link", name="demo").click()
    page.mouse.move(0, 0)
    traces(page, "loss")
    eventually(lambda: column(page, "Step") == ["1", "1"])
    order = column(page, "Trial")
    before(order[0])
    (project.folder / "go").touch()
    expect(page.locator(".title .badge")).to_have_text("Succeeded")
    assert column(page, "Trial") == (order[::-1] if moves else order)
    return order[0]


def test_a_button_that_is_pressed_during_an_update_does_what_it_said(browser, project):
    with open_page(browser, project.serve()[1]) as page:

        def press(_):
            page.get_by_role("button", name="Widen a range…").hover()
            page.mouse.down()

        finish_two_trials_in_reverse_order(page, project, press)
        page.mouse.up()
        expect(page.get_by_role("dialog")).to_have_accessible_name("Widen a range of demo")


def test_the_focus_stays_with_a_trial_whose_rank_changes(browser, project):
    with open_page(browser, project.serve()[1]) as page:
        index = finish_two_trials_in_reverse_order(
            page, project, lambda index: page.get_by_role("link", name=index, exact=True).focus()
        )
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Trial {index}")


def test_rows_do_not_move_under_the_pointer(browser, project):
    with open_page(browser, project.serve()[1]) as page:
        first = finish_two_trials_in_reverse_order(
            page, project, lambda index: page.get_by_role("link", name=index, exact=True).hover(), moves=False
        )
        assert column(page, "Rank") == ["2", "1"]
        page.mouse.move(0, 0)
        eventually(lambda: column(page, "Trial")[1] == first)


def test_a_killed_run_is_stopped_on_every_screen(browser, project):
    project.write(RANKED_LATE, maxTrials=2, parallelism=2, maxSteps=2, scheduler={"algorithm": "none"})
    running = project.start("run", "tuning.yaml")
    project.wait(lambda results: [each.status.step for each in results.trials] == [1, 1])
    with open_page(browser, project.serve("demo")[1]) as page:
        expect(page.locator(".title .badge")).to_have_text("Running")
        running.kill()
        expect(page.locator(".title .badge")).to_have_text("Stopped")
        expect(page.get_by_text("`rungwise resume demo --local`")).to_be_visible()
        assert [each.strip().removesuffix(" best") for each in column(page, "State")] == ["Stopped"] * 2
        for name in ("Time", "0", "Rungwise"):
            page.get_by_role("link", name=name, exact=True).first.click()
            if name == "Time":
                assert set(traces(page, "timeline")) <= {"Stopped", "Best"}
                page.go_back()
            expect(page.locator("main")).to_contain_text("Stopped")
            expect(page.locator("body")).not_to_contain_text(re.compile("Running|Live|at this pace|Resume"))
    for words in (["list"], ["trials"], ["explain", "demo/0"], ["compare", "demo"]):
        assert "Stopped" in (said := project.run(*words)) and "Running" not in said
    results, now = project.results(), time.time()
    assert "demo: Stopped" in results._repr_html_() and "(Stopped; 2 stopped)" in repr(results)
    for figures in (analyses.time, content.overview):
        assert figures(results, now) == figures(results, now + 1000)


def test_curves_are_whole_after_a_replacement(browser, project):
    script = "for step in range(1, {steps} + 1):\n    trial.report(step=step, loss=1 / step, other={sign} * step)"
    project.write(script.format(steps=80, sign=1))
    project.run("run", "tuning.yaml")
    with open_page(browser, project.serve("demo")[1]) as page:
        assert traces(page, "other")["Best"]["y"][:-1] == list(range(1, 81))
        project.write(script.format(steps=100, sign=-1))
        project.run("run", "tuning.yaml", "--replace")
        eventually(lambda: traces(page, "other").get("Best", {}).get("y") == [*range(-1, -101, -1), None])
        expect_refusals(page, "404")


CHATTY = r"""
print("\x1b]0;title\x07\x1b[1;32mgreen\x1b(B\x1b[m")
for count in range(50):
    print(f"\repochs {count}\n\rbatches {count}\x1b[A", end="")
print("\n\ndone", flush=True)
for batch in ("first", "second"):
    while not os.path.exists(batch):
        time.sleep(0.05)
    print(*(f"{batch} {line} {'.' * 80}" for line in range(4000)), sep="\n", flush=True)
time.sleep(600)
"""


def test_a_live_log_reads_as_on_a_terminal_and_stands_still_while_it_is_read(browser, project):
    project.write(CHATTY)
    project.start("run", "tuning.yaml")
    project.wait(lambda results: results.trials)
    with open_page(browser, project.serve("demo")[1] + "&trial=0") as page:
        log = page.get_by_role("log")
        eventually(lambda: log.text_content() == "green\nepochs 49\nbatches 49\ndone\n")
        (project.folder / "first").touch()
        expect(log).to_contain_text("first 3999")
        log.evaluate("log => new Promise(done => (log.addEventListener('scroll', done), (log.scrollTop = 5000)))")
        seen = log.evaluate("log => [log.scrollTop, log.textContent]")
        (project.folder / "second").touch()
        expect(more := page.get_by_role("button", name="Show the new lines")).to_be_visible()
        assert log.evaluate("log => [log.scrollTop, log.textContent]") == seen
        more.click()
        expect(log).to_contain_text("second 3999")
        assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2


def test_it_recovers_from_a_lost_connection_and_compares_tunings(browser, project):
    root = project.folder / ".rungwise"
    save_run(root, manifest())
    process, address = project.serve("demo")
    with open_page(browser, address) as page:
        traces(page, "loss")
        process.terminate()
        assert process.wait() == 0
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        assert len(column(page, "Trial")) == 30

        address = project.serve("--port", str(urlsplit(address).port))[1]
        page.get_by_label("Token", exact=True).fill(address)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Connected", exact=True)).to_be_visible()
        assert "Best" in traces(page, "loss")

        save_run(root, manifest("other", maxSteps=3, maxTrials=5))
        page.get_by_role("link", name="Rungwise").click()
        for name in ("demo", "other"):
            page.get_by_label(f"Compare {name}").check()
        page.get_by_role("link", name="Compare the ticked").click()
        assert {name.split(",")[0] for name in traces(page, "loss")} == {"demo", "other"}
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
    with open_page(browser, project.serve("demo")[1] + "&tab=result") as page:
        drawn = traces(page, "front")
        assert len(drawn["Pareto front"]["x"] + drawn["Best"]["x"]) == len(front.front) == 4
        page.evaluate("location.hash = 'tuning=-/sure&tab=result'")
        means = traces(page, "finalists")["Mean of fresh runs, 95% interval"]["y"]
        assert means == [each.mean for each in project.store.results("sure").confirmation]
