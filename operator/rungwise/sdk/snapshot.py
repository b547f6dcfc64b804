"""Ships a small source folder, and the client, into the pods: a ConfigMap that an init container unpacks."""

import base64
import copy
import gzip
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rungwise.api import GROUP, TUNING_LABEL, hashes
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import names
from rungwise.local.code import name_files, signature, without_files
from rungwise.pods import template
from rungwise.sdk import bundled
from rungwise.sdk.errors import ManifestError

FUNCTION = "the function or what it takes along"
"""This names the fingerprint of a function that `tune` has packed."""
LABEL = f"{GROUP}/code"
VOLUME = "rungwise-archive"
MAX_PACKED_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.
_MAX_UNPACKED_BYTES = 50_000_000
_CODE = "/rungwise-code"
_ARCHIVE = "/rungwise-archive"
_FILE = "code.tar.gz"
_NOT_SOURCE = ("__pycache__", "node_modules")


def config_map(tuning: Tuning, folder: Path, notify: Callable[[str], None]) -> Manifest:
    """Named after its content, so that changed code is a changed template and running trials keep theirs."""
    files = source_files(folder)
    if not files:
        raise ManifestError(f"{folder} holds no file to ship.")
    archive = base64.b64encode(packed := _pack(folder, files)).decode()
    notify(f"Shipping {len(files)} files of {folder.name}/ and the client: {len(packed) / 1000:.0f} kB.")
    return holding(tuning.name, {_FILE: archive})


def fingerprints(spec: Manifest, folder: Path | None, beside: Sequence[Manifest]) -> dict[str, str]:
    """Returns the spec's own, and those of the shipped files and of the ConfigMaps that come with the Tuning."""
    found: dict[str, str] = spec.get("fingerprints", {})
    if folder and FUNCTION not in found:
        files = (file for file in source_files(folder) if _may_decide_results(folder / file))
        nearest_first = sorted(files, key=lambda file: len(file.parts))
        found = without_files(found) | name_files(
            {each.as_posix(): signature(folder / each) or "" for each in nearest_first}
        )
    for each in beside:
        name = each.get("metadata", {}).get("name")
        if each["kind"] == "ConfigMap" and json.dumps(name) in json.dumps(spec["template"]):
            entries = (each.get("data") or {}) | (each.get("binaryData") or {})
            found = found | {f"{key} in the ConfigMap {name}": hashes.digest(value) for key, value in entries.items()}
    return found


def _may_decide_results(file: Path) -> bool:
    """A Tuning's own manifest often lies among the code, and more trials are no other code."""
    is_manifest = file.suffix in (".yaml", ".yml", ".json") and f"{GROUP}/v1".encode() in file.read_bytes()
    return not is_manifest and file.suffix not in (".md", ".rst", ".ipynb", ".html")


def holding(tuning_name: str, binary_data: dict[str, str]) -> Manifest:
    name = f"{tuning_name[:200].rstrip('.-')}-code-{hashes.digest([tuning_name, binary_data[_FILE]])}"
    metadata = {"name": name, "labels": {TUNING_LABEL: names.label_value(tuning_name), LABEL: "true"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": binary_data}


def with_code(given: Manifest, config_map_name: str) -> Manifest:
    manifest = copy.deepcopy(given)
    pod = manifest["spec"]["template"]["spec"]
    training = template.training_container(pod, manifest["spec"].get("container"))
    mount = {"name": "rungwise-code", "mountPath": _CODE}
    unpack: Manifest = {
        **{key: training[key] for key in ("image", "imagePullPolicy", "securityContext") if key in training},
        "name": "rungwise-code",
        "command": ["tar", "-xzof", f"{_ARCHIVE}/{_FILE}", "-C", _CODE],
        "volumeMounts": [mount, {"name": VOLUME, "mountPath": _ARCHIVE, "readOnly": True}],
        # A quota may demand them. They cost nothing: a pod needs the larger of its init and main containers' amounts.
        "resources": {
            kind: {name: amounts[name] for name in ("cpu", "memory", "ephemeral-storage") if name in amounts}
            for kind in ("requests", "limits")
            if (amounts := (training.get("resources") or {}).get(kind))
        },
    }
    pod["initContainers"] = [unpack, *(pod.get("initContainers") or ())]
    pod["volumes"] = [
        *(pod.get("volumes") or ()),
        {"name": "rungwise-code", "emptyDir": {}},
        {"name": VOLUME, "configMap": {"name": config_map_name}},
    ]
    training["workingDir"] = f"{_CODE}/source"
    training["volumeMounts"] = [*(training.get("volumeMounts") or ()), mount]
    env = training["env"] = training.get("env") or []
    path = next((variable for variable in env if variable["name"] == "PYTHONPATH"), None)
    if path is None:
        env.append(path := {"name": "PYTHONPATH"})
    if "valueFrom" in path:
        raise SpecError("spec.template", "--code adds the client to PYTHONPATH, which therefore cannot have valueFrom.")
    path["value"] = ":".join(filter(None, [path.get("value"), f"{_CODE}/client"]))
    return manifest


def source_files(folder: Path) -> list[Path]:
    """Relative paths. Hidden files, such as .env, never leave this machine, and nor does what git ignores."""
    files = sorted(set(_known_to_git(folder)) or _walk(folder))
    files = [file for file in files if not any(part[0] == "." or part in _NOT_SOURCE for part in file.parts)]
    for path in (folder / file for file in files):
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
            raise ManifestError(f"{path} links to something that is not a file in {folder}. Move it, or git-ignore it.")
    return [file for file in files if (folder / file).is_file()]


def _known_to_git(folder: Path) -> Iterator[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return
    for file in (Path(os.fsdecode(name)) for name in listed.split(b"\0") if name):
        if (folder / file).is_dir() and not (folder / file).is_symlink():  # A submodule, or a repository within.
            yield from (file / inner for inner in source_files(folder / file))
        else:
            yield file


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_dir():
            yield Path(path.name)
        elif path.name[0] != "." and path.name not in _NOT_SOURCE and not (path / "pyvenv.cfg").exists():
            yield from (path.name / inner for inner in _walk(path))


def _pack(folder: Path, files: list[Path]) -> bytes:
    """The same files always give the same bytes."""
    sizes = {file: (folder / file).stat().st_size for file in files}
    client = bundled.CLIENT
    entries = {f"source/{file.as_posix()}": folder / file for file in files}
    entries |= {f"client/{file.relative_to(client.parent).as_posix()}": file for file in sorted(client.rglob("*.py"))}
    if sum(sizes.values()) <= _MAX_UNPACKED_BYTES:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, path in entries.items():
                entry, content = tarfile.TarInfo(name), path.read_bytes()
                entry.size, entry.mode = len(content), 0o755 if path.stat().st_mode & 0o100 else 0o644
                entry.mtime = 1_000_000_000  # Any fixed time that zip files and Python's caches accept.
                archive.addfile(entry, io.BytesIO(content))
        if len(packed := gzip.compress(buffer.getvalue(), mtime=0)) <= MAX_PACKED_BYTES:
            return packed
    largest = ", ".join(f"{file} ({sizes[file] // 1000} kB)" for file in sorted(files, key=lambda f: -sizes[f])[:3])
    raise ManifestError(
        f"{folder} does not pack into the 1 MB that --code can ship. Its largest files: {largest}. "
        "Git-ignore them, or let an init container fetch the code."
    )
