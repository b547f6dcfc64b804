"""Whether a Tuning may take over Trials that have its name on them and no owner, as after a restore."""

import contextlib
import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pydantic import ValidationError

from rungwise import migrations
from rungwise.api import ORIGIN_ANNOTATION, RESTORED_ANNOTATION, hashes
from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning, TuningStatus
from rungwise.lifecycle import names

VELERO_LABEL = "velero.io/restore-name"
QUIET_SECONDS = 60
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FOLDER_IN_A_PATH = re.compile(r"^/var/lib/rungwise/checkpoints/([0-9a-f-]{36})/")


@dataclass(frozen=True)
class Adoption:
    trials: list[Trial] = field(default_factory=list)
    """Each with the status that it is to have."""
    status: TuningStatus | None = None
    """To store before them, for a Tuning that has lost its own."""
    obstacle: str | None = None


@dataclass(frozen=True)
class _Original:
    """What is known of the Tuning that this one is a copy of."""

    uid: str | None
    status: TuningStatus
    trials: int


def is_orphan(trial: Manifest) -> bool:
    return not trial["metadata"].get("ownerReferences") and not trial["metadata"].get("deletionTimestamp")


def may_be_a_copy(metadata: Manifest) -> bool:
    annotations = metadata.get("annotations") or {}
    is_marked = ORIGIN_ANNOTATION in annotations and not annotations[ORIGIN_ANNOTATION].endswith(metadata["uid"])
    return is_marked or VELERO_LABEL in (metadata.get("labels") or {}) or _saved(annotations) is not None


def origin_mark(name: str, meaning_hash: str | None, uid: str) -> str:
    """The API server drops the status of a copy, but keeps this annotation, which then names another UID."""
    return f"{name}/{meaning_hash}/{uid}"


def plan(tuning: Tuning, own: Collection[int], orphans: list[Manifest], now: float) -> Adoption:
    """`own`: the indexes of the Trials that it has already."""
    stored, original = tuning.status, _original(tuning)
    trials = [_with_saved_status(orphan) for orphan in orphans]
    way_out = f"To start over, delete them: kubectl delete tuningtrials {' '.join(t.name for t in trials[:2])}"
    way_out += " ..." if len(trials) > 2 else ""
    about = f"{len(trials)} Trials of an earlier Tuning of this name are here"
    indexes = [*own, *(trial.index for trial in trials)]
    if len(set(indexes)) < len(indexes):
        remedy = (
            "To use them, delete this Tuning, and restore it again after all of its Trials."
            if own
            else "Delete those of one of them."
        )
        return Adoption(obstacle=f"{about}, but other Trials have the same numbers. {remedy} {way_out}")
    if lost := sum(trial.status.attempts == 0 and trial.status.reason is None for trial in trials):
        remedy = "Restore them with it: with `rungwise restore`, or Velero's --status-include-resources."
        return Adoption(obstacle=f"{about}, but {lost} have no status, which holds the results. {remedy} {way_out}")
    if not own and (wait := _still_to_come(tuning, original, trials, now)):
        return Adoption(obstacle=wait)
    if original is None and not trials:
        return Adoption()
    first_index = (original.status if original else stored).first_index
    if original is None and stored.search_hash is None:  # Trials from before a repair of the spec come first.
        current = [trial.index for trial in trials if trial.status.search_hash == hashes.meaning_hash(tuning.spec)]
        earlier = [
            trial.index for trial in trials if trial.status.search_hash and trial.index < min(current, default=0)
        ]
        first_index = max(earlier, default=-1) + 1
    if misfit := _misfit(tuning, [trial for trial in trials if trial.index >= first_index]):
        return Adoption(obstacle=f"{about}, but they are of another search: {misfit}. Apply the old spec. {way_out}")
    return Adoption(trials, _restored_status(tuning, original, trials, first_index))


def _still_to_come(tuning: Tuning, original: _Original | None, trials: list[Trial], now: float) -> str | None:
    newest = max((trial.metadata.creation_timestamp or 0 for trial in trials), default=None)
    if newest is not None and now - newest > QUIET_SECONDS:  # The others may have been deleted, or never have run.
        return None
    if original and len(trials) < original.trials:
        return (
            f"This is a saved copy of a Tuning with {original.trials} Trials, and {len(trials)} are here. Restore them "
            "too, without their ownerReferences. To run the search again, apply it without its status and annotations."
        )
    if not (trials or original or tuning.status.search_hash) and _marked_uid(tuning):
        return (
            "This is a saved copy of a Tuning that had results, and none of its Trials is here. Restore them too, "
            f"without their ownerReferences. To run the search again, remove the annotation {ORIGIN_ANNOTATION}."
        )
    if original or VELERO_LABEL not in (tuning.metadata.labels or {}):
        return None
    # Velero restores a Tuning before its Trials, and its status, if at all, a moment later.
    stored = tuning.status
    expected = sum(stored.trials.to_dict().values()) if stored.search_hash else tuning.spec.max_trials or math.inf
    if len(trials) >= expected or (stored.finished_at is not None and not trials):
        return None
    return f"Waiting for Velero to restore the Trials. To start over, remove the Tuning's label {VELERO_LABEL}."


def _restored_status(
    tuning: Tuning, original: _Original | None, trials: list[Trial], first_index: int
) -> TuningStatus | None:
    stored = tuning.status
    paths = (trial.status.checkpoint or "" for trial in trials)
    folder = next((found[1] for path in paths if (found := _FOLDER_IN_A_PATH.match(path))), None)
    if stored.search_hash:
        status = stored
    elif original:
        status = original.status
    else:
        runs = [run for trial in trials for run in trial.status.runs]
        span = max(run.ended_at for run in runs) - min(run.started_at for run in runs) if runs else 0
        status = TuningStatus(first_index=first_index, active_seconds=span, sampler=migrations.sampler_in_force(tuning))
        status.search_hash, status.meaning_hash = hashes.search_hash(tuning.spec), hashes.meaning_hash(tuning.spec)
    changes = {
        "origin_uid": status.origin_uid or (original and original.uid) or folder or _marked_uid(tuning),
        "ended_with": status.ended_with or (hashes.work_hash(tuning.spec) if status.finished_at else None),
        "spec_locked": status.spec_locked or any(trial.status.last for trial in trials if trial.index >= first_index),
        "observed_generation": 0,  # Until its Trials have been adopted, no status describes it.
    }
    return status.model_copy(update=changes)


def _misfit(tuning: Tuning, trials: list[Trial]) -> str | None:
    spec, search = tuning.spec, hashes.meaning_hash(tuning.spec)
    if other := next((trial for trial in trials if trial.status.search_hash not in (None, search)), None):
        return f"{other.name} ran with other parameters, objective, steps or scheduler"
    return migrations.misfit_without_hash(spec, trials)


def _original(tuning: Tuning) -> _Original | None:
    """None too for a saved manifest that has been renamed or changed, which is a new search."""
    saved = _saved(tuning.metadata.annotations)
    if saved is None or tuning.status.search_hash:
        return None
    with contextlib.suppress(ValidationError):
        status = TuningStatus.model_validate(saved["status"])
        by_restore = isinstance(saved.get("trials"), int)
        has_its_name = status.best is not None and names.is_trial_of(tuning, status.best.trial)
        if (by_restore or has_its_name) and status.search_hash == hashes.search_hash(tuning.spec):
            uid = saved["metadata"].get("uid") if isinstance(saved.get("metadata"), dict) else None
            trials = saved["trials"] if by_restore else sum(status.trials.to_dict().values())
            return _Original(uid if isinstance(uid, str) else None, status, trials)
    return None


def _marked_uid(tuning: Tuning) -> str | None:
    """Returns the UID of the Tuning that this is a copy of. A renamed or changed copy is a new search."""
    mark = (tuning.metadata.annotations or {}).get(ORIGIN_ANNOTATION, "")
    uid = mark.removeprefix(origin_mark(tuning.name, hashes.meaning_hash(tuning.spec), ""))
    return uid if uid != tuning.metadata.uid and re.fullmatch(r"[A-Za-z0-9-]{1,64}", uid) else None


def _with_saved_status(orphan: Manifest) -> Trial:
    saved = None if "status" in orphan else _saved(orphan["metadata"].get("annotations"))
    with contextlib.suppress(ValidationError):
        return Trial.model_validate(orphan | ({"status": saved["status"]} if saved else {}))
    return Trial.model_validate(orphan)


def _saved(annotations: dict[str, str] | None) -> Manifest | None:
    """The API server drops the status of what is created, but `kubectl apply` keeps a copy of all that it was given."""
    for key in (RESTORED_ANNOTATION, _LAST_APPLIED):
        with contextlib.suppress(ValueError, RecursionError):
            saved = json.loads((annotations or {}).get(key, ""))
            if isinstance(saved, dict) and saved.get("status"):
                return saved
    return None
