"""A node that rejects pods."""

from rungwise.backend import Kind


def avoided(pod):
    terms = pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    return [term["preference"]["matchFields"][0]["values"] for term in terms]


def test_an_hour_of_rejections_makes_few_pods_and_the_tuning_goes_on_by_itself(in_each_runtime, monkeypatch):
    monkeypatch.setattr("tests.controller.node.Node.rejects_pods", True)
    world = in_each_runtime(failurePolicy={"maxFailedTrials": 0, "maxDisruptions": 0})
    world.settle(1800)
    world.restart_operator()
    world.settle(1800)
    assert world.outcome == ("Pending", "NodeRejected")
    assert "The node node rejected the pod" in world.status["message"]
    assert 50 < world[0]["attempts"] < 70
    assert len(world.store.list(Kind.POD)) <= 2

    world.node.rejects_pods = False
    world.settle(70)
    assert world.running == [0, 1]
    assert all(avoided(pod) == [["node"]] for pod in world.store.list(Kind.POD))
    assert (world[0]["disruptions"], world[0].get("rejection"), world[0].get("reason")) == (0, None, None)
