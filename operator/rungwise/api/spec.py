"""A Tuning's spec. These models check shape, as the CRD's schema does; `validation.checks` checks meaning."""

import builtins
import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from rungwise.api.base import AnyJson, Duration, FreeForm, Integer, JsonObject, Number, Step, Texts, UserModel
from rungwise.api.conditions import Assessment, MetricCondition, parse_conditions
from rungwise.api.report import MAX_NAME_LENGTH

PARAMETER_KINDS = ("float", "int", "choice", "value", "expression")
PARAMETER_NAME_PATTERN = r"^\+{0,2}[A-Za-z_][A-Za-z0-9_-]*([./@][A-Za-z0-9_][A-Za-z0-9_-]*)*$"
QUANTITY_PATTERN = r"^[0-9]{1,15}(\.[0-9]{1,9})?([KMGT]i|[kMGT])?$"
MAX_FINGERPRINTS = 300

Expression = Annotated[str, Field(min_length=1, max_length=512)]
Pattern = Annotated[str, Field(min_length=1, max_length=1024)]
ObjectName = Annotated[str, Field(min_length=1, max_length=253)]
MetricName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Quantity = Annotated[
    Annotated[str, Field(pattern=QUANTITY_PATTERN)] | Annotated[int, Field(ge=0)],
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": QUANTITY_PATTERN}),
]


def _not_zero(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be longer than 0s; leave it out for the default")
    return seconds


Timeout = Annotated[Duration, AfterValidator(_not_zero)]


def _is_a_condition(text: str) -> str:
    parse_conditions(text)
    return text


ConditionText = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_is_a_condition)]
_NOTHING_TO_ASSESS = Assessment()


class TradeOff(UserModel):
    metric: MetricName
    """The name of another metric that trials report."""
    mode: Literal["min", "max"]
    """Whether lower or higher is better."""

    def loss(self, value: float | str | None) -> float | None:
        if value is None or isinstance(value, str):
            return None
        return value if self.mode == "min" else -value


class Objective(UserModel):
    metric: MetricName
    """The name of the metric that trials report and the search optimises."""
    mode: Literal["min", "max"]
    """Whether lower or higher is better."""
    target: Number | None = None
    """A value that is good enough. The trial that meets it runs to its end, and the others are cancelled."""
    select: Literal["last", "best"] = "last"
    """Which of a trial's reports is its result."""
    subject_to: list[ConditionText] = Field(default=[], max_length=8)
    """Conditions on reported metrics, such as `latency_ms < 5`. A trial that breaks one never wins."""
    settled: list[MetricName] = Field(default=[], max_length=8)
    """Metrics of subjectTo that training does not change. A trial is stopped as soon as one breaks a condition."""
    trade_offs: list[TradeOff] = Field(default=[], max_length=3)
    """More objectives. The search then looks for the Pareto front; the winner is still the best in `metric`."""

    @property
    def is_plain(self) -> bool:
        """Whether one number says which of two trials is better."""
        return not (self.subject_to or self.trade_offs)

    @property
    def best_sign(self) -> float | None:
        """If a trial's best report counts, this turns a value into a loss."""
        return self.loss(1) if self.select == "best" else None

    @property
    def conditions(self) -> list[MetricCondition]:
        return [condition for text in self.subject_to for condition in parse_conditions(text)]

    @property
    def secondary(self) -> tuple[str, ...]:
        """The other metrics that bear on the result."""
        names = (*(each.metric for each in self.trade_offs), *(each.metric for each in self.conditions))
        return tuple(name for name in dict.fromkeys(names) if name != self.metric)

    def loss(self, value: float) -> float:
        """The value with its sign set so that lower is better. Applied twice, it gives the value back."""
        return value if self.mode == "min" else -value

    def assess(self, metrics: Mapping[str, float | str]) -> Assessment:
        if self.is_plain:
            return _NOTHING_TO_ASSESS
        conditions = self.conditions
        excesses = [each.excess(metrics[each.metric]) for each in conditions if each.metric in metrics]
        trade_offs = tuple(each.loss(metrics.get(each.metric)) for each in self.trade_offs)
        return Assessment(max(excesses, default=None), len(excesses) == len(conditions), trade_offs)

    def is_met_by(self, value: float, metrics: Mapping[str, float | str] | None = None) -> bool:
        """Whether the target is, by a result with these secondary metrics."""
        if self.target is None or self.loss(value) > self.loss(self.target):
            return False
        return self.assess({**(metrics or {}), self.metric: value}).is_feasible


class FloatRange(UserModel):
    min: Number
    """The lowest value."""
    max: Number
    """The highest value."""
    step: Number | None = None
    """Allow only min, min + step, and so on."""
    log: bool = False
    """Search on a log scale."""
    near: Number | None = None
    """Where you expect the best value. The search looks there first, and goes by its results."""


class IntRange(UserModel):
    min: Integer
    """The lowest value."""
    max: Integer
    """The highest value."""
    step: Integer = 1
    """Allow only min, min + step, and so on."""
    log: bool = False
    """Search on a log scale."""
    near: Number | None = None
    """Where you expect the best value. The search looks there first, and goes by its results."""


class Parameter(UserModel):
    model_config = {"json_schema_extra": {"oneOf": [{"required": [kind]} for kind in PARAMETER_KINDS]}}

    name: str = Field(max_length=128, pattern=PARAMETER_NAME_PATTERN)
    """Letters, digits, _ and -. Dots nest it in the parameters file. Hydra's group/name and +name work too."""
    float: FloatRange | None = None
    """A range of real numbers."""
    int: IntRange | None = None
    """A range of whole numbers."""
    choice: list[AnyJson] | None = Field(default=None, min_length=1, max_length=1000)
    """A list of any JSON values."""
    value: AnyJson = None
    """A constant."""
    expression: Expression | None = None
    """A value derived from other parameters."""
    type: Literal["float", "mixed"] | None = None
    """For choice, value and expression: whether whole numbers arrive as 1.0 (float) or as 1 (mixed).
    Default: float for a choice that holds a fraction, otherwise mixed."""
    when: Expression | None = None
    """A condition on other parameters. While it is false, this parameter is left out."""
    hidden: bool = False
    """Leave it out of $(params.*) and $(overrides.*)."""
    fixed: bool = False
    """Under pbt, a clone keeps its parent's value."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if len(kinds := self._kinds()) != 1:
            raise ValueError(f"needs exactly one of {', '.join(PARAMETER_KINDS)}; got {' and '.join(kinds) or 'none'}")
        if self.type and kinds[0] in ("float", "int"):
            raise ValueError(f"type is for choice, value and expression; this is a range of {kinds[0]}s already")
        return self

    def _kinds(self) -> list[str]:
        given = (kind for kind in PARAMETER_KINDS if kind in self.model_fields_set)
        return [kind for kind in given if kind == "value" or getattr(self, kind) is not None]

    @property
    def kind(self) -> str:
        return self._kinds()[0]

    @property
    def meaning(self) -> JsonObject:
        """All of it that may not change once there are results."""
        settings = self.model_dump(mode="json", exclude={"float", "int", "choice", "type"}, exclude_defaults=True)
        return settings | {"kind": self.kind, "floats": self.gives_floats}

    @property
    def gives_floats(self) -> bool:
        """Kubernetes stores 1.0 as 1, so the spec cannot show this by itself."""
        if self.type or self.kind == "float":
            return self.type != "mixed"
        return any(isinstance(option, builtins.float) and not option.is_integer() for option in self.choice or ())


DEFAULT_SAMPLER = "auto"
MAX_WARM_STARTS = 16


class SearchSpec(UserModel):
    algorithm: Literal["auto", "tpe", "gp", "cmaes", "random", "sobol", "grid"] | None = None
    """How the next parameters are chosen. auto, tpe and gp are Bayesian optimisation. Default: auto."""
    seed: int | None = Field(default=None, ge=0, le=2**53)
    """Repeats a search. Default: drawn from the Tuning's UID."""


class SchedulerSpec(UserModel):
    algorithm: Literal["asha", "forecast", "median", "pbt", "none"] | None = None
    """How trials are stopped early. Default: forecast with maxSteps and a budget, asha with maxSteps, else none."""
    min_steps: Step | None = Field(default=None, gt=0)
    """The first rung; for median and pbt also the distance between rungs. Default: a ninth of maxSteps, rounded up.
    If it is not set, forecast adds an earlier rung."""
    reduction_factor: int = Field(default=3, ge=2, le=100)
    """Each rung of asha or forecast is this many times further than the last. Under asha, one in this many passes."""
    mode: Literal["stop", "promote"] = "stop"
    """For asha: stop the losers at a rung, or pause every trial there and resume the best."""
    brackets: int = Field(default=1, ge=1, le=8)
    """For asha: split the trials into this many groups, each starting one rung later than the one before."""
    population: int = Field(default=8, ge=2, le=1000)
    """For pbt: how many members train side by side."""
    replace_fraction: float = Field(default=0.25, gt=0, le=0.5)
    """For pbt: the share of the population that is replaced at each rung, by clones of the same share at the top."""
    resample_probability: float = Field(default=0.25, ge=0, le=1)
    """For pbt: the chance that a clone draws a parameter anew instead of nudging its parent's value."""


class Budget(UserModel):
    model_config = {"json_schema_extra": {"oneOf": [{"required": ["gpuTime"]}, {"required": ["steps"]}]}}

    gpu_time: Timeout | None = None
    """How long GPUs may be held, over all trials. A trial without a GPU counts as if it had one."""
    steps: Step | None = Field(default=None, gt=0, le=1e18)
    """How many steps may be trained, over all trials."""

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        if (self.gpu_time is None) == (self.steps is None):
            raise ValueError("needs exactly one of gpuTime and steps")
        return self

    @property
    def unit(self) -> Literal["gpuSeconds", "steps"]:
        return "gpuSeconds" if self.steps is None else "steps"

    @property
    def total(self) -> float:
        return self.steps or self.gpu_time or 0


class Confirm(UserModel):
    top: int = Field(default=3, ge=1, le=10)
    """How many of the best trials are run again."""
    repeats: int = Field(default=5, ge=2, le=100)
    """How often each is, every time with a new seed."""
    baseline: JsonObject | None = None
    """A point to compare them with, such as today's settings. It may lie outside the ranges.
    What it leaves out is taken from the search's winner."""


class Gpus(UserModel):
    count: int = Field(default=1, ge=0, le=1024)
    """GPUs for each pod; 0 for CPU training. An accelerator or a resource claim in the template wins."""
    trials_per_gpu: int = Field(default=1, ge=1, le=64)
    """Run this many Python trials side by side in one reused pod. Above 1, it implies podReuse."""
    resource: ObjectName = "nvidia.com/gpu"
    """The GPU's resource name. Pods tolerate the taint of the same name."""


class FailurePolicy(UserModel):
    max_failed_trials: int | None = Field(default=None, ge=0)
    """Fail the Tuning when more trials than this have failed with the present template, ranges and constraints.
    Default: fail when its first 5 trials, or any 12 in a row, have all failed."""
    retries: int = Field(default=0, ge=0, le=100)
    """How often a trial is run again after Error, Stalled or StartFailed."""
    max_disruptions: int = Field(default=10, ge=0, le=1000)
    """How often a trial is run again after eviction, preemption, node loss or the deletion of its pod."""
    progress_timeout: Timeout | None = None
    """End a trial that is silent for this long. The clock runs while its container runs and the operator listens.
    Default: ten times the longest silence of this or any healthy trial, or 12h until one has shown its pace."""
    min_progress_timeout: Timeout = 600
    """The least that a learned progressTimeout may be."""
    start_timeout: Timeout | None = None
    """End a trial whose training container has not started this long after its pod got a node.
    Default: 10m while the node reports an error, otherwise 2h."""
    placement_timeout: Timeout | None = None
    """With nodes: how long some pods of a trial may wait for the others to get a node, before all are released.
    Default: 30s, or 10m with a Kueue queue."""
    trial_timeout: Timeout | None = None
    """End a trial whose training container has run this long, over all its attempts."""


class MetricsSpec(UserModel):
    source: Literal["http", "stdout"] = "http"
    """Whether trials POST their metrics or print them."""
    pattern: Pattern | None = None
    """For stdout: an RE2 pattern with a named group for each metric, or with two groups, name and value."""
    step: MetricName = "step"
    """For stdout: the name that the log gives the step, on the objective's line or an earlier one."""
    step_pattern: Pattern | None = None
    """For stdout: an RE2 pattern with one group, for a step that has no name in the log."""
    lines: Pattern | None = None
    """For stdout: an RE2 pattern. Metrics are read only from the lines that it is found in."""
    final_line: Pattern | None = None
    """For stdout: an RE2 pattern. The objective in a line that it is found in is the trial's closing result."""
    decimal_mark: Literal["point", "comma"] | None = None
    """For stdout: whether 1,234 is a little over a thousand (point) or over one (comma). Default: ask if unclear."""
    units: Texts = Field(default={}, max_length=16)
    """For stdout: by metric, a unit of time or size to convert to, such as ms, if the log prints it in several."""
    history: list[MetricName] | None = Field(default=None, max_length=16)
    """The metrics, besides the objective, whose curves each Trial keeps. Default: the first 5 that it reports."""


class Arguments(UserModel):
    spelling: Literal["json", "python"] = "json"
    """Whether $(params...) gives true, false and null, or True, False and None."""
    omit_null: bool = False
    """Leave a parameter that is null out of the arguments, so the script's default holds."""


class Checkpoints(UserModel):
    claim_name: ObjectName
    """A PersistentVolumeClaim that gets one folder for each Tuning UID and trial.
    `rungwise run` fills it in: with --claim, or else with a claim that it makes."""
    keep: int | None = Field(default=None, ge=1)
    """Remove the folders of all finished trials but this many of the best. Default: remove nothing."""
    keep_per_trial: int | None = Field(default=None, ge=1)
    """Have each trial remove its checkpoints but this many of the latest, and those that a result or a clone needs.
    Default: the save_total_limit of Hugging Face's Trainer, and otherwise remove nothing."""
    set_group: bool | None = None
    """Set it to false to leave the volume's ownership alone; the trials' user must then be able to write to it.
    Default: give the volume to a group that trials are in, unless the template sets fsGroup."""


class Requirements(UserModel):
    packages: list[Annotated[str, Field(min_length=1, max_length=16384)]] = Field(min_length=1, max_length=2000)
    """The lines of a pip requirements file."""
    constraints: list[Annotated[str, Field(min_length=1, max_length=1024)]] = Field(default=[], max_length=2000)
    """The lines of a pip constraints file."""


class WarmStart(UserModel):
    tunings: list[ObjectName] = Field(min_length=1, max_length=MAX_WARM_STARTS)
    """Earlier Tunings in this namespace, with the same objective, whose results inform the search. "*" stands for the
    latest ones that fit."""


class PodReuse(UserModel):
    trials_per_pod: int = Field(default=20, ge=1, le=10000)
    """Replace a pod after this many trials."""
    preload: list[Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z_][A-Za-z0-9_.]*$")]] = Field(
        default=[], max_length=32
    )
    """Modules that are imported once in each pod, before the trials' processes are forked."""
    auto_preload: bool = True
    """Also preload the well-known libraries, such as torch, that the script imports before it does anything else."""


class RevisionAnswer(UserModel):
    revision: str = Field(max_length=16)
    """The new revision, as the message of RevisionChanged gives it."""
    action: Literal["keep", "restart"]
    """As in onChange."""


class TuningSpec(UserModel):
    objective: Objective
    """What to optimise."""
    parameters: list[Parameter] = Field(min_length=1, max_length=128)
    """The search space. Each entry has exactly one of float, int, choice, value and expression.
    Ranges and choices may be edited at any time."""
    constraints: list[Expression] = Field(default=[], max_length=32)
    """Conditions that every point must meet."""
    initial_points: list[JsonObject] = Field(default=[], max_length=100)
    """Points to try first, or next if they are added later. What a point leaves out is sampled."""
    search: SearchSpec = SearchSpec()
    """The search algorithm."""
    max_steps: Step | None = Field(default=None, gt=0, le=1e15)
    """One full training, in the unit of the steps that trials report."""
    scheduler: SchedulerSpec = SchedulerSpec()
    """Early stopping."""
    max_trials: int | None = Field(default=None, ge=1, le=1_000_000)
    """How many trials to start, not counting repeats. Only a grid or a Tuning with a budget may leave it out."""
    budget: Budget | None = None
    """What the search may spend, as gpuTime or steps. It starts nothing that the rest could not finish."""
    confirm: Confirm | None = None
    """After the search, run the best trials again on fresh seeds. The best mean then wins."""
    parallelism: int = Field(default=1, ge=1, le=10_000)
    """How many trials may run at once."""
    nodes: int = Field(default=1, ge=1, le=256)
    """How many pods each trial has, for distributed training. They find each other, and end together."""
    gpus: Gpus = Gpus()
    """The GPU request of each pod."""
    template: FreeForm
    """An ordinary pod template. Placeholders work in each container's command, args and env values."""
    fingerprints: Texts = Field(default={}, max_length=MAX_FINGERPRINTS)
    """A version or a hash for each thing outside the template that decides results, such as a file or a data set.
    They are part of the revision. `rungwise run` and `tune` add those of the code."""
    data: Texts = Field(default={}, max_length=16)
    """By name, where trials find each data set, for $(data.NAME) and trial.data_dir. `run --data` sets it."""
    requirements: Requirements | None = None
    """Python packages that the image lacks. They are installed once, on the volume of `checkpoints`."""
    on_change: Literal["ask", "keep", "restart"] = "ask"
    """What a change of code, image, arguments or variables does once there are results: wait for an answer,
    let the old results compete, or start the search again and only learn from them."""
    revision_answer: RevisionAnswer | None = None
    """An answer for one change only. `run --on-change` sets it."""
    accept_warnings: list[Annotated[str, Field(max_length=64)]] = Field(default=[], max_length=32)
    """Codes that would stop the search as AmbiguousResult. With one here it goes on, and warns."""
    arguments: Arguments = Arguments()
    """How parameters are written into the template."""
    container: str | None = Field(default=None, max_length=63)
    """The training container, whose exit decides the trial. Default: the first."""
    suspend: bool = False
    """Free all pods and keep all results. Clear it to carry on."""
    timeout: Timeout | None = None
    """End the Tuning after this long. The clock stands still while it is suspended or finished."""
    ttl_after_finished: Duration | None = None
    """Delete the Tuning and its Trials this long after it ends."""
    failure_policy: FailurePolicy = FailurePolicy()
    """Retries, timeouts, and when to give up."""
    replacement_policy: Literal["Terminating", "Gone"] = "Terminating"
    """Whether a trial's successor is created as its pod is deleted, or once that pod has ended."""
    shared_memory: Quantity = "2Gi"
    """The size of /dev/shm, unless the template mounts its own. What is used counts toward the memory limit."""
    metrics: MetricsSpec = MetricsSpec()
    """Where metrics come from, and which keep their history."""
    checkpoints: Checkpoints | None = None
    """A volume for checkpoints, output files and installed requirements."""
    warm_start: WarmStart | None = None
    """Learn from earlier Tunings."""
    pod_reuse: PodReuse | None = None
    """Run several short Python trials in one pod, each in a new process."""

    @property
    def stops_early(self) -> bool:
        return self.scheduler_name != "none"

    @property
    def scheduler_name(self) -> str:
        """The scheduler that a new search gets. status.scheduler has the one in force."""
        asks_for_asha = self.scheduler.mode == "promote" or self.scheduler.brackets > 1
        with_rungs = "forecast" if self.budget and not asks_for_asha else "asha"
        return self.scheduler.algorithm or (with_rungs if self.max_steps else "none")

    @property
    def is_queued(self) -> bool:
        """Whether Kueue admits its pods."""
        return "kueue.x-k8s.io/queue-name" in ((self.template.get("metadata") or {}).get("labels") or ())

    @property
    def reuses_pods(self) -> bool:
        return self.pod_reuse is not None or self.gpus.trials_per_gpu > 1

    @property
    def reuse_is_implied(self) -> bool:
        """Then trialsPerGpu decides how attempts run, which cannot change under them."""
        return self.reuses_pods and self.pod_reuse is None

    @property
    def min_steps(self) -> float:
        return self.scheduler.min_steps or math.ceil((self.max_steps or 1) / 9)


EDITABLE_FIELDS = frozenset(
    {"max_trials", "budget", "confirm", "parallelism", "suspend", "timeout", "ttl_after_finished", "failure_policy"}
    | {"constraints", "initial_points", "gpus", "shared_memory", "replacement_policy", "template", "arguments"}
    | {"fingerprints", "data", "requirements", "on_change", "revision_answer", "accept_warnings"}
)
LOCKED_FIELDS = tuple(name for name in TuningSpec.model_fields if name not in EDITABLE_FIELDS)
"""They give stored results their meaning. Of `parameters`, that leaves out what is inside a range or a choice."""
LOCK_REMEDY = "Create a new Tuning, and name this one in its warmStart"
