"""Asks the operator's question about a change of revision before anything is submitted, and writes down the answer."""

from collections.abc import Callable
from typing import Literal

from rungwise.api.base import Manifest
from rungwise.api.errors import RevisionChanged, SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.tuning import TuningStatus
from rungwise.lifecycle.revisions import DATA, Revisions
from rungwise.lifecycle.state import TuningState
from rungwise.sdk.results import Results

OnChange = Literal["keep", "restart"] | None


def answer(
    old: Results, spec: Manifest, on_change: OnChange, notify: Callable[[str], None], is_retry: bool = False
) -> Manifest:
    """Returns the fields to add to the new spec. Raises RevisionChanged if it needs an answer and has none."""
    if on_change not in (None, "keep", "restart"):
        raise SpecError("on_change", f"must be keep or restart, got {on_change!r}.")
    status = with_revision(old)
    searched = [each.status for each in old.trials if each.index >= status.first_index]
    revisions = Revisions(TuningSpec.model_validate(spec), status, searched, is_refused=False)
    if (change := revisions.change) is None:
        return {}
    is_retry |= revisions.answer == "ask" and any(each.retry_is_due for each in old.trials)
    before, after = revisions.parts.fingerprints if revisions.parts else {}, spec.get("fingerprints", {})
    # Mending a crash leaves the other results true. Other data does not.
    is_mended = is_retry and all(
        before.get(name) == after.get(name) for name in before | after if name.startswith(DATA)
    )
    action = on_change or ("keep" if is_mended else None)
    fields = {"revisionAnswer": {"revision": change.id, "action": action}} if action else {}
    tuning = old.tuning.model_copy(update={"spec": TuningSpec.model_validate(spec | fields), "status": status})
    state = TuningState(tuning, old.trials)
    if isinstance(state.problem, RevisionChanged):
        raise state.problem
    if state.first_index != status.first_index:
        notify(f"The search starts again, as {change.text}. The earlier trials stay, and do not compete.")
    elif state.best:
        notify(f"The earlier results are kept, and still compete, although {change.text}.")
    return fields


def with_revision(results: Results) -> TuningStatus:
    """Returns the status, which has the revision of its own spec if no operator has stored one yet."""
    tuning = results.tuning
    revisions = Revisions(tuning.spec, tuning.status, (), is_refused=bool(tuning.status.revisions))
    return tuning.status.model_copy(update={"revisions": revisions.history, "revision_parts": revisions.parts})
