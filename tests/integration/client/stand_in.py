"""A scripted stand-in for the operator's HTTP side, so that a test can choose each answer that the client gets."""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import textwrap
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rungwise.api.report import MAX_BODY_BYTES, ReportError, parse_reports

ROOT = Path(__file__).parents[3]
# The client supports Python 3.9: name such an interpreter to run these tests on it.
PYTHON = os.environ.get("RUNGWISE_TEST_CLIENT_PYTHON", sys.executable)
# So long a pause that every report which arrives before the script's exit was one that it waited for.
CONTINUE = {"action": "continue", "nextReportAfter": 60}
UNAVAILABLE = 503, {"message": "starting"}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


class Process:
    def __init__(self, command, env, folder, log):
        self._log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command, env=env, cwd=folder, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, text):
        eventually(lambda: text in self.output or self.popen.poll() is not None)
        assert text in self.output, self.output

    def proceed(self):
        """Answer the script's `input()`."""
        self.popen.stdin.write(b"\n")
        self.popen.stdin.flush()

    def finish(self, code=0, seconds=240):
        assert self.popen.wait(seconds) == code, self.output
        return self.output


class StandIn:
    def __init__(self, folder, certificate=None):
        self.folder = folder
        self.token = "first-token"
        self.answer = lambda reports: CONTINUE
        self.requests = []
        self.paths = []
        self.reports = []
        self._processes = []
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                authorised = self.headers["Authorization"] == f"Bearer {stand_in.token}"
                status, reply = stand_in.handle(self.path, body) if authorised else (401, {"message": "bad token"})
                data = json.dumps(reply).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        self.token_file = folder / "token"
        self.token_file.write_text(self.token + "\n")
        self.termination_file = folder / "termination"

    def handle(self, path, body):
        if len(body) > MAX_BODY_BYTES:
            return 413, {"message": "too large"}
        try:
            reports = parse_reports(json.loads(body))
        except ReportError as error:
            return 400, {"message": str(error)}
        self.requests.append(reports)
        self.paths.append(path)
        answer = self.answer(reports)
        if isinstance(answer, tuple):
            return answer
        self.reports += reports
        return 200, answer

    def end_at(self, step, action="stop"):
        verdict = {"action": action, "reason": f"Told to {action}."}
        self.answer = lambda reports: verdict if reports[-1].step >= step else CONTINUE

    @property
    def steps(self):
        return [report.step for report in self.reports]

    def variables(self):
        return {"REPORT_URL": f"{self.url}/v1/report/a", "OBJECTIVE": "loss"}

    def launch(self, command, env=None, **variables):
        """Keywords are the trial's variables without their RUNGWISE_; None leaves one out."""
        files = {"TOKEN_FILE": self.token_file, "TERMINATION_FILE": self.termination_file}
        variables = {**self.variables(), **files, **variables}
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "client"), "PYTHONUNBUFFERED": "1", **(env or {})}
        environment |= {f"RUNGWISE_{name}": str(value) for name, value in variables.items() if value is not None}
        self._processes.append(Process(command, environment, self.folder, self.folder / f"{len(self._processes)}.log"))
        return self._processes[-1]

    def start(self, source, *, python=PYTHON, **options):
        script = self.folder / f"script{len(self._processes)}.py"
        script.write_text("import os, signal, sys, time\nimport rungwise_trial as trial\n" + textwrap.dedent(source))
        return self.launch([python, script], **options)

    def run(self, source, **options):
        return self.start(source, **options).finish()

    def close(self):
        for process in self._processes:
            if process.popen.poll() is None:
                os.killpg(process.popen.pid, 9)
                process.popen.wait()
            process.popen.stdin.close()
        self._server.shutdown()
        self._server.server_close()
