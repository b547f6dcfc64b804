"""Gets code, the client and data into the pods. Small code goes in a ConfigMap, and all else on a volume."""

import base64
import gzip
import io
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rungwise.api import GROUP, TUNING_LABEL, hashes
from rungwise.api.base import Manifest
from rungwise.files.selection import source_files as source_files
from rungwise.files.trees import FOLDER, File, Notify, Tree
from rungwise.lifecycle import names
from rungwise.local.code import name_files, without_files
from rungwise.pods import template
from rungwise.sdk import bundled
from rungwise.sdk.errors import ManifestError
from rungwise.sdk.project import Project, add_to_python_path, with_data

FUNCTION = "the function or what it takes along"
"""This names the fingerprint of a function that `tune` has packed."""
LABEL = f"{GROUP}/code"
VOLUME = "rungwise-archive"
_MAX_PACKED_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.
_MAX_UNPACKED_BYTES = 20_000_000
_CODE, _ARCHIVE, _DATA = "/rungwise-code", "/rungwise-archive", "/rungwise-data"
_FILE = "code.tar.gz"
_EXPORTS = (".csv", ".json", ".log", ".out", ".png")


class Snapshot:
    def __init__(self, project: Project, notify: Notify) -> None:
        self._project, self._data = project, project.data_trees(notify)
        self._code = self._packed = None
        if folder := project.code:
            files = source_files(folder, but=project.data.values())
            if not files:
                raise ManifestError(f"{folder} holds no file to ship.")
            client = sorted(bundled.CLIENT.rglob("*.py"))
            paths = {f"source/{file.as_posix()}": folder / file for file in files}
            paths |= {f"client/{file.relative_to(bundled.CLIENT.parent).as_posix()}": file for file in client}
            self._code = Tree(f"the code in {folder.name}/", folder, paths, notify)
            if packed := _pack(self._code):
                self._packed = base64.b64encode(packed).decode()
                notify(f"Shipping {len(files)} files of {folder.name}/ and the client: {len(packed) / 1000:.0f} kB.")

    @property
    def trees(self) -> list[Tree]:
        """These have to be uploaded."""
        return [*([self._code] if self._code and not self._packed else []), *self._data.values()]

    def config_map(self, tuning_name: str) -> Manifest | None:
        """It is named after its content, so that changed code is a changed template and running trials keep theirs."""
        return holding(tuning_name, {_FILE: self._packed}) if self._packed else None

    def add_to(self, manifest: Manifest, claim: str, beside: Sequence[Manifest]) -> None:
        spec = manifest["spec"]
        pod = spec["template"]["spec"]
        training = template.training_container(pod, spec.get("container"))
        pod["volumes"], training["volumeMounts"] = pod.get("volumes") or [], training.get("volumeMounts") or []
        volume = _volume_on(pod, claim) if self.trees else ""

        def mount(tree: Tree, path: str, within: str = "") -> Manifest:
            sub_path = posixpath.join(tree.sub_path, within).rstrip("/")
            return {"name": volume, "mountPath": path, "subPath": sub_path, "readOnly": True}

        if config_map := self.config_map(manifest["metadata"]["name"]):
            pod["volumes"].append({"name": VOLUME, "configMap": {"name": config_map["metadata"]["name"]}})
            archive = {"name": VOLUME, "mountPath": _ARCHIVE, "readOnly": True}
            _unpack(spec, ["tar", "-xzof", f"{_ARCHIVE}/{_FILE}", "-C", _CODE], archive)
        elif self._code:
            _unpack(spec, ["cp", "-R", f"{_ARCHIVE}/source", f"{_ARCHIVE}/client", _CODE], mount(self._code, _ARCHIVE))
        for name, tree in self._data.items():
            path, code = self._project.data[name], self._project.code
            within = path.name if path.is_file() else ""
            training["volumeMounts"].append(mount(tree, f"{_DATA}/{name}"))
            spec["data"] = spec.get("data", {}) | {name: f"{_DATA}/{name}/{within}".rstrip("/")}
            if code and path.is_relative_to(code) and path != code:  # So that a relative path works as it does locally.
                training["volumeMounts"].append(
                    mount(tree, f"{_CODE}/source/{path.relative_to(code).as_posix()}", within)
                )
        if not training["volumeMounts"] and not pod["volumes"]:
            del training["volumeMounts"], pod["volumes"]
        if fingerprints := with_data(self._fingerprints(spec, beside), self._data):
            spec["fingerprints"] = fingerprints

    def _fingerprints(self, spec: Manifest, beside: Sequence[Manifest]) -> dict[str, str]:
        """Returns the spec's own, and those of the code and of the ConfigMaps that come with the Tuning."""
        found: dict[str, str] = spec.get("fingerprints", {})
        if self._code and FUNCTION not in found:
            own = ((name.removeprefix("source/"), file) for name, file in self._code.files.items() if name[0] == "s")
            deciding = [(name, file.key[:10]) for name, file in _deciding(dict(own), spec).items()]
            found = without_files(found) | name_files(dict(sorted(deciding, key=lambda each: each[0].count("/"))))
        for each in beside:
            name = each.get("metadata", {}).get("name")
            if each["kind"] == "ConfigMap" and json.dumps(name) in json.dumps(spec["template"]):
                entries = (each.get("data") or {}) | (each.get("binaryData") or {})
                found = found | {f"{key} in the ConfigMap {name}": hashes.digest(text) for key, text in entries.items()}
        return found


def holding(tuning_name: str, binary_data: Mapping[str, str]) -> Manifest:
    name = f"{tuning_name[:200].rstrip('.-')}-code-{hashes.digest([tuning_name, binary_data[_FILE]])}"
    metadata = {"name": name, "labels": {TUNING_LABEL: names.label_value(tuning_name), LABEL: "true"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": binary_data}


def uploads(spec: Manifest) -> dict[str, set[str]]:
    """Returns the hashes of the trees that a stored spec mounts, by their claim."""
    pod, found = spec.get("template", {}).get("spec") or {}, dict[str, set[str]]()
    claims = {each.get("name"): (each.get("persistentVolumeClaim") or {}) for each in pod.get("volumes") or ()}
    for mount in (mount for _, each in template.containers(pod) for mount in each.get("volumeMounts") or ()):
        if (parts := mount.get("subPath", "").split("/"))[:2] == [FOLDER, "trees"]:
            found.setdefault(claims[mount["name"]]["claimName"], set()).add(parts[2])
    return found


def _volume_on(pod: Manifest, claim: str) -> str:
    """A pod that names a claim twice never starts."""
    for volume in pod["volumes"]:
        if (volume.get("persistentVolumeClaim") or {}).get("claimName") == claim:
            return str(volume["name"])
    pod["volumes"].append({"name": FOLDER, "persistentVolumeClaim": {"claimName": claim, "readOnly": True}})
    return FOLDER


def _unpack(spec: Manifest, command: list[str], archive: Manifest) -> None:
    pod = spec["template"]["spec"]
    training = template.training_container(pod, spec.get("container"))
    mount = {"name": "rungwise-code", "mountPath": _CODE}
    unpack: Manifest = {
        **{key: training[key] for key in ("image", "imagePullPolicy", "securityContext") if key in training},
        "name": "rungwise-code",
        "command": command,
        "volumeMounts": [mount, archive],
        # A quota may demand them. They cost nothing: a pod needs the larger of its init and main containers' amounts.
        "resources": {
            kind: {name: amounts[name] for name in ("cpu", "memory", "ephemeral-storage") if name in amounts}
            for kind in ("requests", "limits")
            if (amounts := (training.get("resources") or {}).get(kind))
        },
    }
    pod["initContainers"] = [unpack, *(pod.get("initContainers") or ())]
    pod["volumes"].append({"name": "rungwise-code", "emptyDir": {}})
    training["workingDir"] = f"{_CODE}/source"
    training["volumeMounts"].append(dict(mount))
    add_to_python_path(spec, f"{_CODE}/client")


def _deciding(files: dict[str, File], spec: Manifest) -> dict[str, File]:
    """A table or a log at the top of the folder that nothing names is something that the user has exported."""
    files = {name: file for name, file in files.items() if _may_decide_results(file.path, file.size)}
    loose = {name for name in files if "/" not in name and name.endswith(_EXPORTS)}
    others = (file for name, file in files.items() if name not in loose and file.size < _MAX_PACKED_BYTES)
    text = json.dumps(spec).encode() + b"".join(file.path.read_bytes() for file in others if loose)

    def is_named(name: str) -> bool:
        stem, _, ending = map(re.escape, os.fsencode(name).rpartition(b"."))
        return bool(
            re.search(
                rb"%b\.%b|['\"/=]%b['\"]|[*}'\"]\.%b|listdir|iterdir|scandir" % (stem, ending, stem, ending), text
            )
        )

    named = {name for name in loose if is_named(name)}
    text += b"".join(files[name].path.read_bytes() for name in named if files[name].size < _MAX_PACKED_BYTES)
    return {name: file for name, file in files.items() if name not in loose or is_named(name)}


def _may_decide_results(file: Path, size: int) -> bool:
    """A Tuning's own manifest often lies among the code, as may an editor's copy. More trials are no other code."""
    may_be_manifest = re.search(r"\.(ya?ml|json)\b", file.name) and size < _MAX_PACKED_BYTES
    is_manifest = may_be_manifest and f"{GROUP}/v1".encode() in file.read_bytes()
    return not is_manifest and file.suffix not in (".md", ".rst", ".ipynb", ".html")


def _pack(code: Tree) -> bytes | None:
    """The same files always give the same bytes. Returns None if they do not fit a ConfigMap."""
    if sum(file.size for file in code.files.values()) > _MAX_UNPACKED_BYTES:
        return None
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, file in code.files.items():
            entry, content = tarfile.TarInfo(name), file.path.read_bytes()
            entry.size, entry.mode = len(content), 0o755 if file.key.endswith("x") else 0o644
            entry.mtime = 1_000_000_000  # Any fixed time that zip files and Python's caches accept.
            archive.addfile(entry, io.BytesIO(content))
    return packed if len(packed := gzip.compress(buffer.getvalue(), mtime=0)) <= _MAX_PACKED_BYTES else None
