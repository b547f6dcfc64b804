import pytest

from rungwise.api.reasons import BLOCKERS, CAPACITY_BLOCKERS
from tests.health import argocd_health, flux_health


def tuning(phase, reason, progressing, generation=1):
    conditions = [{"type": "Progressing", "status": str(progressing), "reason": str(reason)}]
    return {
        "apiVersion": "rungwise.dev/v1alpha1",
        "kind": "Tuning",
        "metadata": {"generation": generation},
        "status": {"observedGeneration": 1, "phase": phase, "message": "Why.", "conditions": conditions},
    }


@pytest.mark.parametrize(
    ("phase", "reason", "progressing", "argocd", "flux"),
    [
        ("Pending", "Starting", True, "Progressing", "inProgress"),
        ("Running", "TrialsRunning", True, "Progressing", "inProgress"),
        ("Running", "Suspended", False, "Progressing", "inProgress"),
        ("Suspended", "Suspended", False, "Suspended", "current"),
        ("Succeeded", "MaxTrialsReached", False, "Healthy", "current"),
        ("Failed", "TooManyFailures", False, "Degraded", "failed"),
    ],
)
def test_each_phase_has_a_health(phase, reason, progressing, argocd, flux):
    assert argocd_health(tuning(phase, reason, progressing)) == {"status": argocd, "message": "Why."}
    assert flux_health(tuning(phase, reason, progressing)) == flux


@pytest.mark.parametrize("reason", sorted(BLOCKERS))
def test_argocd_degrades_on_every_block_but_a_wait_for_capacity(reason):
    expected = "Progressing" if reason in CAPACITY_BLOCKERS - {"NodeRejected"} else "Degraded"
    assert argocd_health(tuning("Running", reason, False))["status"] == expected


def test_argocd_does_not_trust_a_missing_or_stale_status():
    assert argocd_health({"metadata": {"generation": 1}})["status"] == "Progressing"
    assert argocd_health(tuning("Succeeded", "MaxTrialsReached", False, generation=2))["status"] == "Progressing"
