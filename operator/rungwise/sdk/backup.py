"""A Tuning with its Trials, as it is saved to a file and brought back somewhere else."""

import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from rungwise.api import API_VERSION, ORIGIN_ANNOTATION, RESTORED_ANNOTATION
from rungwise.api.base import Manifest, Model
from rungwise.api.errors import first_problem
from rungwise.api.reasons import TuningPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.reports import journal
from rungwise.sdk.errors import ManifestError, Refused
from rungwise.sdk.manifests import is_name
from rungwise.sdk.results import Results

_KIND = "TuningBackup"
# Left by whatever stored or restored the object, and untrue of a copy.
_NOT_CARRIED = (
    "kubectl.kubernetes.io/last-applied-configuration",
    RESTORED_ANNOTATION,
    ORIGIN_ANNOTATION,
    "velero.io/",
)


@dataclass(frozen=True)
class Backup:
    """Objects are manifests with no owner and no identity. The Tuning's status.originUid has the one it had."""

    tuning: Manifest
    trials: list[Manifest]
    checkpoint_root: str
    """Its trials saw the checkpoint volume here."""
    config_maps: list[Manifest] = field(default_factory=list)
    """These hold the code that `run --code` shipped."""
    reports: list[journal.Entry] = field(default_factory=list)
    """These are all reports, if it comes from a local folder or an archive."""

    @classmethod
    def of(cls, results: Results, checkpoint_root: str, config_maps: Iterable[Manifest] = ()) -> "Backup":
        tuning, status = results.tuning, results.tuning.status
        is_still = results.finished or (results.is_current and status.phase is TuningPhase.SUSPENDED)
        if not is_still:
            raise Refused(f"{tuning.name} is {status.phase}. Let it end, or suspend it: its results still change.")
        saved = _portable(results.manifest) | {"status": status.to_dict() | {"originUid": tuning.origin_uid}}
        trials = [_portable(trial.to_dict()) for trial in results.trials]
        return cls(saved, trials, checkpoint_root, [_portable(each) for each in config_maps], results.reports())

    @property
    def name(self) -> str:
        return str(self.tuning["metadata"]["name"])

    def checkpoint_folder(self) -> str | None:
        """Returns None if no trial saved anything there."""
        folder = posixpath.join(self.checkpoint_root, self.tuning["status"].get("originUid", ""))
        is_used = any(trial["status"].get("checkpoint", "").startswith(folder) for trial in self.trials)
        return folder if is_used else None

    def moved_to(self, checkpoint_root: str) -> "Backup":
        """Returns it with the paths that its checkpoints will have there."""
        old, new = f"{self.checkpoint_root}/", f"{checkpoint_root}/"

        def moved(value: object, key: str = "") -> object:
            if isinstance(value, dict):
                return {name: each if name == "params" else moved(each, name) for name, each in value.items()}
            if isinstance(value, list):
                return [moved(each) for each in value]
            is_ours = key in ("checkpoint", "restoreFrom") and isinstance(value, str) and value.startswith(old)
            return new + str(value).removeprefix(old) if is_ours else value

        trials = [trial | {part: moved(trial[part]) for part in ("spec", "status")} for trial in self.trials]
        reports = [
            each | {"checkpoint": moved(each["checkpoint"], "checkpoint")} if "checkpoint" in each else each
            for each in self.reports
        ]
        tuning = self.tuning | {"status": moved(self.tuning["status"])}
        return Backup(tuning, trials, checkpoint_root, self.config_maps, reports)


class _Entry(Model):
    tuning: Manifest
    trials: list[Manifest]
    checkpoint_root: str
    config_maps: list[Manifest] = []
    reports: list[journal.Entry] = []


def dumps(backups: Iterable[Backup]) -> str:
    entries = [_Entry(**vars(each)).model_dump(by_alias=True) for each in backups]
    return json.dumps({"apiVersion": API_VERSION, "kind": _KIND, "items": entries}) + "\n"


def loads(content: bytes | str, source: str | Path = "The backup") -> list[Backup]:
    """All of it is checked, so that nothing is restored from a damaged file."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ManifestError(f"{source} is cut short, or is not a file from `rungwise backup`: {error}") from None
    if not isinstance(document, dict) or document.get("kind") != _KIND or not isinstance(document.get("items"), list):
        raise ManifestError(f"{source} is not a file from `rungwise backup`.")
    try:
        return [_checked(_Entry.model_validate(item)) for item in document["items"]]
    except ValidationError as error:
        raise ManifestError(f"{source} is damaged: {first_problem(error, error.title.strip('_'))}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ManifestError(f"{source} is damaged: an object lacks a part ({error}).") from None


def _checked(entry: _Entry) -> Backup:
    tuning = Tuning.model_validate(entry.tuning)
    trials = [_portable(Trial.model_validate(trial).to_dict()) for trial in entry.trials]
    for name in (trial["metadata"]["name"] for trial in trials):
        if not is_name(name):  # It becomes a file's name.
            raise ManifestError(f"The backup is damaged: {name!r:.80} is no name for a Trial.")
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    config_maps = [_portable(each) | kind for each in entry.config_maps]
    saved = _portable(entry.tuning) | {"status": tuning.status.to_dict()}
    return Backup(saved, trials, entry.checkpoint_root, config_maps, entry.reports)


def _portable(manifest: Manifest) -> Manifest:
    given = manifest["metadata"]
    metadata = {"name": given["name"]}
    for part in ("labels", "annotations"):
        if kept := {key: value for key, value in (given.get(part) or {}).items() if not key.startswith(_NOT_CARRIED)}:
            metadata[part] = kept
    return manifest | {"metadata": metadata}
