"""One trial, as the operator hands it over."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rungwise_trial import _caches

_SUPERVISOR_VARIABLES = [
    f"RUNGWISE_{name}" for name in ("WORK_URL", "PRELOAD", "PRELOAD_FOR", "SLOTS", "SHARED_MEMORY_DIR")
]
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """The kubelet's rule: `$(NAME)` becomes the variable if there is one, and `$$` becomes `$`."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


class Assignment:
    def __init__(self, answer: Mapping[str, Any]) -> None:
        self.id: object = answer["id"]
        self.params_json: str = answer["paramsJson"]
        self.env = {name: value for name, value in os.environ.items() if name not in _SUPERVISOR_VARIABLES}
        for name, value in answer["env"].items():
            self.env[name] = expand(value, self.env)

        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="trial-"))
        except OSError:  # a read-only root file system
            self._scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=Path(self.env["RUNGWISE_PARAMS_FILE"]).parent))
        self.termination_file = self._scratch / "termination-message"
        self.env["RUNGWISE_TERMINATION_FILE"] = str(self.termination_file)
        if "TMPDIR" not in answer["env"]:
            self.env["TMPDIR"] = str(self._scratch)
            with contextlib.suppress(OSError):
                self._keep_compiled_code()
        self.argv = [expand(argument, self.env) for argument in answer["argv"]]
        self._shared_before = _shared_memory_files()

    def _keep_compiled_code(self) -> None:
        """It would go with the trial's $TMPDIR. PyTorch puts precompiled headers there, whatever the variable says."""
        kept = Path(_caches.inductor_folder())
        self.env.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kept))
        if "torch" in sys.modules:
            kept.mkdir(exist_ok=True)
            (self._scratch / kept.name).symlink_to(kept)

    def remove_files(self) -> None:
        """Files in /dev/shm are memory, and a killed process leaves them behind."""
        for path in [self._scratch, *(_shared_memory_files() - self._shared_before)]:
            try:
                path.unlink()
            except OSError:
                shutil.rmtree(path, ignore_errors=True)


def _shared_memory_files() -> set[Path]:
    # Set only when the operator mounted the folder for this container alone, so that nothing in it is another's.
    folder = os.environ.get("RUNGWISE_SHARED_MEMORY_DIR")
    return set(Path(folder).glob("*")) if folder else set()
