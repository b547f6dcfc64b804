"""Opens `rungwise ui --archive`. It is a program, since the bucket can be reached only from the node's network."""

import subprocess
import sys

from playwright.sync_api import expect

from tests.browser import chromium, open_page, traces

command = [sys.executable, "-m", "rungwise.cli", "ui", "--no-browser", *sys.argv[1:]]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
    try:
        with open_page(browser, server.stdout.readline().strip()) as page:
            page.get_by_role("link", name="kept").click()
            page.get_by_role("link", name="Best: trial 0").click()
            expect(page.get_by_role("log")).to_contain_text("line 0 of 0.25")
            assert traces(page, "train_loss")["Trial 0"]["x"] == [*range(1, 301), None]
            page.go_back()
            expect(page.get_by_role("heading", level=1)).to_have_text("kept")
            expect(page.get_by_role("button", name="Extend")).to_have_count(0)
    finally:
        server.terminate()
