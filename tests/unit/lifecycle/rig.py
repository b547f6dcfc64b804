"""A TuningState driven by hand, with a clock that the test moves."""

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import moves, outcomes, transitions
from rungwise.lifecycle.attempt import Placement
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.state_machine import Observed, next_step
from rungwise.lifecycle.status import summarize
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.pods.attempts import view_attempt
from rungwise.pods.status import ContainerExit, PodView
from rungwise.schedulers.base import Start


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


def spec_of(**fields):
    return TuningSpec.model_validate(manifest(**fields)["spec"])


def pod(**facts):
    return PodView(**{"name": "pod", "uid": "pod-uid", "container": "main", "node": "node", "started_at": 1} | facts)


def exited(code, reason="", **facts):
    return pod(exit=ContainerExit("main", code, reason, facts.pop("message", "")), over=True, **facts)


class Rig:
    def __init__(self, **spec):
        self.state = TuningState(Tuning.model_validate(manifest(**spec)))
        self.now = 1000.0

    def __getitem__(self, index):
        return self.state.trials[index].status

    def store(self, index, status):
        """Through JSON, as the API server would give it back."""
        self.state.put(Trial.model_validate(self.state.trials[index].with_status(status).to_dict()))

    def start(self, params=None, move=None):
        return self.make(move or Start(), params or {"x": 0.5})

    def make(self, move, params):
        trial = moves.carry_out(self.state, move, self.now, params)
        self.state.put(trial)
        if trial.index in self.state.slots.active:
            self.begin(trial.index)
        return trial.index

    def unstarted(self, index):
        return transitions.begin_attempt(self.state, self.state.trials[index], Placement("pod", 1), self.now)

    def begin(self, index):
        self.store(index, transitions.mark_running(self.unstarted(index), self.now))

    def send(self, index, *reports, **options):
        applied = apply_reports(self.state, self.state.trials[index], reports, self.now, **options)
        self.store(index, applied.status)
        return applied.verdict

    def report(self, index, step, loss=None, checkpoint=None, **metrics):
        return self.send(index, Report(step, metrics | ({} if loss is None else {"loss": loss}), checkpoint)).action

    def end(self, index, view=None, log=""):
        trial = self.state.trials[index]
        ended = view_attempt(view or exited(0), trial.spec.params, log)
        self.store(index, outcomes.conclude(self.state, trial, ended, self.now))
        return self[index].reason

    def disrupt(self, index):
        self.store(index, outcomes.disrupt(self.state, self[index], self.now, "Evicted."))
        self.begin(index)

    def step(self, index, view, log=None, **observed):
        trial = self.state.trials[index]
        step = next_step(self.state, trial, Observed(self.now, view_attempt(view, trial.spec.params, log), **observed))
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
                self.make(move, {"x": chance.random()})
            if not state.slots.active:
                return
            index = chance.choice(sorted(state.slots.active))
            step = (self[index].step or 0) + 1
            if chance.random() < fail_chance:
                self.store(index, transitions.end_attempt(state, self[index], 0, TrialPhase.FAILED, Reason.ERROR, ""))
            else:
                action = self.report(index, step, loss_of(state.trials[index], step), f"{index}@{step}")
                if action is Action.CONTINUE and step >= end:
                    self.end(index)
            yield
