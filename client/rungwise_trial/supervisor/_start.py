"""What a reused pod does before its first trial."""

from __future__ import annotations

import contextlib
import json
import os
import sys

from rungwise_trial._sender import say
from rungwise_trial.supervisor import _imports, _preload, _tree

_REFUSED = 78  # EX_CONFIG
_SKIPPED = "RUNGWISE_PRELOAD_SKIPPED"


def prepare() -> str:
    """Returns where to ask for work."""
    url = os.environ.get("RUNGWISE_WORK_URL")
    if not url:
        sys.exit("RUNGWISE_WORK_URL is not set. The operator starts this module in the pods of a Tuning with podReuse.")
    listed = [name for name in os.environ.get("RUNGWISE_PRELOAD", "").split(",") if name]
    skipped = os.environ.pop(_SKIPPED, "").split()
    program = json.loads(os.environ.get("RUNGWISE_PRELOAD_FOR") or "[]")
    guessed = [
        name for name in _imports.leading(program) if name not in listed and name.partition(".")[0] not in skipped
    ]
    environment = dict(os.environ)
    try:
        _tree.adopt_orphans()
        _preload.preload(listed, guessed)
    except _preload.Refused as refusal:
        _tree.kill_all()
        sys.stdout.flush()
        if refusal.module in guessed:  # An import cannot be undone, so start again without it.
            say(f"{refusal.module} is not preloaded, because {refusal.cause}")
            environment[_SKIPPED] = " ".join([*skipped, refusal.module.partition(".")[0]])
            options = getattr(sys, "orig_argv", [sys.executable, "-m", sys.modules["__main__"].__spec__.name])  # type: ignore[union-attr]
            os.execve(sys.executable, options, environment)
        say(str(refusal))
        with contextlib.suppress(KeyError, OSError), open(os.environ["RUNGWISE_TERMINATION_FILE"], "w") as file:
            file.write(str(refusal)[:1000])
        os._exit(_REFUSED)  # an ordinary exit would wait for the very threads that were refused
    if packages := sorted(
        {name.partition(".")[0] for name in guessed} & sys.modules.keys() - {"rungwise_trial", "cloudpickle"}
    ):
        say(f"preloaded {', '.join(packages)}")
    return url
