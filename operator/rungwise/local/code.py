"""The code of a local run: a frozen copy for its trials, and fingerprints that show a change at the next start.

Only what trials have used counts as a change. `frozen/sitecustomize.py` notes the files that they open, and serves the
copies. `mentions` finds the rest. Its names end in a slash for a folder, and begin with $ for a variable.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from rungwise.api import hashes
from rungwise.files.selection import FETCHED
from rungwise.local import mentions

_FILE, _FOLDER, _VARIABLE = "the file ", "the folder ", "your shell's "
_OTHERS = "the files not named here"
_SCRIPTS = (".sh", ".bash", ".R", ".r", ".jl", ".lua", ".js", ".pl", ".rb")
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".ini")
_NO_DATA = (".py", *_SCRIPTS, ".md", ".rst", ".ipynb", ".html")
_HAS_RECORD = "-"
_HOOK = Path(__file__).parent / "frozen"
_NAMED_AT_FIRST, _NAMED_AT_MOST = 200, 250
_MAX_FILES, _MAX_ENTRIES, _MAX_ENTRIES_OF_A_FOLDER = 3000, 100_000, 2000
_MAX_CODE_BYTES, _MAX_MENTIONING, _MAX_HASHED_BYTES, _MAX_DATA_FILES = 1 << 20, 100_000, 8 << 20, 100


class Code:
    def __init__(self, store: Path, workdir: Path, command: Sequence[str]) -> None:
        self._store, self._workdir, self._command = store, workdir.resolve(), " ".join(command[1:])
        self._scripts = {word for word in command[1:] if word.endswith(".py")}
        self._is_python = bool(re.search(r"python|torchrun|accelerate|deepspeed", Path(command[0]).name))

    def fingerprints(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Returns the stored fingerprints of files, brought up to date where a file that trials use has changed."""
        old = {name: value for name, value in stored.items() if _stands_for_files(name)}
        if not old:
            sources = [name for name in self._sources if not name.endswith(_CONFIGS)]
            return name_files({name: signature(self._workdir / name) or "" for name in sources})
        with contextlib.suppress(FileNotFoundError):  # It is there if the latest run was killed.
            self._note_outputs()
        known = self._known() or {name.removeprefix(_FILE): value for name, value in old.items()}
        for name in sorted(self._used(known) & known.keys()):
            if (now := self._present_signature(name)) in (None, known[name]):
                continue
            label = (_VARIABLE if name.startswith("$") else _FOLDER if name.endswith("/") else _FILE) + name
            if label in old or len(old) < _NAMED_AT_MOST:
                old[label] = now or ""
            else:
                old[_OTHERS] = hashes.digest([old.get(_OTHERS), name, now])
        return old

    def freeze(self) -> None:
        """Call it when the spec has the fingerprints, and before the first trial."""
        read, written = self._log()
        used = {name for name in set(read) - written if name == _HAS_RECORD or (self._workdir / name).is_file()}
        shutil.rmtree(self._store / "files", ignore_errors=True)
        self._store.mkdir(exist_ok=True)
        for name in {*self._sources, *(name for name in used if name.endswith((".py", *_CONFIGS)))}:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                (copy := self._copy(name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._workdir / name, copy)
        lines = [*(f"read {name}" for name in used), *(f"written {name}" for name in written)]
        (self._store / "used").write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        self._write_known(
            {name: found for name in {*self._sources, *self._used({})} if (found := self._signature(name))}
        )
        (self._store / "running").touch()

    def finish(self) -> None:
        """Notes the state of the files that trials were the first to use."""
        with contextlib.suppress(OSError):
            self._note_outputs()
            self._write_known(self._known())
            (self._store / "running").unlink()

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOK), inherited.get("PYTHONPATH")])),
            "RUNGWISE_CODE_STORE": str(self._store),
            "RUNGWISE_CODE_ROOT": str(self._workdir),
            "RUNGWISE_CODE_LAUNCHER": "python" if self._is_python else "other",
        }

    @contextlib.contextmanager
    def command(self, words: list[str], pod: str) -> Iterator[list[str]]:
        """A script in another language that has changed runs from a copy beside it, since it may look around itself."""
        with contextlib.ExitStack() as stack:
            # With one of these options, Python does not import the hook.
            frozen, suffixes = list(words), (*_SCRIPTS, *[".py"] * bool({"-S", "-I", "-E"} & set(words)))
            for place, word in enumerate(words):
                is_script = word.endswith(suffixes) and os.path.isfile(copy := self._copy(word))
                if is_script and signature(copy) != signature(path := self._workdir / word):
                    beside = path.with_name(f".{pod}-{path.name}")
                    frozen[place] = str(shutil.copy2(copy, beside))
                    stack.callback(beside.unlink, missing_ok=True)
            yield frozen

    def _copy(self, name: str) -> Path:
        return self._store / "files" / os.path.abspath(self._workdir / name).lstrip("/")

    def _signature(self, name: str) -> str | None:
        return signature(self._copy(name)) or self._present_signature(name)

    def _present_signature(self, name: str) -> str | None:
        if name.startswith("$"):
            return hashes.digest(os.environ.get(name[1:]))
        if name.endswith("/"):
            files = mentions.listing(self._workdir / name, but=_NO_DATA)
            if sum(size for _, size, _ in files) > _MAX_HASHED_BYTES:
                return hashes.digest(files)
            return hashes.digest([(each, signature(self._workdir / name / each)) for each, *_ in files])
        return signature(self._workdir / name)

    def _mentioned(self, code: set[str]) -> set[str]:
        texts = {"": self._command}
        for name in code | self._scripts:
            with contextlib.suppress(OSError):
                source = copy if (copy := self._copy(name)).exists() else self._workdir / name
                texts[name] = source.read_text(errors="replace") if source.stat().st_size <= _MAX_MENTIONING else ""
        found = {
            each for name, text in texts.items() for each in mentions.paths(text, name.endswith(".py"), self._workdir)
        }
        data = sorted(name for name in found if not name.endswith(_NO_DATA))[:_MAX_DATA_FILES]
        return {*data, *(each for text in texts.values() for each in mentions.variables(text))}

    def _note_outputs(self) -> None:
        """What code only names is an output if it has changed during the latest run."""
        began = (self._store / "running").stat().st_mtime_ns
        for name in self._used({}) - set(self._log()[0]):
            if name.startswith("$"):
                continue
            files = mentions.listing(self._workdir / name, but=()) if name.endswith("/") else []
            if max([(self._workdir / name).stat().st_mtime_ns, *(time for *_, time in files)]) >= began:
                with (self._store / "used").open("ab") as log:
                    log.write(os.fsencode(f"written {name}\n"))

    def _log(self) -> tuple[list[str], set[str]]:
        """Returns the files that trials have read, and those that they have written."""
        noted = self._noted()
        return noted["read"], set(noted["written"])

    def _noted(self) -> dict[str, list[str]]:
        try:
            lines = [line.partition(" ") for line in os.fsdecode((self._store / "used").read_bytes()).splitlines()]
        except FileNotFoundError:
            lines = []
        uses = ("read", "written", "older")
        return {use: list(dict.fromkeys(name for noted, _, name in lines if noted == use)) for use in uses}

    def _used(self, known: Mapping[str, str]) -> set[str]:
        """Without a record, as after a restore or for another language, any script may have been used."""
        read, written = self._log()
        read = [name for name in read if name not in written]
        code = {name for name in read if name.endswith((".py", *_CONFIGS))}
        data = islice((name for name in read if name not in code), _MAX_DATA_FILES)
        unseen = (*(() if self._is_python else _SCRIPTS), *(() if _HAS_RECORD in read else (".py",)))
        code |= {name for name in known if name.endswith(unseen)}
        return {*code, *data, *self._mentioned(code) - written}

    def _known(self) -> dict[str, str]:
        """Returns the signatures of the files as the latest run knew them."""
        try:
            known: dict[str, str] = json.loads((self._store / "known.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        # What a file held before it changed in mid-run is not known, unless an earlier run had read it.
        known = dict.fromkeys(self._changed_since_read(), "") | known
        return known | {name: found for name in self._used({}) - known.keys() if (found := self._signature(name))}

    def _changed_since_read(self) -> Iterator[str]:
        noted = self._noted()
        for name in set(noted["older"]) - set(noted["written"]):
            with contextlib.suppress(OSError):
                is_copied = self._copy(name).exists()
                if (
                    not is_copied
                    and (self._workdir / name).stat().st_mtime >= (self._store / "running").stat().st_mtime
                ):
                    yield name

    def _write_known(self, known: Mapping[str, str]) -> None:
        (self._store / "known.json").write_text(json.dumps(known))

    @cached_property
    def _sources(self) -> list[str]:
        """Returns the code and configuration below the working directory. Those nearest to it come first."""
        found, folders, seen = list[str](), deque([self._workdir]), 0
        while folders and seen < _MAX_ENTRIES and len(found) < _MAX_FILES:
            folder = folders.popleft()
            with contextlib.suppress(OSError), os.scandir(folder) as listing:
                entries = list(islice(listing, _MAX_ENTRIES if folder == self._workdir else _MAX_ENTRIES_OF_A_FOLDER))
                seen += len(entries)
                is_data = len(entries) == _MAX_ENTRIES_OF_A_FOLDER
                if folder != self._workdir and (is_data or any(map(_marks_no_source, entries))):
                    continue
                for entry in sorted(entries, key=lambda each: each.name):
                    if entry.name.startswith(".") or entry.name in ("__pycache__", "node_modules"):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(Path(entry.path))
                    elif _is_source(entry):
                        found.append(os.path.relpath(entry.path, self._workdir))
        return found[:_MAX_FILES]


def signature(file: Path) -> str | None:
    """Returns a hash of the content, or for a large file of its size and time. None if it is no readable file."""
    with contextlib.suppress(OSError):
        if file.is_file() and (found := file.stat()).st_size > _MAX_HASHED_BYTES:
            return hashes.digest([found.st_size, found.st_mtime_ns])
        if file.is_file():
            return hashlib.sha256(file.read_bytes()).hexdigest()[:10]
    return None


def name_files(signatures: Mapping[str, str]) -> dict[str, str]:
    """Returns fingerprints for a spec, which has no room to name every file of a large project."""
    items = list(signatures.items())
    named = {_FILE + name: value for name, value in items[:_NAMED_AT_FIRST]}
    return named | ({_OTHERS: hashes.digest(items[_NAMED_AT_FIRST:])} if not items or items[_NAMED_AT_FIRST:] else {})


def without_files(fingerprints: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in fingerprints.items() if not _stands_for_files(name)}


def _stands_for_files(name: str) -> bool:
    return name.startswith((_FILE, _FOLDER, _VARIABLE)) or name == _OTHERS


def _is_source(entry: os.DirEntry[str]) -> bool:
    is_named_so = entry.name.endswith((".py", *_SCRIPTS, *_CONFIGS))
    return is_named_so and entry.is_file() and entry.stat().st_size <= _MAX_CODE_BYTES


def _marks_no_source(entry: os.DirEntry[str]) -> bool:
    """True in an environment, in the folder of a Tuning, or in one that `fetch` has made."""
    return entry.name in ("pyvenv.cfg", "conda-meta", "reports.jsonl", "tuning.json", FETCHED)
