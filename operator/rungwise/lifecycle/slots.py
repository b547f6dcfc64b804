"""Which trials hold one of the `parallelism` slots, and which wait for one."""

from rungwise.api.reasons import INTERRUPTIONS, Reason, TrialPhase
from rungwise.api.trial import Trial
from rungwise.results.ranking import Ranking, mark

_REJECTING_NODES_KEPT = 16


class Slots:
    def __init__(self) -> None:
        self.unsettled: set[int] = set()
        """These trials have no outcome, or a retry that has not been acted on."""
        self.live: set[int] = set()
        """These trials and repeats of the present search have no outcome."""
        self.active: set[int] = set()
        """These hold a slot."""
        self.finishing: set[int] = set()
        """These have their final result, and still run."""
        self.queued = Ranking()
        """These wait for a slot and for nothing else, in order of index."""
        self.interrupted = Ranking()
        """The Tuning's end or its budget cancelled these. They go on if it is given more."""
        self.rejecting_nodes: dict[str, float] = {}
        """This says when each of the latest few nodes that rejected a pod did so."""
        self.last_finished_at = 0.0

    def put(self, trial: Trial, in_search: bool, present: bool) -> None:
        status, index = trial.status, trial.index
        unfinished = present and not status.finished
        queued = unfinished and status.reason in (Reason.QUEUED, Reason.SUSPENDED)
        interrupted = present and status.reason in INTERRUPTIONS and not trial.spec.stop
        mark(self.unsettled, index, unfinished or (present and trial.retry_is_due))
        mark(self.active, index, unfinished and not queued and status.phase is not TrialPhase.PAUSED)
        mark(self.finishing, index, bool(present and status.final and status.open_attempt))
        mark(self.live, index, unfinished and in_search)
        self.queued.set(index, index if queued and in_search else None)
        self.interrupted.set(index, index if interrupted and in_search else None)
        self.last_finished_at = max(self.last_finished_at, status.finished_at or 0)
        if rejection := status.rejection:
            known = self.rejecting_nodes | {rejection.node: rejection.at}
            self.rejecting_nodes = dict(sorted(known.items(), key=lambda item: item[1])[-_REJECTING_NODES_KEPT:])
