import contextlib
import json
import math
import subprocess
import sys

import pytest

from tests.integration.client.stand_in import CONTINUE, PYTHON, UNAVAILABLE, StandIn, eventually


def test_importing_loads_nothing_heavy(operator):
    script = "import sys, rungwise_trial; print({'typing', 'http.client', 'threading', 'pathlib'} & set(sys.modules))"
    assert operator.launch([PYTHON, "-S", "-c", script]).finish() == "set()\n"


def test_only_the_reports_that_matter_are_waited_for(operator):
    script = """
        for step in range(1, 14):
            if step not in (3, 4):
                loss = float("nan") if step == 9 else 1.0
                trial.report(step=step, loss=loss, norm=float("inf"), checkpoint="s3://a" if step == 7 else None)
    """
    operator.run(script, DECISION_STEPS="3,4,12", MAX_STEPS=12)
    batches = [[report.step for report in request] for request in operator.requests]
    assert batches == [[1], [2, 5], [6, 7], [8, 9], [10, 11, 12], [13]]
    assert math.isnan(operator.requests[3][-1].metrics["loss"])


def test_other_reports_follow_at_the_pace_that_the_operator_sets(operator):
    operator.answer = lambda reports: {"action": "continue", "nextReportAfter": 0.01}
    process = operator.start("trial.report(loss=1); trial.report(loss=2); input()")
    eventually(lambda: operator.steps == [1, 2])
    assert process.popen.poll() is None


def test_a_flood_arrives_whole_and_in_order_within_the_limits(operator):
    script = """
        for step in range(60_000):
            trial.report(step=step, loss=0.5)
        for step in range(60_000, 60_050):
            trial.report({f"{index:0128}": 0.5 for index in range(256)}, step=step)
        assert trial.flush()
        os._exit(0)
    """
    assert operator.run(script) == ""
    assert operator.steps == list(range(60_050))
    assert len(operator.requests) < 25


def test_threads_share_one_sequence_of_steps(operator):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: trial.report(loss=1), range(2000)))
    """
    operator.run(script, DECISION_STEPS="10,100,1000")
    assert operator.steps == list(range(1, 2001))


def test_automatic_steps_go_on_from_the_restored_one(operator):
    script = "trial.report(lr=1); trial.report(loss=1); trial.report(checkpoint='c'); trial.report(loss=1)"
    operator.run(script, RESTORE_STEP=9, DECISION_STEPS="3,9,27")
    assert operator.steps == [9, 10, 10, 11]


def test_numpy_values_and_any_name(operator):
    script = "import numpy; trial.report({'val/top-1 é': numpy.float32(0.5)}, step=numpy.int64(2), a=numpy.ones(1))"
    operator.run(script, python=sys.executable)
    assert [(report.step, report.metrics) for report in operator.reports] == [(2, {"val/top-1 é": 0.5, "a": 1})]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"action": "stop", "reason": "Pruned."}, "Stopped Pruned."),
        ({"action": "pause", "reason": "Paused."}, "Paused Paused."),
        ((410, {"message": "Superseded."}), "Stopped Superseded."),
    ],
)
def test_a_verdict_ends_the_script_with_status_0(operator, answer, expected):
    operator.answer = lambda reports: answer
    script = """
        try:
            trial.report(loss=1)
        except trial.Stopped as stopped:
            print(type(stopped).__name__, stopped.reason)
        try:
            trial.report(loss=1)
        except Exception:
            pass
        sys.exit("still running")
    """
    assert operator.run(script).endswith(expected + "\n")
    assert len(operator.requests) == 1


def test_a_stop_that_answers_a_batch_is_raised_by_the_next_report(operator):
    operator.end_at(2)
    operator.run("trial.report(loss=1); trial.report(loss=1); trial.flush(); trial.report(loss=1); sys.exit(1)")
    assert operator.steps == [1, 2]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_that_never_runs_its_exit_handlers_loses_nothing(operator, method):
    script = f"""
        import multiprocessing

        def child():
            for step in (1, 2, 3):
                trial.report(step=step, loss=1)
            os._exit(0)

        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=child).start()
    """
    operator.run(script)
    assert operator.steps == [1, 2, 3]


def test_a_fork_does_not_overtake_its_parents_reports(operator):
    script = """
        trial.report(loss=1)
        trial.report(loss=2)
        if os.fork() == 0:
            trial.report(loss=3)
            os._exit(0)
        os.wait()
        trial.report(step=4, loss=4)
    """
    operator.run(script)
    assert list(dict.fromkeys(operator.steps)) == [1, 2, 3, 4]


def test_a_bare_fork_that_imports_the_client_late_knows_it_is_a_child(operator):
    script = """
        del sys.modules["rungwise_trial"], sys.modules["rungwise_trial._process"]
        if os.fork() == 0:
            import rungwise_trial as late
            late.report(loss=1)
            late.report(loss=1)
            os._exit(0)
        os.wait()
    """
    operator.run(script)
    assert operator.steps == [1, 2]


def test_reports_from_an_exit_handler_that_runs_after_the_clients(operator):
    script = "import atexit; atexit.register(lambda: [t.report(loss=1) for _ in 'ab']); import rungwise_trial as t"
    operator.launch([PYTHON, "-c", script]).finish()
    assert operator.steps == [1, 2]


def test_a_signal_handler_may_report_while_a_report_waits(operator):
    operator.answer = lambda reports: CONTINUE if reports[-1].checkpoint else UNAVAILABLE
    script = """
        signal.signal(signal.SIGTERM, lambda *_: trial.report(checkpoint="rescued"))
        trial.report(loss=1)
    """
    process = operator.start(script)
    eventually(lambda: operator.requests)
    process.popen.terminate()
    process.finish()
    assert [(report.step, report.checkpoint) for report in operator.reports] == [(1, None), (1, "rescued")]


def test_the_token_is_read_anew_and_proxies_are_ignored(operator, tmp_path):
    with contextlib.closing(StandIn(tmp_path)) as proxy:
        env = {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        process = operator.start("trial.report(loss=1); print('sent'); input(); trial.report(loss=1)", env=env)
        process.wait_for("sent")
        operator.token = "second-token"
        operator.token_file.write_text(operator.token)
        process.proceed()
        process.finish()
        assert (operator.steps, proxy.requests) == ([1, 2], [])


def test_tls_trusts_only_the_given_authority(tmp_path, certificate):
    with contextlib.closing(StandIn(tmp_path, certificate)) as operator:
        untrusting = operator.start("trial.report(loss=1)", WAIT_SECONDS=0.05)
        untrusting.wait_for("CERTIFICATE_VERIFY_FAILED")
        operator.run("trial.report(step=7, loss=1)", CA_FILE=certificate)
        assert operator.steps == [7]


def test_tls_takes_an_authority_from_plain_openssl_also_under_the_defaults_of_python_3_13(tmp_path):
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for options in "-subj /CN=ca -keyout ca.key -out ca.crt", f"-subj /CN=it -CA ca.crt -CAkey ca.key {names}":
        served = subprocess.check_output(f"{request} -keyout - {options}".split(), cwd=tmp_path)
    (tmp_path / "served.pem").write_bytes(served)
    script = """
        import ssl

        def strict(create=ssl.create_default_context, **options):
            context = create(**options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        ssl.create_default_context = strict
        trial.report(step=7, loss=1)
    """
    with contextlib.closing(StandIn(tmp_path, tmp_path / "served.pem")) as operator:
        operator.run(script, CA_FILE=tmp_path / "ca.crt", WAIT_SECONDS=5, EXIT_WAIT_SECONDS=1)
        assert operator.steps == [7]


def test_a_refused_report_takes_no_other_with_it_and_warnings_show_once(operator):
    def answer(reports):
        if any(report.step == 5 for report in reports):
            return 400, {"message": "not five"}
        return {**CONTINUE, "warning": "mind the gap"} if reports[-1].step < 5 else CONTINUE

    operator.answer = answer
    output = operator.run("for _ in range(9): trial.report(loss=1)")
    assert operator.steps == [1, 2, 3, 4, 6, 7, 8, 9]
    assert output.count("HTTP 400: not five") == output.count("mind the gap") == 1


def test_training_goes_on_through_an_outage_and_what_matters_follows(operator):
    operator.answer = lambda reports: UNAVAILABLE
    script = """
        for step in range(1, 130_001):
            trial.report(step=step, loss={77_777: -1, 4: 9}.get(step, 1), checkpoint="saved" if step == 1002 else None)
        print("trained")
    """
    process = operator.start(script, WAIT_SECONDS=0.05, DECISION_STEPS="2,50000")
    process.wait_for("trained")
    operator.answer = lambda reports: CONTINUE
    assert process.finish().count("training goes on") == 1
    assert {2, 4, 1002, 50_000, 77_777, 130_000} < set(operator.steps)
    assert operator.steps == sorted(operator.steps)
    assert len(operator.steps) <= 50_001
    assert not operator.termination_file.exists() or operator.termination_file.read_text() == ""


def test_a_trial_that_may_pause_outwaits_an_outage(operator):
    operator.answer = lambda reports: UNAVAILABLE
    script = """
        assert [trial.may_pause_at(step) for step in (2, 3, 4, 9)] == [False, True, True, False]
        trial.report(step=4, loss=1, checkpoint="saved")
        sys.exit("went on unanswered")
    """
    process = operator.start(script, WAIT_SECONDS=0.01, MAY_PAUSE="true", DECISION_STEPS="3,9", MAX_STEPS=9)
    process.wait_for("the trial may pause here")
    operator.end_at(4, "pause")
    assert "Told to pause." in process.finish()


def test_undelivered_results_are_left_in_the_termination_message(operator):
    operator.answer = lambda reports: UNAVAILABLE
    script = """
        for step in range(1, 101):
            trial.report({f"{index:0100}": 1 for index in range(99)}, step=step, loss=abs(step - 40))
    """
    operator.run(script, WAIT_SECONDS=0.01, EXIT_WAIT_SECONDS=0.05, DECISION_STEPS="9")
    message = operator.termination_file.read_bytes()
    assert len(message) <= 4096
    reports = json.loads(message)["rungwiseReports"]
    assert [(report["step"], report["metrics"]["loss"]) for report in reports] == [(9, 31), (40, 0), (100, 60)]


def test_a_backlog_that_takes_several_requests_says_that_more_follows(operator):
    operator.run("for step in range(1, 12_002): trial.report(step=step, loss=1)\ntrial.flush()")
    assert [len(reports) for reports in operator.requests] == [1, 5000, 5000, 2000]
    assert [path.endswith("?more=true") for path in operator.paths] == [False, True, True, False]


def test_finish_sends_a_closing_result_and_lets_the_script_go_on(operator):
    assert operator.run("trial.report(step=3, loss=1); trial.finish(loss=0.5); print('saving')") == "saving\n"
    assert [(report.step, report.metrics, report.is_closing) for report in operator.reports] == [
        (3, {"loss": 1}, False),
        (3, {"loss": 0.5}, True),
    ]


def test_a_closing_result_is_left_in_the_termination_message_too(operator):
    operator.answer = lambda reports: UNAVAILABLE
    script = "for step in range(500): trial.report(step=step, loss=1)\ntrial.finish(loss=0.5)"
    operator.run(script, WAIT_SECONDS=0, EXIT_WAIT_SECONDS=0)
    left = json.loads(operator.termination_file.read_text())["rungwiseReports"]
    assert left[-1] == {"step": 499, "metrics": {"loss": 0.5}, "final": True}


def test_a_secondary_metric_that_comes_ahead_of_the_objective_is_sent_without_a_step(operator):
    script = """
        for epoch in range(2):
            trial.report(recall=epoch)
            trial.report(loss=1)
            trial.report(size=1)
    """
    operator.run(script, COUNTED_METRICS='["recall", "size"]')
    assert operator.steps == [None, 1, 1, None, 2, 2]
