"""A Study driven by hand, with a clock that the test moves."""

from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.report import Action, Report
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Tuning
from rungwise.engine import exits, plan, transitions
from rungwise.engine.attempts import Sight, next_step
from rungwise.engine.podview import Exit, PodView
from rungwise.engine.reports import apply_reports
from rungwise.engine.status import summarize
from rungwise.engine.study import Study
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
        self.study = Study(Tuning.model_validate(manifest(**spec)))
        self.now = 1000.0

    def __getitem__(self, index):
        return self.study.trials[index].status

    def store(self, index, status):
        """Through JSON, as the API server would give it back."""
        self.study.put(Trial.model_validate(self.study.trials[index].with_status(status).to_dict()))

    def start(self, params=None, clone=None):
        trial = plan.new_trial(self.study, params or {"x": 0.5}, clone)
        self.study.put(trial)
        self.begin(trial.index)
        return trial.index

    def begin(self, index):
        status = transitions.begin_attempt(self.study, self.study.trials[index], "pod", self.now)
        self.store(index, transitions.mark_running(status, self.now))

    def send(self, index, *reports, **options):
        applied = apply_reports(self.study, self.study.trials[index], reports, self.now, **options)
        self.store(index, applied.status)
        return applied.verdict

    def report(self, index, step, loss=None, checkpoint=None, **metrics):
        return self.send(index, Report(step, metrics | ({} if loss is None else {"loss": loss}), checkpoint)).action

    def end(self, index, view=None, log=""):
        self.store(index, exits.conclude(self.study, self.study.trials[index], view or exited(0), log, self.now))
        return self[index].reason

    def disrupt(self, index):
        self.store(index, exits.disrupt(self.study, self[index], self.now, "Evicted."))
        self.begin(index)

    def step(self, index, view, **sight):
        step = next_step(self.study, self.study.trials[index], Sight(self.now, view, **sight))
        if isinstance(step, TrialStatus):
            self.store(index, step)
        return step

    def summary(self):
        return summarize(self.study, self.now)

    def play(self, chance, loss_of, fail_chance=0):
        """Runs the whole Tuning, one step of one random trial at a time. Yields after each."""
        study, end = self.study, self.study.spec.max_steps
        while True:
            while move := plan.next_move(study, self.now):
                if isinstance(move, Resume):
                    self.store(move.index, transitions.admit(self[move.index]))
                    self.begin(move.index)
                elif isinstance(move, Prune):
                    self.store(move.index, transitions.prune_paused(study, self[move.index], self.now, move.why))
                else:
                    self.start({"x": chance.random()}, move if isinstance(move, Clone) else None)
            if not study.active:
                return
            index = chance.choice(sorted(study.active))
            step = (self[index].step or 0) + 1
            if chance.random() < fail_chance:
                self.store(index, transitions.end_attempt(self[index], 0, TrialPhase.FAILED, Reason.ERROR, ""))
            else:
                action = self.report(index, step, loss_of(study.trials[index], step), f"{index}@{step}")
                if action is Action.CONTINUE and step >= end:
                    self.end(index)
            yield
