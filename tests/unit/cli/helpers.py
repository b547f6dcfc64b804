"""Results to show, made by the engine from made-up learning curves."""

from pathlib import Path
from random import Random

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report
from rungwise.api.tuning import Tuning
from rungwise.engine import plan, reports, status, transitions
from rungwise.engine.exits import with_log
from rungwise.engine.study import Study
from rungwise.local.folder import Folder, created
from rungwise.sdk import Local
from rungwise.search import Space
from rungwise.search.sandbox import Meter

ROOT = Path(__file__).resolve().parents[3]
MARKUP = "</title></svg></script><img src=x onerror=alert(1)>[bold red]"
ESCAPES = "\x1b]0;title\x07\x1b[2J\u202e\n"
FORMULA = "=HYPERLINK(A1)"


def manifest(name="demo", **spec):
    container = {"name": "main", "image": "none", "command": ["true"], "resources": {"limits": {"memory": "1Gi"}}}
    defaults = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": [{"name": "x", "float": {"min": 0, "max": 1}}, {"name": "idle", "float": {"min": 0, "max": 1}}],
        "maxSteps": 9,
        "maxTrials": 30,
        "template": {"spec": {"containers": [container]}},
    }
    return {
        "apiVersion": "rungwise.dev/v1alpha1",
        "kind": "Tuning",
        "metadata": {"name": name},
        "spec": defaults | spec,
    }


def hostile_manifest():
    parameters = [
        {"name": "x", "float": {"min": 0, "max": 1}},
        {"name": "text", "choice": [MARKUP, ESCAPES, FORMULA]},
    ]
    return manifest("hostile", parameters=parameters, objective={"metric": MARKUP, "mode": "min"})


def save_run(root, given, value=lambda params, step: params["x"] + 1 / step, failing=(), trials=None):
    """Plays a whole Tuning, one trial at a time, saves it as a local run does, and returns its Results."""
    stored = created(given)
    study = Study(Tuning.model_validate(stored))
    space, rng, now = Space(study.spec), Random(1), study.tuning.metadata.creation_timestamp
    folder = Folder(root, study.tuning.name)
    folder.create()
    for index in range(study.spec.max_trials if trials is None else trials):
        trial = plan.new_trial(study, space.draw(rng, Meter(10_000)))
        trial = trial.with_status(transitions.begin_attempt(study, trial, f"{trial.name}-1", now))
        state = transitions.mark_running(trial.status, now, "node")
        if index in failing:
            state = transitions.fail_attempt(study, state, now + 1, Reason.ERROR, f"Exited with code 1: {MARKUP}")
            state = with_log(state, f"{MARKUP}\n{ESCAPES}")
        for step in range(1, 10):
            if state.phase is TrialPhase.RUNNING:
                now += 1
                metrics = {study.spec.objective.metric: value(trial.spec.params, step), FORMULA: -1.5}
                state = reports.apply_reports(study, trial.with_status(state), [Report(step, metrics)], now).status
        trial = trial.with_status(state if state.finished else transitions.succeed(study, state, now))
        study.put(trial)
        folder.save(created(trial.to_dict()))
    folder.save(stored | {"status": status.summarize(study, now).to_dict()})
    return Local(root).results(study.tuning.name)
