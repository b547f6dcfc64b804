"""Which files of a folder are its code, or its data. Secrets stay on this machine."""

import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from rungwise.api.errors import ManifestError

FETCHED = "rungwise-trial.json"
"""This file describes the trial whose files `fetch` has put beside it."""
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|[a-z0-9-]+-[0-9a-f]{6}-\d+", re.DOTALL)
"""The last is a trial's name, which its output folder has."""
_SECRET = re.compile(
    r"\.(env(rc|\..*)?|ssh|aws|azure|config|docker|kube|kaggle|huggingface|netrc|pypirc|git-credentials)"
)
_NOT_DATA = re.compile(rf"{_SECRET.pattern}|\.(git|cache|rungwise|DS_Store)")
MAX_FILES = 200_000


def source_files(folder: Path, but: Collection[Path] = ()) -> list[Path]:
    """Returns relative paths, without hidden files, what git ignores, trials' results, and the paths in `but`."""
    files = _tracked(folder) or _not_ignored(folder, list(_walk(folder, but)))
    left_out = {file.parent for file in files if file.name in (FETCHED, "pyvenv.cfg")} - {Path()}
    left_out |= {path.relative_to(folder) for path in but if path.is_relative_to(folder) and path != folder}
    files = [
        file
        for file in sorted(files)
        if not any(map(_NOT_SOURCE.fullmatch, file.parts)) and left_out.isdisjoint([file, *file.parents])
    ]
    for path in (folder / file for file in files):
        target = Path(os.path.relpath(path.resolve(), folder.resolve())) if path.is_symlink() else None
        if target and not (path.is_file() and target in files):
            raise ManifestError(f"{path} links to something that is not shipped with it. Move it, or git-ignore it.")
    return [file for file in files if (folder / file).is_file() and not _is_report(folder / file)]


def data_files(path: Path) -> dict[str, Path]:
    """Returns the files by their names in the data set. Links are followed, and what git ignores is data too."""
    found = {path.name: path} if path.is_file() else {}
    for parent, folders, names in os.walk(path, followlinks=True, onerror=_raise) if path.is_dir() else ():
        folders[:] = sorted(name for name in folders if not _NOT_DATA.fullmatch(name))
        for link in (Path(parent, name) for name in folders):
            if link.is_symlink() and Path(parent).resolve().is_relative_to(link.resolve()):
                raise ManifestError(f"{link} links to a folder that holds it. Remove the link.")
        for file in (Path(parent, name) for name in sorted(names) if not _NOT_DATA.fullmatch(name)):
            if not file.is_file():
                raise ManifestError(f"{file} is a broken link, or no ordinary file. Remove it from the data.")
            if file.is_symlink() and any(map(_SECRET.fullmatch, set(file.resolve().parts) - set(path.resolve().parts))):
                raise ManifestError(f"{file} links to {file.resolve()}, which may be secret. Remove it from the data.")
            found[file.relative_to(path).as_posix()] = file
        if len(found) > MAX_FILES:
            raise ManifestError(f"{path} has more than {MAX_FILES} files. Pack them, or mount a volume that has them.")
    if not found:
        raise ManifestError(f"{path} {'holds no file' if path.exists() else 'does not exist'}.")
    return found


def _is_report(file: Path) -> bool:
    if file.suffix != ".html":
        return False
    with file.open("rb") as opened:
        return b": Rungwise report</title>" in opened.read(2000)


def _tracked(folder: Path) -> list[Path]:
    """Returns nothing outside a checkout."""
    if not any((each / ".git").exists() for each in (folder.resolve(), *folder.resolve().parents)):
        return []
    found = list[Path]()
    for file in set(_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")):
        is_repository = (folder / file).is_dir() and not (folder / file).is_symlink()
        found += (file / inner for inner in source_files(folder / file)) if is_repository else [file]
    return found


def _not_ignored(folder: Path, files: list[Path]) -> list[Path]:
    """A .gitignore counts without its repository too, as in a downloaded archive."""
    if not any(file.name == ".gitignore" for file in files):
        return files
    with tempfile.TemporaryDirectory() as empty:
        _git(Path(empty), "init", "--quiet", "--bare")
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = set(_git(folder, f"--git-dir={empty}", "--work-tree=.", *listing))
    return [file for file in files if ignored.isdisjoint([file, *file.parents])]


def _git(folder: Path, *arguments: str) -> list[Path]:
    try:
        listed = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        said = "git is not installed." if isinstance(error, OSError) else " ".join(os.fsdecode(error.stderr).split())
        raise ManifestError(f"Nothing is shipped, since git cannot say what it ignores in {folder}: {said}") from None
    return [Path(os.fsdecode(name)) for name in listed.split(b"\0") if name]


def _walk(folder: Path, but: Collection[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_dir():
            yield Path(path.name)
        elif not (_NOT_SOURCE.fullmatch(path.name) or path in but or (path / "pyvenv.cfg").exists()):
            yield from (path.name / inner for inner in _walk(path, but))


def _raise(error: OSError) -> None:
    raise error
