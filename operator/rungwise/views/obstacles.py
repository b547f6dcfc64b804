"""What keeps the work that a user has just asked for from starting."""

from rungwise.api.reasons import Reason
from rungwise.lifecycle import budget
from rungwise.lifecycle.endings import forced_ending, target_ending
from rungwise.sdk import Results
from rungwise.views.summary import how_to_resume


def obstacles(results: Results, now: float, retries: bool = False, finds_new_points: bool = False) -> list[str]:
    state, found = results.state, []
    ending = forced_ending(state, now)
    if not (retries or state.confirm.due()):
        ending = ending or target_ending(state)
    if ending and not (retries and ending.reason is Reason.TOO_MANY_FAILURES):
        found.append(f"But nothing will start: {ending.message}")
    elif results.tuning.status.reason == Reason.SPACE_EXHAUSTED and not (retries or finds_new_points):
        found.append("But every point of its space has been tried. Widen a range, or add choices.")
    elif results.tuning.spec.suspend or results.unattended_since is not None:
        found.append(f"That takes effect with {how_to_resume(results)}.")
    if retries and results.unattended_since is None and results.tuning.spec.fingerprints:
        again = "call `tune`" if results.runs_a_function else "use `rungwise run`"
        found.append(f"That runs the code as it was submitted. To run later edits, {again} again.")
    if not ending and (budget_left := budget.budget_left(state, now)).left < budget_left.training:
        found.append("What is left of its budget is less than one whole training.")
    return found
