"""What comes with a Tuning from the user's machine: code, data and requirements."""

import copy
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self, TypedDict

from rungwise.api import hashes
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.tuning import Tuning
from rungwise.files.selection import data_files
from rungwise.files.trees import Notify, Tree
from rungwise.lifecycle.revisions import DATA
from rungwise.pods import template
from rungwise.sdk import manifests, requirements
from rungwise.sdk.errors import ManifestError

Folder = str | PathLike[str]
FUNCTION_SCRIPT = "rungwise_function.py"
_NAMED_DATA_FILES = 32


class Extras(TypedDict, total=False):
    data: Mapping[str, Folder] | None
    requirements: Folder | None
    claim: str | None


@dataclass(frozen=True)
class Project:
    code: Path | None = None
    data: Mapping[str, Path] = field(default_factory=dict)
    requirements: Path | None = None
    claim: str | None = None

    @classmethod
    def of(cls, code: Folder | None, extras: Extras) -> Self:
        for name in extras.keys() - Extras.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        data, listed, claim = extras.get("data") or {}, extras.get("requirements"), extras.get("claim")
        if code is not None and not Path(code).is_dir():
            raise ManifestError(f"{code} is not a folder.")
        if not isinstance(data, Mapping) or not all(
            re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,39}", each) for each in data
        ):
            raise SpecError("data", f"needs a name of letters, digits, _ and - for each path, got {data!r:.80}.")
        if claim is not None and not manifests.is_name(claim):
            raise SpecError("claim", f"must be the name of a PersistentVolumeClaim, got {claim!r:.80}.")
        paths = {name: _absolute(path) for name, path in data.items()}
        return cls(None if code is None else _absolute(code), paths, _absolute(listed) if listed else None, claim)

    def applied_to(self, given: Manifest, old: Tuning | None, needs_volume: bool = False) -> Manifest:
        """Adds the requirements, and a volume if there is a use for one. A Tuning with results keeps what it has."""
        manifest = copy.deepcopy(given)
        spec, default = manifest["spec"], manifests.default_claim(manifest["metadata"]["name"])
        if self.requirements:
            listed, is_own = requirements.read(self.requirements)
            if "packages" in listed:
                listed["packages"] += requirements.local_versions(listed["packages"], self.code or Path.cwd())
                spec["requirements"] = listed
            if is_own and self.code and (self.code / "src").is_dir():
                add_to_python_path(spec, "src")
        before, is_locked = old.spec.checkpoints if old else None, bool(old and old.status.spec_locked)
        if spec.get("checkpoints", {}).get("claimName", default) != default or (is_locked and not before):
            return manifest
        if needs_volume or self.data or self.claim or before or spec.keys() & {"requirements", "checkpoints"}:
            claim = before.claim_name if before and (is_locked or not self.claim) else self.claim or default
            spec["checkpoints"] = spec.get("checkpoints", {}) | {"claimName": claim}
        return manifest

    def data_trees(self, notify: Notify) -> dict[str, Tree]:
        return {name: Tree(DATA + name, path, data_files(path), notify) for name, path in self.data.items()}


def with_data(fingerprints: Mapping[str, str], trees: Mapping[str, Tree]) -> dict[str, str]:
    """The files of a small data set are named one by one."""
    found = {name: value for name, value in fingerprints.items() if not (trees and name.startswith(DATA))}
    for tree in trees.values():
        contents = {name: file.key[:10] for name, file in tree.files.items()}
        if len(contents) * len(trees) <= _NAMED_DATA_FILES:
            found |= {f"{tree.label}/{name[-150:]!a:}".replace("'", ""): value for name, value in contents.items()}
        found[tree.label] = hashes.digest(contents)
    return found


def add_to_python_path(spec: Manifest, folder: str) -> None:
    training = template.training_container(spec["template"]["spec"], spec.get("container"))
    env = training["env"] = training.get("env") or []
    if (path := next((variable for variable in env if variable["name"] == "PYTHONPATH"), None)) is None:
        env.append(path := {"name": "PYTHONPATH"})
    if "valueFrom" in path:
        raise SpecError("spec.template", "--code adds to PYTHONPATH, which therefore cannot have valueFrom.")
    path["value"] = ":".join(filter(None, [path.get("value"), folder]))


def _absolute(path: Folder) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
