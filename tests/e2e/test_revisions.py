"""Changes of code and data, and ambiguous results, through `kubectl apply` and the command."""

import json
import re

import pytest

from tests.e2e.cases import in_order, script, wait_blocked, wait_succeeded
from tests.e2e.harness import TOOLBOX, TRAINER, run, tuning
from tests.e2e.test_backups import rungwise

BY_WEEK = script("trial.finish(loss=abs(trial.params()['x'] - float(os.environ['BEST'])) + float(os.environ['BEST']))")


def weekly(best):
    manifest = tuning("weekly", BY_WEEK, **in_order([0.2, 0.8]))
    manifest["spec"]["template"]["spec"]["containers"][0].setdefault("env", []).append({"name": "BEST", "value": best})
    return manifest


@pytest.mark.exclusive
@pytest.mark.slow
def test_new_data_waits_for_an_answer_through_a_restart_of_the_operator(ns, cluster):
    ns.apply(weekly("0.2"))
    assert wait_succeeded(ns, "weekly")["revisions"][0]["imageDigest"].startswith("sha256:")
    ns.apply(weekly("0.8"))
    message = wait_blocked(ns, "weekly", "RevisionChanged")["message"]
    assert "the variable BEST changed from 0.2 to 0.8" in message
    cluster.restart_operator()
    answer = json.loads(re.search(r"\{.*\}", message)[0])
    assert len(ns.trials()) == 2
    ns.patch("Tuning", "weekly", {"spec": {"revisionAnswer": answer}})
    best = wait_succeeded(ns, "weekly")["best"]
    assert (best["params"], best["value"], len(ns.trials())) == ({"x": 0.8}, 0.8, 4)


def test_run_names_the_shipped_file_that_changed_and_applies_nothing(ns, tmp_path):
    def submit(offset, *options, trials=1):
        manifest = tuning("shipped", "", maxTrials=trials)
        manifest["spec"]["template"]["spec"]["containers"][0] |= {"command": ["python3", "train.py"], "args": []}
        (tmp_path / "tuning.yaml").write_text(json.dumps(manifest))
        (tmp_path / "train.py").write_text(f"import rungwise_trial as t\nt.finish(loss={offset} + t.params()['x'])")
        return rungwise(ns, "run", tmp_path / "tuning.yaml", "--code", tmp_path, "-n", ns.name, *options, check=False)

    assert (submit(0).returncode, submit(0, trials=2).returncode) == (0, 0)
    before, refused = ns.tuning("shipped")["spec"], submit(5)
    assert refused.returncode == 5 and "train.py changed" in " ".join(refused.stderr.split())
    assert ns.tuning("shipped")["spec"] == before
    assert submit(5, "--on-change", "restart").returncode == 0
    assert ns.tuning("shipped")["status"]["best"]["value"] >= 5


def test_two_kinds_of_line_stop_the_search_and_the_named_edit_carries_on(ns):
    body = script("print('train loss=0.1'); print('val loss=0.5')")
    ns.apply(tuning("printed", body, metrics={"source": "stdout"}, maxTrials=2))
    assert 'objective.metric to "train loss" or "val loss"' in wait_blocked(ns, "printed", "AmbiguousResult")["message"]
    ns.patch("Tuning", "printed", {"spec": {"objective": {"metric": "val loss"}}})
    assert wait_succeeded(ns, "printed")["best"]["value"] == 0.5


def test_run_fails_with_the_blocker_when_asked_to(ns, tmp_path):
    (tmp_path / "tuning.json").write_text(json.dumps(tuning("stuck", "", pod={"serviceAccountName": "missing"})))
    done = rungwise(ns, "run", tmp_path / "tuning.json", "-n", ns.name, "--fail-if-blocked", "3s", check=False)
    assert done.returncode == 6 and "MissingServiceAccount" in done.stderr


def printing(name, lines, objective=None, metrics=None, **spec):
    objective = {"metric": "loss", "mode": "min"} | (objective or {})
    options = {"objective": objective, "metrics": {"source": "stdout", **(metrics or {})}, "args": ["$(params.x)"]}
    return tuning(name, script(f"x = float(sys.argv[1])\n{lines}"), **options, **in_order([0.25, 0.75]), **spec)


@pytest.mark.slow
@pytest.mark.exclusive
def test_every_kind_of_question_outlives_the_operator_and_its_answer_gives_the_true_winner(ns, cluster):
    batches = "for m in (x + 1, x): print(f'[0/7] loss: 9 (9)\\n[7/7] loss: {1 - x} ({m})')"
    phases = "for e in (1, 2): print(f'epoch {e}\\ntrain acc: {x}\\nval acc: {1 - x}')"
    dropped = "x = trial.params()['x']; trial.report(step=1, loss=1 - x); trial.{}(loss=x)"
    misnamed = "import rungwise_trial as trial\ntrial.finish(loss=trial.params({{'y': 0}})['{}'])"
    from_a_file = {"command": ["sh", "-c", "printenv SCRIPT > train.py; python train.py"]}

    def with_pattern(message):
        return printing("batches", batches, metrics={"pattern": json.loads(re.search(r'to (".*")\.', message)[1])})

    def reporting(name, source, **options):
        return tuning(name, source, **in_order([0.25, 0.75]), **options)

    units = "print('time:', '250 ms' if x < 0.5 else '0.75 s')"
    asked_and_answered = [
        (printing("batches", batches), with_pattern),
        (printing("phases", phases, {"metric": "acc", "mode": "max"}, {"step": "epoch"}),
         printing("phases", phases, {"metric": "val acc", "mode": "max"}, {"step": "epoch"})),
        (printing("mode", "print('loss:', x)", {"mode": "max"}), printing("mode", "print('loss:', x)")),
        (printing("units", units, {"metric": "time"}),
         printing("units", units, {"metric": "time"}, {"units": {"time": "s"}})),
        (reporting("dropped", script(dropped.format("report")), maxSteps=1),
         reporting("dropped", script(dropped.format("finish")), maxSteps=1)),
        (reporting("misnamed", misnamed.format("y"), main=from_a_file),
         reporting("misnamed", misnamed.format("x"), main=from_a_file)),
    ]  # fmt: skip
    for asked, _ in asked_and_answered:
        ns.apply(asked)
    ns.apply(
        printing("exponent", "print('loss:', 7.5e-5 if x < 0.5 else 0.4)", metrics={"pattern": r"(\w+): ([\d.]+)"})
    )
    by_name = {"step": "global_step", "pattern": r"loss=\[([^\]]+)"}
    ns.apply(printing("steps", "print(f'global_step=400, loss=[{x}]')", metrics=by_name, maxSteps=400))
    names = [asked["metadata"]["name"] for asked, _ in asked_and_answered]
    messages = [wait_blocked(ns, name, "AmbiguousResult")["message"] for name in names]
    cluster.restart_operator()

    for name, message, (_, answered) in zip(names, messages, asked_and_answered, strict=True):
        assert "best" not in ns.wait_finished(name)["status"] and wait_blocked(ns, name, "AmbiguousResult")
        ns.apply(answered(message) if callable(answered) else answered)
    winners = {name: wait_succeeded(ns, name)["best"] for name in [*names, "exponent", "steps"]}
    assert {name: best["params"]["x"] for name, best in winners.items()} == dict.fromkeys(winners, 0.25)
    assert (winners["exponent"]["value"], winners["steps"]["step"]) == (7.5e-5, 400)


@pytest.mark.slow
@pytest.mark.exclusive
def test_a_tag_that_moves_is_a_change_through_a_restart_of_the_operator(ns, cluster):
    def point_at(image):
        run(*cluster.node_command("tag", image, tag))

    tag = f"localhost/rungwise/{ns.name}:latest"
    options = {"main": {"image": tag, "imagePullPolicy": "Never", "command": ["python", "-c", BY_WEEK]}}
    options["pod"] = {"nodeSelector": {"rungwise.dev/development-node": "1"}}
    point_at(TOOLBOX)
    ns.apply(tuning("moved", "", env={"BEST": "0"}, **options))
    wait_succeeded(ns, "moved")
    point_at(TRAINER)
    ns.patch("Tuning", "moved", {"spec": {"maxTrials": 2}})
    assert "now has the digest" in wait_blocked(ns, "moved", "RevisionChanged")["message"]
    cluster.restart_operator()
    answer = json.loads(re.search(r"\{.*\}", wait_blocked(ns, "moved", "RevisionChanged")["message"])[0])
    ns.patch("Tuning", "moved", {"spec": {"revisionAnswer": answer}})
    status, (first, *_) = wait_succeeded(ns, "moved"), ns.trials()
    winner = ns.get("TuningTrial", status["best"]["trial"])["status"]
    assert winner["imageDigest"] == status["revisions"][-1]["imageDigest"] != first["status"]["imageDigest"]
