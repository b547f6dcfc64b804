"""Tuning: the object that a user applies, and its status."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from rungwise.api import API_VERSION, IMPORTED_ANNOTATION
from rungwise.api.base import Duration, FreeForm, JsonObject, Manifest, Metadata, Model, Step, Texts, Timestamp
from rungwise.api.reasons import TrialPhase, TuningPhase
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import LatestMetrics


class Condition(Model):
    type: Literal["Progressing", "Suspended", "Complete", "Failed"]
    """What the condition is about."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in a sentence."""
    last_transition_time: Timestamp
    """When its status last changed."""
    observed_generation: int
    """The generation of the spec that it was worked out from."""


class TrialCounts(Model):
    pending: int = 0
    """Waiting to run."""
    running: int = 0
    """Running."""
    paused: int = 0
    """Paused at a rung, or suspended."""
    succeeded: int = 0
    """Ran to the end."""
    pruned: int = 0
    """Stopped by the scheduler, or diverged."""
    failed: int = 0
    """Failed."""
    cancelled: int = 0
    """Stopped by a user or by the Tuning's end."""


class RungSummary(Model):
    step: Step
    """The rung."""
    bracket: int | None = None
    """Its bracket, from 0, when there are several."""
    trials: int
    """How many trials reached it."""
    passed: int
    """How many went on."""
    cutoff: float | None = None
    """The worst value that is good enough now."""


class Best(Model):
    trial: str
    """The best trial's name."""
    value: float
    """Its result, or under confirm the mean of its repeats."""
    step: Step
    """The step of that result."""
    params: JsonObject
    """Its parameters."""
    checkpoint: str | None = None
    """The checkpoint of that very step, if it saved one."""
    provisional: bool
    """True until a trial has run to the end."""
    metrics: LatestMetrics | None = None
    """The metrics of subjectTo and tradeOffs that belong to the value."""
    runs: int | None = None
    """Under confirm: of how many fresh runs the value is the mean."""
    cut_short: bool | None = None
    """Set if it was ended from outside after its last step, and gave no closing result."""
    trial_deleted: bool | None = None
    """Set if its Trial was deleted after the Tuning had ended."""


class FrontEntry(Model):
    trial: str
    """The trial's name."""
    params: JsonObject
    """Its parameters."""
    metrics: LatestMetrics
    """Every objective and every metric of subjectTo, at the step of its result."""
    step: Step
    """That step."""
    checkpoint: str | None = None
    """The checkpoint of that very step, if it saved one."""


class Finalist(Model):
    trial: str
    """The trial whose point was run again. For the baseline, its first run."""
    params: JsonObject
    """That point."""
    runs: int
    """How many fresh runs gave a result."""
    mean: float | None = None
    """Their mean."""
    low: float | None = None
    """The lower end of the mean's 95% interval. It takes two runs."""
    high: float | None = None
    """Its upper end."""
    search_value: float | None = None
    """Its result in the search, which is no part of the mean: it was picked for being good."""
    baseline: bool | None = None
    """Set for confirm.baseline."""
    diverged: int | None = None
    """How many fresh runs diverged."""
    infeasible: bool | None = None
    """Set if the means of the fresh runs do not meet objective.subjectTo."""
    metrics: LatestMetrics | None = None
    """The means of the metrics of subjectTo and tradeOffs."""
    step: Step | None = None
    """The step of its result in the search, or else in its first fresh run."""
    checkpoint: str | None = None
    """The checkpoint of that result, if it saved one."""


class OutcomeCount(Model):
    phase: TrialPhase
    """The trials' phase."""
    reason: str
    """Their reason."""
    trials: int
    """How many there are."""


class Tally(Model):
    outcomes: list[OutcomeCount]
    """Trials by phase and reason."""
    gpu_seconds: Annotated[
        dict[str, float], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    ]
    """GPU time by the phase of the trials that used it."""
    stalls: int
    """Attempts that stalled."""
    disruptions: int
    """Attempts that were disrupted."""


class DeletedAttempt(Model):
    pod: str
    """The reused pod that it ran in."""
    slot: int | None = None
    """Under trialsPerGpu: its place there."""
    since: Timestamp
    """Since when it held the GPU."""
    until: Timestamp
    """Until when."""


class BudgetStatus(Model):
    unit: Literal["gpuSeconds", "steps"]
    """What the other fields count."""
    total: float
    """spec.budget."""
    spent: float
    """How much of it has been used."""
    by_running_attempts: float | None = None
    """The part of that GPU time whose attempts have not ended."""
    as_of: Timestamp | None = None
    """Up to when those are counted."""
    by_deleted_trials: float | None = None
    """The part of that whose Trials have been deleted."""
    deleted_attempts: list[DeletedAttempt] | None = None
    """The latest 32 of those that ran in reused pods, so that their time there is charged to no other trial."""


class Downtime(Model):
    since: Timestamp
    """When it began."""
    until: Timestamp
    """When it ended."""


class Installed(Model):
    hash: str
    """A hash of the requirements and the image's name."""
    packages: list[str] = []
    """What pip has added to the image, with the versions that it chose."""


class Revision(Model):
    id: str
    """The fingerprint that its trials have."""
    first_index: int = 0
    """The first trial of the search that it belongs to. Revisions with the same one compete."""
    changes: str | None = None
    """How it differs from the one before."""
    image_digest: str | None = None
    """The digest of its training image, once a trial has shown it."""


class RevisionParts(Model):
    template: Texts = {}
    """Each part of the template that decides results. A long one is cut short, and ends in its hash."""
    fingerprints: Texts = {}
    """spec.fingerprints."""


class WarmStartSource(Model):
    tuning: str
    """An earlier Tuning."""
    results: int
    """How many of its results the sampler learns from."""
    revision: str | None = None
    """Set for an earlier revision of this Tuning."""
    trust: float | None = None
    """How well it predicts the results so far, from 0 to 1. At 0.2 or less it chooses no trial."""


class ArchiveStatus(Model):
    url: str
    """The chart's archive.url. The Tuning's folder is NAMESPACE/NAME/UID below it."""
    region: str | None = None
    """The S3 bucket's region, for readers who have none set."""
    pending: bool | None = None
    """Set until the Tuning has ended and everything of it is written."""
    gap: bool | None = None
    """Set if something could not be written, and was given up."""


class TuningStatus(Model):
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    phase: TuningPhase = TuningPhase.PENDING
    """Where the Tuning stands."""
    reason: str | None = None
    """What it is doing, what blocks it, or why it ended."""
    message: str | None = None
    """The same in words."""
    conditions: list[Condition] = []
    """Progressing, Suspended, Complete and Failed. Progressing is False whenever work is blocked."""
    trials: TrialCounts = TrialCounts()
    """Trials by phase."""
    scheduler: str | None = None
    """The scheduler in force. It is fixed when the search starts, so no upgrade changes it."""
    sampler: str | None = None
    """The search algorithm in force. No upgrade changes it either."""
    rungs: list[RungSummary] = []
    """Each rung of the scheduler."""
    best: Best | None = None
    """The winner so far. Trials that ran to the end outrank the others."""
    front: list[FrontEntry] | None = None
    """With tradeOffs: the finished trials that no other beats in every objective. At most 32, spread over all."""
    confirmation: list[Finalist] | None = None
    """Under confirm: each finalist and the baseline, the best first."""
    steps_used: Step = 0
    """Steps trained by all trials."""
    steps_saved: Step = 0
    """Steps that the present search's pruned trials lacked of a whole training, as long as those that completed."""
    gpu_seconds: float = 0
    """GPU time used by all trials."""
    gpu_seconds_saved: float = 0
    """The GPU time that stepsSaved would have taken, at the measured pace."""
    training_share: float | None = None
    """The share of the ended trials' GPU time that went to training steps, from 0 to 1."""
    budget: BudgetStatus | None = None
    """The budget and its use."""
    warm_start: list[WarmStartSource] | None = None
    """The earlier searches that the sampler learns from."""
    archive: ArchiveStatus | None = None
    """Where its whole logs and reports are kept."""
    warnings: list[str] = []
    """Warnings about the result, and other things that are wrong but block nothing. A healthy run has none."""
    advice: list[str] = []
    """What could be set up better, but does not affect the result."""
    progress_timeout: Duration | None = None
    """The progressTimeout in force, set or learned."""
    accepted_spec: FreeForm | None = None
    """The last accepted spec, without what only new trials need. It stays in force while an edit is refused."""
    revisions: list[Revision] | None = None
    """The latest 16 accepted revisions of what trials run. The last one is in force."""
    revision_parts: RevisionParts | None = None
    """What that one is made of, so that a change can be named."""
    installed: Installed | None = None
    """What spec.requirements has resolved to. Every trial gets these versions."""
    budget_from: int | None = None
    """The first trial that the budget pays for, once a change has restarted the search."""
    spec_locked: bool = False
    """True once an objective value is stored. From then on the fields that define the search cannot change."""
    search_hash: str | None = None
    """A hash of those fields, with the ranges, choices and initial points."""
    meaning_hash: str | None = None
    """The same without these, which may change."""
    first_index: int = 0
    """The first trial of the present search. Earlier ones ran before it started over, and do not compete."""
    next_index: int = 0
    """The index that the next trial gets."""
    initial_points_run: list[str] | None = None
    """A hash of each initial point that has run, so that it does not run again when its Trial is deleted."""
    repeats_started: int = 0
    """How many Trials of the present search are repeats, which maxTrials does not count."""
    search_ended_with: str | None = None
    """endedWith, as of the latest repeat's start. Until it changes, the search leaves room for one more finalist."""
    started_at: Timestamp | None = None
    """When the Tuning first ran."""
    finished_at: Timestamp | None = None
    """When it ended."""
    ended_with: str | None = None
    """A hash of the fields that could give it more to do. The ending stands until one changes or a trial is retried."""
    tally: Tally | None = None
    """Set at the end, so that the Tuning's metrics need none of its Trials."""
    origin_uid: str | None = Field(default=None, max_length=64, pattern=r"^[A-Za-z0-9-]+$")
    """For a restored Tuning: the UID that it first had, which names its checkpoint folder and seeds its search."""
    active_seconds: float = 0
    """Time counted toward spec.timeout before activeSince."""
    active_since: Timestamp | None = None
    """Since when the clock of spec.timeout has been running."""
    downtime: list[Downtime] | None = None
    """For a local run: times when nothing could run, which count for no budget and no timeout. At most 64."""

    @property
    def trials_started(self) -> int:
        """What counts toward maxTrials."""
        return self.next_index - self.first_index - self.repeats_started

    @property
    def finished(self) -> bool:
        return self.phase in (TuningPhase.SUCCEEDED, TuningPhase.FAILED)


class Tuning(Model):
    """A hyperparameter search. Each trial runs in a pod of its own, and the losers' pods are deleted early."""

    metadata: Metadata
    spec: TuningSpec
    """What to search, and how."""
    status: TuningStatus = Field(default_factory=TuningStatus)
    """Progress and the winner."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def origin_uid(self) -> str:
        return self.status.origin_uid or self.metadata.uid

    @property
    def is_imported(self) -> bool:
        """True if another tool ran its trials, with code that we do not have."""
        return IMPORTED_ANNOTATION in (self.metadata.annotations or {})

    def to_dict(self) -> Manifest:
        """The manifest, with a status only once the operator has written one."""
        status = {"status": self.status.to_dict()} if self.status.reason else {}
        parts = {"metadata": self.metadata.to_dict(), "spec": self.spec.to_dict(), **status}
        return {"apiVersion": API_VERSION, "kind": "Tuning", **parts}
