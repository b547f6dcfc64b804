"""Reads a requirements file or a pyproject.toml into spec.requirements."""

import json
import os
import re
import tomllib
from pathlib import Path

from rungwise.api.base import Manifest
from rungwise.files.selection import data_files
from rungwise.files.trees import Tree
from rungwise.sdk.errors import ManifestError

_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[= ]*(.+)")
_OWN_PROJECT = re.compile(r"(?:(?:-e|--editable)[= ]*)?\./?(?:\[([\w, .-]*)\])?")
_PASSWORD = re.compile(r"https?://(?![^/@\s]*\$\{\w+\}[^/@\s]*@)[^/@\s]+@")
_MADE_BY_PIP = re.compile(r"^build/|\.egg-info/|__pycache__/")
_MAX_DEPTH = 8


def read(file: Path) -> tuple[Manifest, bool]:
    """Also returns whether they are those of the project itself, whose code then has to be importable."""
    found: dict[str, list[str]] = {"packages": [], "constraints": []}
    is_own = _add(file, "packages", found, 0)
    return {key: lines for key, lines in found.items() if lines}, is_own


def local_versions(lines: list[str], workdir: Path) -> list[str]:
    """Returns a comment with a hash for each wheel or folder that they name, so that a rebuilt one is installed."""
    comments = []
    for line in lines:
        name = re.sub(r"^(-f|--find-links)[= ]*|^.* @ |file:(//)?|(\[.*| --.*| *;.*)$", "", line)
        is_path = line != name or "/" in name or name.endswith((".whl", ".gz", ".zip"))
        if is_path and not re.fullmatch(r"[\w-]+\[.*", line) and os.path.exists(path := workdir / name):
            files = {key: each for key, each in data_files(path).items() if not _MADE_BY_PIP.search(key)}
            comments.append(f"# {name} is {Tree(name, path, files, lambda _: None).hash[:10]}")
    return comments


def _add(file: Path, kind: str, found: dict[str, list[str]], depth: int) -> bool:
    if depth > _MAX_DEPTH:
        raise ManifestError(f"{file} includes itself.")
    if file.suffix in (".yml", ".yaml", ".lock", ".py", ".cfg"):
        raise ManifestError(f"{file} is no pip requirements file and no pyproject.toml. Export it as one.")
    is_own = file.suffix == ".toml"
    for line in _dependencies(file, "") if is_own else _lines(file):
        if _PASSWORD.search(line):
            remedy = "Write ${VARIABLE} in its place, and set that in the template from a Secret."
            raise ManifestError(f"{file} has a password or a token in a URL, which would be stored openly. {remedy}")
        if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
            inner = "constraints" if included[1].lstrip("-").startswith("c") else kind
            is_own |= _add(file.parent / included[2], inner, found, depth + 1)
        elif own := _OWN_PROJECT.fullmatch(line):
            found[kind], is_own = found[kind] + _dependencies(file.with_name("pyproject.toml"), own[1] or ""), True
        else:
            found[kind].append(re.sub(r"^(-e|--editable)[= ]*", "", line))
    return is_own


def _lines(file: Path) -> list[str]:
    text = re.sub(r"\\\r?\n", " ", _text(file))
    return list(filter(None, (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in text.splitlines())))


def _dependencies(file: Path, extras: str) -> list[str]:
    try:
        project = tomllib.loads(_text(file)).get("project", {})
        if "dependencies" in project.get("dynamic", ()) or not project:
            raise ManifestError(f"{file} does not list project.dependencies. Give a requirements file.")
        optional = [project["optional-dependencies"][name] for name in re.findall(r"[\w.-]+", extras)]
    except (tomllib.TOMLDecodeError, KeyError) as error:
        raise ManifestError(f"{file}: {'it has no extra ' * isinstance(error, KeyError)}{error}.") from None
    return [str(line) for group in (project.get("dependencies", ()), *optional) for line in group]


def _text(file: Path) -> str:
    try:
        content = file.read_bytes()
        return content.decode(json.detect_encoding(content))  # PowerShell's `pip freeze >` writes UTF-16.
    except (OSError, UnicodeError) as error:
        raise ManifestError(f"{file}: {getattr(error, 'strerror', None) or 'it is not text in UTF-8'}.") from None
