"""TuningTrial: one point of the search and all that became of it."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from rungwise.api import API_VERSION
from rungwise.api.base import JsonObject, Manifest, Metadata, Model, Step, Timestamp
from rungwise.api.reasons import FINISHED_PHASES, TrialPhase

MAX_TRIAL_BYTES = 16 * 1024
MAX_GPUS = 16

Metrics = dict[str, float | str]
"""NaN and infinities are strings."""
LatestMetrics = Annotated[Metrics, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
Curves = Annotated[dict[str, str], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]


def unpack(curve: str | None) -> list[tuple[float, float]]:
    pairs = (pair.split(":") for pair in (curve or "").split())
    return [(float(step), float(value)) for step, value in pairs]


class Parent(Model):
    trial: str
    """The trial whose checkpoint the clone starts from."""
    step: Step
    """The step of that checkpoint."""
    checkpoint: str
    """Its path or URI."""


class TrialSpec(Model):
    index: int = Field(ge=0)
    """The trial's number within its Tuning, from 0. It is never reused."""
    params: JsonObject
    """The active parameters."""
    parent: Parent | None = None
    """For a pbt clone: where it starts."""
    repeat_of: str | None = None
    """Under confirm: the trial whose point it runs again."""
    baseline: bool | None = None
    """Set if it runs confirm.baseline."""
    stop: bool | None = None
    """Set it to cancel the trial."""
    retry: int | None = Field(default=None, ge=0)
    """Raise it by one to run a failed or cancelled trial again."""


class CurvePoint(Model):
    step: Step
    """The step that was reported."""
    value: float
    """The objective there."""
    checkpoint: str | None = None
    """The checkpoint of this very step, if it saved one."""
    metrics: LatestMetrics | None = None
    """The metrics of subjectTo and tradeOffs that came for this very step."""


class RungResult(Model):
    step: Step
    """The rung."""
    value: float
    """The first objective at or past it."""
    metrics: LatestMetrics | None = None
    """The metrics of subjectTo and tradeOffs there."""
    cutoff: float | None = None
    """The worst value that would have passed when the trial was judged."""
    rank: int
    """The trial's place at the rung when it was judged, from 1."""
    of: int
    """How many values the rung held then, this one included. With subjectTo or tradeOffs, only comparable ones."""
    passed: bool
    """Whether the trial went on from this rung."""
    late: bool | None = None
    """Set if it missed the cut-off, but had trained to the next rung or its end before it could be told."""
    projected: float | None = None
    """Under forecast: the best value so far, carried on along its trend. Trials are compared by it."""
    chance: float | None = None
    """Under forecast: its chance to beat the leader when it was judged."""
    chance_needed: float | None = None
    """The least chance that would have been worth its remaining steps."""
    resumed: str | None = None
    """Under forecast: why it was taken up again after it had been stopped here."""
    to_finish: bool | None = None
    """Set if it was taken up with the end of the budget, and no later rung stops it."""
    saved: CurvePoint | None = None
    """Under pbt: the checkpoint that a clone would start from. Only the latest two rungs keep it."""


class RestorePoint(Model):
    step: Step
    """The step of the latest checkpoint."""
    last: CurvePoint | None = None
    """What `last` goes back to."""
    best: CurvePoint | None = None
    """What `best` goes back to."""
    paired: CurvePoint | None = None
    """What `pairing.result` goes back to."""


class Pairing(Model):
    steps: Annotated[
        dict[str, Step], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    ] = {}
    """The step of the latest value of each metric of subjectTo and tradeOffs."""
    varying: list[str] = []
    """Those whose value has changed. Each value then counts only for its own step."""
    leading: list[str] = []
    """Those that come without a step, and ahead of the objective that they belong to."""
    ahead: list[str] = []
    """Those of them whose latest value waits for its objective."""
    offset: list[str] = []
    """Those that came alone for step 0 and for the first step. If the last step has none, their steps are unclear."""
    result: CurvePoint | None = None
    """The last or the best step that has its own value of every varying metric."""


class Attempt(Model):
    pod: str
    """The pod's name. Further pods have their rank behind it."""
    nodes: int | None = None
    """How many pods it has, if several."""
    placed: bool | None = None
    """Set once all of those have a node."""
    slot: int | None = None
    """Under trialsPerGpu: its place in the pod, from 0."""
    share: float | None = None
    """Under trialsPerGpu: its part of the GPU's time. It is an estimate until the attempt has ended."""
    gpus: int = 0
    """The GPUs that its pods ask for."""
    created_at: Timestamp
    """When the attempt was decided on."""
    started_at: Timestamp | None = None
    """When the training container was first known to run."""
    reported_at: Timestamp | None = None
    """When a report was last stored."""
    blocked_at: Timestamp | None = None
    """Since when its node has been unable to start it."""
    ended_at: Timestamp | None = None
    """When the attempt's outcome was stored."""
    node: str | None = None
    """Where it ran."""
    restore_from: str | None = None
    """The checkpoint that it starts from."""
    restore_step: Step | None = None
    """The step of that checkpoint."""
    held_since: Timestamp | None = None
    """Since when the GPU was held for it: its pod had a node, or a reused pod was free. GPU time counts from then."""
    released_at: Timestamp | None = None
    """When its pod gave up the GPU. Of the attempts in a reused pod, only the last has it."""
    first_step: Step | None = None
    """The step of its first objective, from which secondsPerStep is measured."""
    first_step_at: Timestamp | None = None
    """When that was stored."""
    startup_seconds: float | None = None
    """How long it held its GPU before it began to train. It takes two reports to tell."""
    final_at: Timestamp | None = None
    """When its final result was stored, or its closing result if it has one."""
    interrupted_at: Timestamp | None = None
    """Since when it is known to have been asked to end, by an eviction or a signal."""
    closing_lost: bool | None = None
    """Set if its closing result came after a signal, and so did not count."""
    steps_after_final: list[Step] | None = None
    """The first 3 steps that it reported beyond its final one."""
    told_to_stop_at: Timestamp | None = None
    """When it was told to stop, for training on after its final result. It has the pod's grace period from then."""
    log_cursor: str | None = None
    """With stdout metrics: the last line that was counted."""
    log_context: str | None = None
    """With stdout metrics: what the lines up to there mean for later ones, such as the present step."""
    log_saved: bool | None = None
    """Whether logTail is from this attempt, so that its pod may go."""

    @property
    def pods(self) -> list[str]:
        return [self.pod, *(f"{self.pod}-{rank}" for rank in range(1, self.nodes or 1))]

    @property
    def gpus_per_pod(self) -> int:
        return self.gpus // (self.nodes or 1)

    @property
    def holds_since(self) -> float | None:
        """A report can show that the attempt runs before its pod has shown since when it has a node."""
        return min(filter(None, [self.held_since, self.started_at]), default=None)

    @property
    def devices(self) -> float:
        """An attempt without a GPU counts as if it had one."""
        return max(1, self.gpus) * (self.share or 1)

    @property
    def gpus_held(self) -> float:
        return self.gpus * (self.share or 1)


class Run(Model):
    started_at: Timestamp
    """When the attempt started to run."""
    ended_at: Timestamp
    """When it ended."""
    node: str | None = None
    """Where it ran."""
    reason: str
    """Why it ended."""
    startup_seconds: float | None = None
    """How long it held its GPU before it began to train."""
    attempt: int | None = None
    """Its number, from 1."""
    pod: str | None = None
    """Its pod's name."""
    slot: int | None = None
    """Under trialsPerGpu: its place in that pod."""


class GpuUse(Model):
    index: int = Field(ge=0, le=MAX_GPUS - 1)
    """Its place among the trial's GPUs, from 0."""
    samples: int = Field(ge=1, le=2**53)
    """How often it was read: once a second."""
    utilization: float | None = Field(default=None, ge=0, le=1)
    """The share of that time in which it ran a kernel. A MIG slice has none."""
    peak_memory: int = Field(ge=0, le=2**53)
    """The most bytes that were in use. Under trialsPerGpu, both figures include the neighbours."""
    memory: int = Field(ge=1, le=2**53)
    """The bytes that it has."""


class Rejection(Model):
    node: str
    """The node that rejected the latest pod."""
    at: Timestamp
    """When."""
    times: int
    """How many pods in a row were rejected. The wait before the next doubles with each."""


class TrialStatus(Model):
    phase: TrialPhase = TrialPhase.PENDING
    """Where the trial stands."""
    reason: str | None = None
    """Why it ended, or what it waits for."""
    message: str | None = None
    """The same in words, with the numbers."""
    step: Step | None = None
    """The latest step of the objective."""
    value: float | None = None
    """The trial's result so far: closing if there is one, else last or best, as objective.select says."""
    last: CurvePoint | None = None
    """The latest objective."""
    best: CurvePoint | None = None
    """The best objective."""
    former_bests: list[CurvePoint] | None = None
    """The latest 3 values that `best` held before. A checkpoint that is reported late may rewind to one."""
    final: bool | None = None
    """Whether the trial has its final result: it reached maxSteps, met the target or gave a closing result."""
    closing: CurvePoint | None = None
    """The result that the trial reported with `final: true`."""
    pairing: Pairing | None = None
    """With subjectTo or tradeOffs: which step each value of their metrics belongs to."""
    metrics: LatestMetrics = {}
    """The latest value of each metric. NaN and infinities are strings."""
    attributes: JsonObject | None = None
    """The latest texts and booleans that a tuned function gave beside its metrics: at most 1 KiB."""
    gpus: list[GpuUse] | None = None
    """What its first 16 NVIDIA GPUs did in the latest attempt, as the client sampled them in the pods that report."""
    rungs: list[RungResult] = []
    """The judgment at each rung that the trial reached."""
    curve: str | None = None
    """The objective as space-separated step:value pairs, thinned to at most 128."""
    history: Curves | None = None
    """The same for each metric of metrics.history: at most 64 pairs each, and 4 KiB together."""
    reports: int | None = None
    """How many reports were stored while an archive, or a local folder, kept them all."""
    checkpoint: str | None = None
    """The latest checkpoint, from which a new attempt starts."""
    restore_point: RestorePoint | None = None
    """What a new attempt rewinds to."""
    files: Literal["Removing", "Removed"] | None = None
    """Set when checkpoints.keep has given up the trial's folder."""
    attempts: int = 0
    """How many attempts have begun."""
    attempt: Attempt | None = None
    """The latest attempt."""
    runs: list[Run] = []
    """When and where the latest 8 attempts ran."""
    revision: str | None = None
    """A fingerprint of what the latest attempt ran: image, command, arguments, variables, volumes and code."""
    image_digest: str | None = None
    """The digest of the training container's image in that attempt."""
    search_hash: str | None = None
    """The Tuning's meaningHash when it ran. A restored Tuning adopts only Trials with its own."""
    template_hash: str | None = None
    """A hash of the template, GPUs and shared memory that the latest attempt ran with."""
    constraints_hash: str | None = None
    """A hash of the constraints that held when the latest attempt began."""
    exit_code: int | None = None
    """The training container's exit code, if its exit ended the attempt."""
    log_tail: str | None = None
    """The end of the log of the latest attempt that ended: at most 4 KiB."""
    warnings: list[str] = []
    """What looked wrong but did not end the trial."""
    warning_codes: list[str] | None = None
    """What each of the warnings is about, in one word and in the same order."""
    omit_null: bool | None = None
    """Set once the script has refused a null in its arguments. Later attempts leave those out."""
    retries_used: int = 0
    """Attempts counted toward failurePolicy.retries."""
    disruptions: int = 0
    """Attempts that were disrupted."""
    rejection: Rejection | None = None
    """Set while nodes reject the trial's pods, until one starts."""
    releases: int | None = None
    """How many attempts in a row were released because only some of their pods got a node."""
    runs_alone: bool | None = None
    """Set once it has run out of memory beside other trials. Later attempts have a pod to themselves."""
    stalls: int = 0
    """Attempts that stalled."""
    observed_retry: int = 0
    """The spec.retry that has been acted on."""
    longest_silence: float = 0
    """The longest time without a report, in seconds. The default progressTimeout is learned from it."""
    allowed_silence: float | None = None
    """The trial's own, longer progressTimeout in seconds, once the learned one has ended an attempt."""
    steps_used: Step = 0
    """Steps trained, over all attempts."""
    seconds_per_step: float | None = None
    """The pace of its training, without start-up."""
    run_seconds: float = 0
    """How long the ended attempts ran."""
    gpu_seconds: float = 0
    """GPU time of the ended attempts."""
    cpu_only_seconds: float | None = None
    """The same of those that had no GPU, each counted as if it had one. Only budget.gpuTime reads it."""
    finished_at: Timestamp | None = None
    """When the trial ended."""

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def held_seconds(self) -> float:
        """This is what the ended attempts have taken from budget.gpuTime."""
        return self.gpu_seconds + (self.cpu_only_seconds or 0)

    @property
    def open_attempt(self) -> Attempt | None:
        """The latest attempt, while it has no outcome."""
        return self.attempt if self.attempt and self.attempt.ended_at is None else None

    @property
    def unpassed_rung(self) -> RungResult | None:
        """The rung at which the trial was stopped or paused, or is about to be."""
        return self.rungs[-1] if self.rungs and not self.rungs[-1].passed else None

    def points(self) -> list[tuple[float, float]]:
        """The learning curve as (step, value) pairs."""
        return unpack(self.curve)


class Trial(Model):
    """One trial of a Tuning. The operator creates it; users may set spec.stop and spec.retry."""

    metadata: Metadata
    spec: TrialSpec
    """The point that the trial runs."""
    status: TrialStatus = Field(default_factory=TrialStatus)
    """Its results and outcome."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def index(self) -> int:
        return self.spec.index

    @property
    def is_repeat(self) -> bool:
        """Whether it runs for confirm, and so is no trial of the search."""
        return bool(self.spec.repeat_of or self.spec.baseline)

    @property
    def retry_is_due(self) -> bool:
        return (self.spec.retry or 0) > self.status.observed_retry and not self.spec.stop

    def with_status(self, status: TrialStatus) -> "Trial":
        return self.model_copy(update={"status": status})

    def to_dict(self) -> Manifest:
        parts = {"metadata": self.metadata, "spec": self.spec, "status": self.status}
        return {"apiVersion": API_VERSION, "kind": "TuningTrial"} | {key: part.to_dict() for key, part in parts.items()}
