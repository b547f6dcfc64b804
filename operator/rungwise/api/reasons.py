"""Every phase and reason that appears in a status."""

from enum import StrEnum


class TrialPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    PAUSED = "Paused"
    SUCCEEDED = "Succeeded"
    PRUNED = "Pruned"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


class TuningPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Reason(StrEnum):
    # How a trial ended.
    COMPLETED = "Completed"
    BELOW_CUTOFF = "BelowCutoff"
    DIVERGED = "Diverged"
    INFEASIBLE = "Infeasible"
    ERROR = "Error"
    OUT_OF_MEMORY = "OutOfMemory"
    GPU_OUT_OF_MEMORY = "GPUOutOfMemory"
    STALLED = "Stalled"
    TIMED_OUT = "TimedOut"
    NO_OBJECTIVE = "NoObjective"
    NO_CHECKPOINT = "NoCheckpoint"
    WRONG_STEP_UNIT = "WrongStepUnit"
    START_FAILED = "StartFailed"
    DISRUPTED = "Disrupted"
    STOPPED = "Stopped"
    TUNING_ENDED = "TuningEnded"
    BUDGET_SPENT = "BudgetSpent"  # A Tuning's too.
    SEARCH_RESTARTED = "SearchRestarted"

    # What a trial waits for, when nothing is wrong.
    QUEUED = "Queued"
    RETRYING = "Retrying"
    TAKEN_UP = "TakenUpAgain"
    AT_RUNG = "AtRung"
    SUSPENDED = "Suspended"

    # What blocks a trial, and with it the Tuning.
    IMAGE_PULL_FAILED = "ImagePullFailed"
    MISSING_SECRET = "MissingSecret"
    MISSING_CONFIG_MAP = "MissingConfigMap"
    MISSING_CLAIM = "MissingClaim"
    MISSING_SERVICE_ACCOUNT = "MissingServiceAccount"
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_SECURITY = "PodSecurity"
    POD_REFUSED = "PodRefused"
    NO_GPU = "NoGPU"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULING_GATED = "SchedulingGated"
    CANNOT_START = "CannotStart"
    POD_TERMINATING = "PodTerminating"
    SLOW_START = "SlowStart"
    NODE_REJECTED = "NodeRejected"
    CLAIM_PENDING = "ClaimPending"
    GANG_INCOMPLETE = "GangIncomplete"
    INSTALLING = "Installing"
    INSTALL_FAILED = "InstallFailed"

    # The Tuning's own.
    STARTING = "Starting"
    TRIALS_RUNNING = "TrialsRunning"
    FINISHING = "Finishing"
    INVALID_SPEC = "InvalidSpec"
    REVISION_CHANGED = "RevisionChanged"
    AMBIGUOUS_RESULT = "AmbiguousResult"
    RESTORE_INCOMPLETE = "RestoreIncomplete"
    OPERATOR_ERROR = "OperatorError"
    MAX_TRIALS_REACHED = "MaxTrialsReached"
    SPACE_EXHAUSTED = "SpaceExhausted"
    TARGET_REACHED = "TargetReached"
    TOO_MANY_FAILURES = "TooManyFailures"
    NO_RESULT = "NoResult"


# These only slow a Tuning down while some of its trials run.
CAPACITY_BLOCKERS = frozenset(
    {
        Reason.QUOTA_EXCEEDED,
        Reason.NO_GPU,
        Reason.UNSCHEDULABLE,
        Reason.SCHEDULING_GATED,
        Reason.POD_TERMINATING,
        Reason.SLOW_START,
        Reason.NODE_REJECTED,
        Reason.CLAIM_PENDING,
        Reason.GANG_INCOMPLETE,
        Reason.INSTALLING,
    }
)
BLOCKERS = CAPACITY_BLOCKERS | {
    Reason.IMAGE_PULL_FAILED,
    Reason.MISSING_SECRET,
    Reason.MISSING_CONFIG_MAP,
    Reason.MISSING_CLAIM,
    Reason.MISSING_SERVICE_ACCOUNT,
    Reason.POD_SECURITY,
    Reason.POD_REFUSED,
    Reason.CANNOT_START,
    Reason.INSTALL_FAILED,
    Reason.INVALID_SPEC,
    Reason.REVISION_CHANGED,
    Reason.AMBIGUOUS_RESULT,
    Reason.RESTORE_INCOMPLETE,
}
QUESTIONS = frozenset({Reason.REVISION_CHANGED, Reason.AMBIGUOUS_RESULT})
NEEDS_AN_EDIT = QUESTIONS | {Reason.INVALID_SPEC}
"""A Tuning with one of these is Failed once nothing of it runs, but has not ended: an edit carries on."""
FINISHED_PHASES = frozenset({TrialPhase.SUCCEEDED, TrialPhase.PRUNED, TrialPhase.FAILED, TrialPhase.CANCELLED})
INTERRUPTIONS = (Reason.TUNING_ENDED, Reason.BUDGET_SPENT)
"""A trial that was cancelled for one of these goes on if its Tuning is given more."""
