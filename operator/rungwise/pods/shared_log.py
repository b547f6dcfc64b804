"""Finds one trial's part in the log of a reused pod. The supervisor writes what these look for."""

import re
from collections.abc import Iterable, Iterator

_STARTS = b"rungwise: starting trial "


def own_part(chunks: Iterable[bytes], trial: str, is_side_by_side: bool) -> Iterator[bytes]:
    """Trials that take turns follow a line that names them. Side by side, each line has its trial in front."""
    mark, prefix, is_own, rest = _STARTS + trial.encode() + b"\n", f"[{trial}] ".encode(), False, b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        found = []
        for line in (line + b"\n" for line in lines):
            if is_side_by_side:
                found += [line.removeprefix(prefix)] if line.startswith(prefix) else []
            elif _STARTS in line:
                found += [line.partition(_STARTS)[0]] if is_own else []
                is_own = line.endswith(mark)
            elif is_own:
                found.append(line)
        if is_own and b"\r" in rest:  # A progress bar ends no line.
            drawn, _, rest = rest.rpartition(b"\r")
            found.append(drawn + b"\r")
        yield b"".join(found)
    yield rest if is_own else b""


def names_a_trial(log: str) -> bool:
    """False for the log of a pod that died before its first trial, or whose end is all one trial's."""
    return _STARTS.decode() in log or re.search(r"^\[\S+-[0-9a-f]{6}-\d+\] ", log, re.MULTILINE) is not None
