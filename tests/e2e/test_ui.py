"""`rungwise ui` in a real browser, on a live run, with nothing of it in the cluster."""

import contextlib
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.browser import chromium, column, expect_refusals, open_page, open_tab, submit, traces
from tests.e2e.harness import tuning

SCRIPT = """
import os, time
import rungwise_trial as trial
for step in range(1, 4):
    trial.report(step=step, loss=1 / step, train_loss=0.5 / step)
    print(f"step {step} done", flush=True)
    while not os.path.exists(f"/dev/shm/after-{step}"):
        time.sleep(0.05)
"""


@contextlib.contextmanager
def serving(ns, *arguments):
    command = [Path(sys.executable).with_name("rungwise"), "ui", "-n", ns.name, "--no-browser", *arguments]
    with subprocess.Popen(command, env=ns.cluster.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.terminate()


def test_a_live_run_is_shown_without_a_reload_and_steered(ns):
    ns.apply(tuning("live", SCRIPT, maxSteps=3, scheduler={"algorithm": "none"}))
    with serving(ns) as (server, address), chromium() as browser, open_page(browser, address) as page:
        page.get_by_role("link", name="live").click()
        ns.wait(lambda: ns.trials()[0]["status"]["step"] == 1)
        assert traces(page, "train_loss")["Best"]["y"] == [0.5, None]
        for tab in ("Parameters", "Result", "Time", "Curves"):
            open_tab(page, tab)

        server.terminate()
        server.wait()
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        ns.exec(ns.pods()[0], "touch", "/dev/shm/after-1")
        with serving(ns, "--port", str(urlsplit(address).port)) as (_, address):
            page.get_by_label("Token", exact=True).fill(address)
            page.keyboard.press("Enter")
            ns.wait(lambda: traces(page, "train_loss")["Best"]["y"] == [0.5, 0.25, None])
            assert column(page, "Step") == ["2"]

            page.get_by_role("link", name="0", exact=True).click()
            expect(page.get_by_role("log")).to_contain_text("step 2 done")
            ns.exec(ns.pods()[0], "touch", "/dev/shm/after-2")
            expect(page.get_by_role("log")).to_contain_text("step 3 done")
            submit(page, "Stop…", "Stop")
            ns.wait_finished("live")
            page.go_back()
            submit(page, "Widen a range…", "Widen", {"New maximum": "2", "More trials": "1"})
            expect(page.get_by_text("2 trials", exact=True)).to_be_visible()
            assert ns.tuning("live")["spec"]["parameters"][0]["float"]["max"] == 2
            submit(page, "Suspend…", "Suspend")
            ns.wait(lambda: not ns.pods())
            submit(page, "Resume…", "Resume")
            ns.wait(ns.pods)
            page.close()
        expect_refusals(page, "ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "401", "503")
