"""The page's forms, in a real browser, on local runs."""

import json
from urllib.parse import parse_qs, urlsplit

import urllib3
from playwright.sync_api import expect

import rungwise
from rungwise.local.folder import Folder
from tests.browser import column, expect_refusals, fill_in, open_page, open_tab, submit, traces
from tests.unit.cli.helpers import manifest, save_run

HELD = """
x = trial.params()["x"]
print(f"<b>training</b> with {x}", flush=True)
trial.report(step=1, loss=x + 1, train_loss=x)
while not os.path.exists("go"):
    time.sleep(0.05)
trial.report(step=2, loss=x, train_loss=x / 2)
"""
TIME_LIMIT = "Time limit, from the start"


def test_a_run_is_followed_and_steered(browser, project):
    with open_page(browser, project.serve()[1]) as page:
        expect(page.get_by_role("heading", name="No Tuning")).to_be_visible()
        assert "token" not in page.url
        project.write(HELD, maxTrials=2, parallelism=2, maxSteps=2, scheduler={"algorithm": "none"})
        project.start("run", "tuning.yaml")
        page.get_by_role("link", name="demo").click()
        project.wait(lambda results: [each.status.step for each in results.trials] == [1, 1])
        assert "Best" in traces(page, "train_loss")

        page.get_by_role("link", name="1", exact=True).click()
        expect(page.get_by_role("log")).to_contain_text("<b>training</b>")
        submit(page, "Stop…", "Stop")
        expect(page.locator(".title .badge")).to_contain_text("Cancelled")
        submit(page, "Retry…", "Retry")
        expect(page.get_by_text("That runs the code as it was submitted")).to_be_visible()
        expect(page.locator(".title .badge")).to_have_text("Running")
        page.go_back()

        submit(page, "Widen a range…", "Widen", {"New maximum": "4", "More trials": "1"})
        dialog = fill_in(page, "Add a point…", {"x": "4.5"})
        expect(dialog.get_by_role("alert")).to_contain_text("4.5")
        project.store.widen("demo", "x", high=5)  # An open form follows.
        dialog.get_by_role("button", name="Add", exact=True).click()
        expect(dialog).to_have_count(0)
        submit(page, "Extend…", "Extend", {"More trials": "1"})
        page.get_by_role("button", name="Suspend…").dblclick()
        expect(dialog := page.get_by_role("dialog")).to_contain_text("It interrupts 2 running trials")
        assert not project.results().tuning.spec.suspend
        dialog.get_by_role("button", name="Suspend").click()
        expect(page.locator(".title .badge")).to_have_text("Suspended")
        page.get_by_role("button", name="Resume…").dispatch_event("click", {"detail": 2})
        expect(dialog).to_have_count(0)
        (project.folder / "go").touch()
        submit(page, "Resume…", "Resume")
        expect(page.locator(".title .badge")).to_have_text("Succeeded")
        results = project.results()
        assert len(results.trials) == 5
        expect(page.get_by_text("5 trials", exact=True)).to_be_visible()
        assert "4.5" in column(page, "x")
        open_tab(page, "Time")
        assert sum(len(each["x"]) for each in traces(page, "timeline").values()) > len(results.trials)


def test_forms_show_their_effect_and_refuse_harm(browser, project):
    parameters = [{"name": "x", "float": {"min": 0, "max": 1}}, {"name": "batch", "choice": [16, 32]}]
    before = save_run(project.folder / ".rungwise", manifest(parameters=parameters, timeout="2h"))
    before.manifest["status"]["activeSeconds"] = 60
    Folder(project.folder / ".rungwise", "demo").save(before.manifest)
    with open_page(browser, project.serve("demo")[1]) as page:
        for opener, fields, words in (
            ("Extend…", {TIME_LIMIT: "10s"}, "has run for 1m already"),
            ("Extend…", {"More trials": "many"}, "valid integer"),
            ("Widen a range…", {"New maximum": "0.5"}, "would narrow it"),
            ("Widen a range…", {"New maximum": "1"}, "has those values already"),
        ):
            dialog = fill_in(page, opener, fields)
            expect(dialog.get_by_role("alert")).to_contain_text(words)
            expect(dialog.locator(".primary")).to_be_disabled()
            page.keyboard.press("Escape")

        dialog = fill_in(page, "Extend…", {TIME_LIMIT: "1h"})
        expect(dialog).to_contain_text("(now 2h)")
        expect(dialog).to_contain_text("Time limit: 2h → 1h.")
        expect(dialog.locator(".primary")).to_be_disabled()
        assert project.results().manifest == before.manifest
        dialog.get_by_label("I accept that").check()
        dialog.locator(".primary").click()
        expect(dialog).to_have_count(0)

        dialog = fill_in(page, "Widen a range…", {})
        dialog.get_by_role("combobox").select_option("batch")
        dialog.get_by_label("More choices").fill("64; 128")
        expect(dialog.get_by_role("alert")).to_contain_text("'64;' is text")
        dialog.get_by_label("More choices").fill("(64, 128)")
        expect(dialog.get_by_role("alert")).to_contain_text("as JSON")
        dialog.get_by_label("More choices").fill("64, 128")
        expect(dialog).to_contain_text("[16,32] → [16,32,64,128]")
        dialog.locator(".primary").click()
        expect(page.get_by_role("status").filter(has_text="Done")).to_contain_text(
            "[16,32,64,128]. That takes effect with `rungwise resume demo --local`"
        )
        spec = project.results().tuning.spec
        assert (spec.parameters[1].choice, spec.timeout) == ([16, 32, 64, 128], 3600)


def test_a_form_never_reaches_another_tuning(browser, project):
    root = project.folder / ".rungwise"
    old, _ = (save_run(root, manifest(name, maxTrials=2)) for name in ("demo", "other"))
    address = project.serve("other")[1]
    with open_page(browser, address) as page:
        page.evaluate("location.hash = 'tuning=-/demo'")
        expect(page.get_by_role("heading", level=1)).to_have_text("demo")
        dialog = fill_in(page, "Extend…", {"More trials": "7"})
        page.go_back()
        expect(page.get_by_role("heading", level=1)).to_have_text("other")
        expect(dialog).to_have_count(0)

        page.go_forward()
        expect(page.get_by_role("heading", level=1)).to_have_text("demo")
        fill_in(page, "Extend…", {"More trials": "7"})
        project.store.delete("demo")
        new = save_run(root, manifest(maxTrials=3), trials=2)
        expect(dialog).to_have_count(0)
        expect_refusals(page, "404")

    def refusal(results, **action):
        parts = urlsplit(address)
        headers = {"X-Rungwise-Token": parse_qs(parts.query)["token"][0]}
        body = json.dumps({"uid": results.tuning.metadata.uid, **action})
        return urllib3.request("POST", f"http://{parts.netloc}/api/tunings/-/demo", headers=headers, body=body).json()[
            "error"
        ]

    assert "has been replaced" in refusal(old, action="extend", trials=7)
    assert "needs to be confirmed" in refusal(new, action="extend", timeout="1h")
    assert "`rungwise resume demo --local`, in the environment that it began in" in refusal(new, action="resume")
    assert project.results().manifest == new.manifest and not project.store.is_running("demo")


def test_a_retried_function_waits_for_the_mended_one(browser, project):
    def tune(function):
        return rungwise.tune(function, {"x": [0, 1]}, name="demo", mode="min", trials=2)

    tune(lambda params: 1 / params["x"])
    with open_page(browser, project.serve("demo")[1]) as page:
        submit(page, "Retry failed trials…", "Retry")
        expect(page.get_by_text("Carry on with another call of `tune`")).to_be_visible()
        assert tune(lambda params: 1 / (params["x"] or 4)).best.value == 0.25
        expect(page.locator(".figures b").first).to_have_text("0.25")
