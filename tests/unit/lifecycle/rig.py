"""A TuningState driven by hand, with a clock that the test moves."""

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import moves, outcomes, transitions
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.state_machine import Observed, next_step
from rungwise.lifecycle.status import summarize
from rungwise.pods.status import Exit, PodView
from rungwise.results.fold import apply_reports
from rungwise.schedulers.base import Clone, Prune, Resume


def manifest(**spec):
    defaults = {
        "objective": {"metric": "loss", "mode": "min"},
        "parameters": [{"name": "x", "float": {"min": 0, "max": 1}}],
        "maxTrials": 1000,
        "parallelism": 1000,
        "template": {"spec": {"containers": [{"name": "main", "image": "train"}]}},
    }
    metadata = {"name": "test", "namespace": "ns", "uid": "uid", "generation": 1, "resourceVersion": "1"}
    return {"apiVersion": "rungwise.dev/v1alpha1", "kind": "Tuning", "metadata": metadata, "spec": defaults | spec}


def pod(**facts):
    return PodView(**{"name": "pod", "uid": "pod-uid", "container": "main", "node": "node", "started_at": 1} | facts)


def exited(code, reason="", **facts):
    return pod(exit=Exit("main", code, reason, facts.pop("message", "")), over=True, **facts)


class Rig:
    def __init__(self, **spec):
        self.state = TuningState(Tuning.model_validate(manifest(**spec)))
        self.now = 1000.0

    def __getitem__(self, index):
        return self.state.trials[index].status

    def store(self, index, status):
        """Through JSON, as the API server would give it back."""
        self.state.put(Trial.model_validate(self.state.trials[index].with_status(status).to_dict()))

    def start(self, params=None, clone=None):
        trial = moves.new_trial(self.state, params or {"x": 0.5}, clone)
        self.state.put(trial)
        self.begin(trial.index)
        return trial.index

    def begin(self, index):
        status = transitions.begin_attempt(self.state, self.state.trials[index], "pod", self.now)
        self.store(index, transitions.mark_running(status, self.now))

    def send(self, index, *reports, **options):
        applied = apply_reports(self.state, self.state.trials[index], reports, self.now, **options)
        self.store(index, applied.status)
        return applied.verdict

    def report(self, index, step, loss=None, checkpoint=None, **metrics):
        return self.send(index, Report(step, metrics | ({} if loss is None else {"loss": loss}), checkpoint)).action

    def end(self, index, view=None, log=""):
        self.store(index, outcomes.conclude(self.state, self.state.trials[index], view or exited(0), log, self.now))
        return self[index].reason

    def disrupt(self, index):
        self.store(index, outcomes.disrupt(self.state, self[index], self.now, "Evicted."))
        self.begin(index)

    def step(self, index, view, **observed):
        step = next_step(self.state, self.state.trials[index], Observed(self.now, view, **observed))
        if isinstance(step, TrialStatus):
            self.store(index, step)
        return step

    def summary(self):
        return summarize(self.state, self.now)

    def play(self, chance, loss_of, fail_chance=0):
        """Runs the whole Tuning, one step of one random trial at a time. Yields after each."""
        state, end = self.state, self.state.spec.max_steps
        while True:
            while move := moves.next_move(state, self.now):
                if isinstance(move, Resume):
                    self.store(move.index, transitions.admit(self[move.index]))
                    self.begin(move.index)
                elif isinstance(move, Prune):
                    self.store(move.index, transitions.prune_paused(state, self[move.index], self.now, move.why))
                else:
                    self.start({"x": chance.random()}, move if isinstance(move, Clone) else None)
            if not state.active:
                return
            index = chance.choice(sorted(state.active))
            step = (self[index].step or 0) + 1
            if chance.random() < fail_chance:
                self.store(index, transitions.end_attempt(self[index], 0, TrialPhase.FAILED, Reason.ERROR, ""))
            else:
                action = self.report(index, step, loss_of(state.trials[index], step), f"{index}@{step}")
                if action is Action.CONTINUE and step >= end:
                    self.end(index)
            yield
