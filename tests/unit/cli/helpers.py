"""Results to show, made by the engine from made-up learning curves."""

from pathlib import Path
from random import Random

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Report
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import moves, status, transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.outcomes import with_log
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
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


def save_run(root, given, value=lambda params, step: params["x"] + 1 / step, failing=(), trials=None, startup=0):
    """Plays a whole Tuning, one trial at a time, saves it as a local run does, and returns its Results.

    `value` gives the objective, all the metrics, or the message of a crash. A step takes a second.
    """
    stored = created(given)
    state = TuningState(Tuning.model_validate(stored))
    space, rng, now = Space(state.spec), Random(1), state.tuning.metadata.creation_timestamp
    folder = Folder(root, state.tuning.name)
    folder.create()
    for index in range(state.spec.max_trials if trials is None else trials):
        trial = moves.new_trial(state, space.draw(rng, Meter(10_000)))
        trial = trial.with_status(transitions.begin_attempt(state, trial, Placement(f"{trial.name}-1", 1), now))
        outcome = transitions.mark_running(trial.status, now, "node")
        if index in failing:
            outcome = transitions.fail_attempt(state, outcome, now + 1, Reason.ERROR, f"Exited with code 1: {MARKUP}")
            outcome = with_log(outcome, f"{MARKUP}\n{ESCAPES}")
        now += startup
        for step in range(1, 10):
            if outcome.phase is TrialPhase.RUNNING:
                now += 1
                if isinstance(metrics := value(trial.spec.params, step), str):
                    outcome = transitions.fail_attempt(state, outcome, now, Reason.ERROR, metrics)
                    continue
                if not isinstance(metrics, dict):
                    metrics = {state.spec.objective.metric: metrics, FORMULA: -1.5}
                outcome = apply_reports(state, trial.with_status(outcome), [Report(step, metrics)], now).status
        trial = trial.with_status(outcome if outcome.finished else transitions.succeed(state, outcome, now))
        state.put(trial)
        folder.save(created(trial.to_dict()))
    folder.save(stored | {"status": status.summarize(state, now).to_dict()})
    return Local(root).results(state.tuning.name)
