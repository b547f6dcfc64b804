import json
import random

import pytest

from rungwise.lifecycle.endings import forced_ending
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.state_machine import Operation, Wait
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.pods.blockers import refusal
from rungwise.pods.status import ContainerExit, view_pod
from tests.unit.lifecycle.rig import Rig, exited, pod

LOW_MEMORY = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 20Mi. "
GREEDY = LOW_MEMORY + "Container main was using 9Gi, request is 1Gi, has larger consumption of memory. "


@pytest.mark.parametrize(
    ("view", "log", "reason"),
    [
        (exited(1), "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "GPUOutOfMemory"),
        (exited(1), "ResourceExhaustedError: OOM when allocating tensor with shape[1,2]", "GPUOutOfMemory"),
        (exited(1), "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate", "GPUOutOfMemory"),
        (exited(1), "grpc: RESOURCE_EXHAUSTED: quota", "Error"),
        (exited(0), "CUDA out of memory; halving the batch", "Completed"),
        (exited(137, "OOMKilled"), "", "OutOfMemory"),
        (exited(137, memory_limit="1Gi"), "", "OutOfMemory"),
        (exited(137), "", "Error"),
        (exited(137, failure_reason="Evicted", failure_message=GREEDY, disruption="Kubelet"), "", "OutOfMemory"),
        (exited(137, failure_reason="Evicted", failure_message=LOW_MEMORY, disruption="Kubelet"), "", "Retrying"),
        (exited(143, failure_reason="DeadlineExceeded"), "", "TimedOut"),
        (exited(0, disruption="PreemptionByScheduler", deleted_at=5, interrupted_at=5), "", "Retrying"),
        (pod(exit=ContainerExit("main", 0, finished_at=4), over=True, deleted_at=5, interrupted_at=5), "", "Completed"),
        (pod(exit=ContainerExit("main", 1, finished_at=4), over=True, deleted_at=5, interrupted_at=5), "", "Error"),
        (pod(exit=ContainerExit("main", 143, finished_at=4), over=True), "", "Retrying"),
        (
            pod(exit=ContainerExit("main", 143, finished_at=4), over=True, deleted_at=5, interrupted_at=5),
            "",
            "Retrying",
        ),
        (pod(exit=ContainerExit("main", 143, finished_at=4, before_training=True), deleted_at=5), "", "Retrying"),
    ],
)
def test_what_a_pods_end_means(view, log, reason):
    rig = Rig()
    rig.report(rig.start(), 1, 0.5)
    assert rig.end(0, view, log) == reason


@pytest.mark.parametrize(
    "message",
    [
        'Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". ',
        "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
        'Container main exceeded its local ephemeral storage limit "1Gi". ',
    ],
)
def test_an_eviction_for_filling_the_disk_is_an_error_and_no_disruption(message):
    rig = Rig()
    assert rig.end(rig.start(), exited(137, failure_reason="Evicted", failure_message=message)) == "Error"


@pytest.mark.parametrize("quota", ["resourcequotas", "clusterresourcequotas.quota.openshift.io"])
def test_a_conflict_over_a_quota_is_a_wait_and_no_refusal(quota):
    message = f'Operation cannot be fulfilled on {quota} "team": the object has been modified'
    assert refusal(message).reason == "QuotaExceeded"


@pytest.mark.parametrize("message", ["", "plain words", "[1]", '{"rungwiseReports": 3}'])
def test_a_termination_message_counts_only_if_it_holds_reports(message):
    rig = Rig()
    assert rig.end(rig.start(), exited(0, message=message)) == "NoObjective"
    left_behind = json.dumps({"rungwiseReports": [{"step": 1, "metrics": {"loss": 2}}]})
    assert rig.end(rig.start(), exited(0, message=left_behind)) == "Completed"


def test_silence_counts_only_while_the_container_runs_and_the_operator_listens():
    rig = Rig(failurePolicy={"progressTimeout": "1m"})
    rig.start()
    rig.now += 3600
    assert rig.step(0, pod(), heard_at=rig.now - 45) == Wait(15)
    assert rig.step(0, pod(), heard_at=rig.now - 60).reason == "Stalled"


def test_a_pod_that_is_slow_to_start_is_named_long_before_it_times_out():
    rig = Rig()
    rig.store(rig.start(), rig.unstarted(0))
    starting = pod(started_at=None, scheduled_at=rig.now)
    rig.now += rig.step(0, starting).seconds
    assert rig.step(0, starting).attempt.held_since == starting.scheduled_at
    rig.now += rig.step(0, starting).seconds
    assert rig.step(0, starting).reason == rig.summary().reason == "SlowStart"
    rig.now += rig.step(0, starting).seconds
    assert (rig.step(0, starting).reason, rig.now) == ("StartFailed", starting.scheduled_at + 2 * 3600)


def test_silence_on_a_lost_node_is_a_disruption():
    rig = Rig(failurePolicy={"progressTimeout": "1m"})
    rig.start()
    rig.now += 60
    assert rig.step(0, pod(node_lost=True)).disruptions == 1


@pytest.mark.parametrize(("gaps", "learned"), [([1, 1], 600), ([300, 60], 3000), ([60], 7200), ([3600], 36000)])
def test_the_learned_timeout_is_generous_and_more_so_for_a_script_that_reports_once(gaps, learned):
    rig = Rig()
    rig.start()
    for step, gap in enumerate(gaps):
        rig.now += gap
        rig.report(0, step, 1)
    assert progress_timeout(rig.state) is None
    rig.end(0)
    assert progress_timeout(rig.state) == learned


def test_a_tuning_in_which_everything_diverged_says_so():
    rig = Rig(maxTrials=1)
    rig.report(rig.start(), 1, float("nan"))
    assert rig.summary().message.startswith("None of 1 trials gave a result. In 1 the objective was NaN or infinite.")


def test_a_search_that_a_repair_abandons_has_used_steps_but_saved_none():
    rig = Rig(maxSteps=9)
    rig.report(rig.start(), 2, float("nan"))
    assert (rig.summary().steps_used, rig.summary().steps_saved) == (2, 7)
    repaired = Rig(maxSteps=27).state.tuning.model_copy(update={"status": rig.summary()})
    rig.state = TuningState(repaired, rig.state.trials.values())
    rig.report(rig.start(), 3, float("nan"))
    assert (rig.summary().steps_used, rig.summary().steps_saved) == (5, 24)


def test_a_retry_waits_for_its_earlier_pod_unless_the_node_is_lost():
    rig = Rig()
    rig.start()
    dying = {"deleted_at": rig.now, "grace_ends_at": rig.now + 30}
    assert isinstance(rig.step(0, pod(**dying)), Wait)
    rig.now += 60
    assert [rig.step(0, pod(**dying)).reason for _ in range(2)] == ["Retrying", "PodTerminating"]
    assert rig.step(0, pod(**dying)) == Wait()
    assert rig.step(0, pod(**dying, node_lost=True)) is rig.step(0, pod(**dying, over=True)) is Operation.BEGIN_ATTEMPT


def test_a_stop_is_stored_then_the_log_then_the_pod_goes_and_no_exit_code_changes_it():
    rig = Rig(maxSteps=9)
    for loss in (1, 2):
        rig.report(rig.start(), 1, loss)
    assert rig.step(1, pod()) is Operation.READ_LOG
    assert rig.step(1, exited(1), log="bye").log_tail == "bye"
    assert rig.step(1, exited(1)) is Operation.STOP
    assert (rig[1].phase, rig[1].exit_code) == ("Pruned", None)


@pytest.mark.parametrize("order", [{"suspend": True}, {"timeout": "1s"}])
def test_a_trial_that_has_exited_keeps_its_result_whatever_is_ordered_meanwhile(order):
    rig = Rig(**order)
    rig.state.stored.active_since = 0
    rig.report(rig.start(), 1, 0.5)
    assert rig.step(0, exited(0), log="").reason == "Completed"


def test_a_log_that_was_not_read_to_its_end_makes_no_winner():
    rig = Rig(metrics={"source": "stdout"})
    rig.report(rig.start(), 1, 0.5)
    assert rig.step(0, exited(0), log="", unread_metrics="No route to the node.").disruptions == 1


@pytest.mark.parametrize(
    ("sidecar", "step"), [("terminated", Wait()), ("running", Operation.STOP), ("waiting", Operation.STOP)]
)
def test_a_failed_pod_is_kept_only_if_it_will_give_up_its_gpu(sidecar, step):
    states = [{"name": "main", "state": {"terminated": {"exitCode": 1}}}, {"name": "proxy", "state": {sidecar: {}}}]
    spec, status = {"containers": [{"name": "main"}]}, {"containerStatuses": states}
    view = view_pod({"metadata": {"name": "a", "uid": "a"}, "spec": spec, "status": status})
    rig = Rig()
    rig.end(rig.start(), view)
    assert rig.step(0, view) == step


def test_deleting_healthy_trials_makes_no_streak_of_the_failed_ones():
    rig = Rig()
    for index in [rig.start() for _ in range(20)]:
        rig.end(index, exited(1)) if index % 2 else rig.state.remove(index, rig.now)
    assert forced_ending(rig.state, rig.now) is None


def run_with_failures(fails, **spec):
    rig = Rig(**spec)
    for failed in fails:
        rig.report(index := rig.start(), 1, 1)
        rig.end(index, exited(int(failed)))
        if forced_ending(rig.state, rig.now):
            return index + 1
    return None


def test_streaks_of_failures_end_a_tuning_and_scattered_ones_do_not():
    chance = random.Random(0)
    assert run_with_failures([True] * 99) == 5
    assert run_with_failures([False] + [True] * 99) == 13
    assert run_with_failures(chance.random() < 0.3 for _ in range(900)) is None
    assert run_with_failures([False, True] * 9, failurePolicy={"maxFailedTrials": 2}) == 6


def test_quick_failures_that_finish_before_their_healthy_neighbours_are_no_streak():
    rig = Rig()
    for index in [rig.start() for _ in range(40)][::2]:
        rig.end(index, exited(1))
    assert forced_ending(rig.state, rig.now) is None


def test_a_finished_trial_outranks_a_pruned_one_with_a_better_value():
    rig = Rig(maxSteps=9)
    for loss in (1, 2):
        rig.report(rig.start(), 1, loss)
    assert rig.summary().best.provisional
    rig.report(0, 9, 5)
    rig.end(0)
    assert (rig.summary().best.value, rig.summary().best.provisional) == (5, False)


@pytest.mark.parametrize(("ready_reason", "lost"), [(None, True), ("ReadinessGatesNotReady", False)])
def test_a_silent_node_shows_in_the_pods_conditions(ready_reason, lost):
    conditions = [
        {"type": "Ready", "status": "False", "reason": ready_reason},
        {"type": "ContainersReady", "status": "True"},
    ]
    manifest = {"metadata": {"name": "a", "uid": "a"}, "status": {"conditions": conditions}}
    assert view_pod(manifest).node_lost is lost
