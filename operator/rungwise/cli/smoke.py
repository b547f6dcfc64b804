"""`run --smoke`: one trial of a Tuning, up to its second report, and what was read from it."""

import copy
import secrets
import time
from pathlib import Path

from rungwise.api.base import Manifest, show
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.cli import terminal
from rungwise.sdk import Local, Results, Store
from rungwise.sdk.manifests import Checked
from rungwise.sdk.project import Extras, Project
from rungwise.views import progress, text

_REPORTS = 2
_FOR_THE_SEARCH = ("budget", "confirm", "warmStart", "suspend", "ttlAfterFinished")


def try_one_trial(store: Store, checked: Checked, code: Path | None, beside: list[Manifest], extras: Extras) -> bool:
    """Whether it worked. Its Tuning is deleted again."""
    # With the real Tuning's claim, what is uploaded now need not be uploaded again.
    manifest = Project(claim=extras.get("claim")).applied_to(checked.manifest, None, needs_volume=any(extras.values()))
    name = store.submit(_short(manifest, isinstance(store, Local)), code, beside=beside, **extras)
    terminal.note(f"Trying one trial of {checked.tuning.name} {store.place}, up to its second report.")
    lines, results = progress.Lines(terminal.note), store.results(name)
    try:
        for results in store.follow(name):
            lines.update(results, time.time())
            if results.trials and len(results.trials[0].status.points()) >= _REPORTS:
                break
        log = (
            b"".join(store.log(name, results.trials[0], only_the_end=True, notify=lambda _: None))
            if results.trials
            else b""
        )
    finally:
        if store.delete(name, files=isinstance(store, Local)) and (volume := results.tuning.spec.checkpoints):
            terminal.note(f"The claim {volume.claim_name} stays, so that the real run need not upload anything again.")
    status = results.trials[0].status if results.trials else None
    if (stopped := results.tuning.status).reason == Reason.AMBIGUOUS_RESULT:
        terminal.complain(f"The search would stop. {stopped.message}")
        return False
    worked = status is not None and status.value is not None and status.phase is not TrialPhase.FAILED
    terminal.say("", *_findings(results, log))
    if worked:
        terminal.say("It works, and its result was not kept. Run it again without --smoke.")
    else:
        terminal.complain(f"The trial gave no result. {(status and status.message) or results.tuning.status.message}")
    return worked


def _short(given: Manifest, is_local: bool) -> Manifest:
    """maxSteps stays, since the script may be told it."""
    spec = {key: copy.deepcopy(value) for key, value in given["spec"].items() if key not in _FOR_THE_SEARCH}
    spec |= {"maxTrials": 1, "parallelism": 1, "scheduler": {"algorithm": "none"}}
    spec["initialPoints"] = spec.get("initialPoints", [])[:1]
    spec.setdefault("failurePolicy", {})["retries"] = 0
    if not is_local:  # In case this command is killed.
        spec |= {"timeout": "2h", "ttlAfterFinished": "1h"}
    name = f"{given['metadata']['name'][:40].rstrip('.-')}-smoke-{secrets.token_hex(3)}"
    return given | {"metadata": given["metadata"] | {"name": name}, "spec": spec}


def _findings(results: Results, log: bytes) -> list[str]:
    if not results.trials:
        return []
    trial, metric = results.trials[0], results.tuning.spec.objective.metric
    status, params = trial.status, results.params(trial)
    end = text.as_on_a_terminal(log.decode(errors="replace")).splitlines()[-15:]
    read = [f"  step {show(step)}: {metric} = {show(value)}" for step, value in status.points()[:5]]
    if status.closing:
        read.append(f"  at the end: {metric} = {text.number(status.value)}")
    others = ", ".join(name for name in status.metrics if name != metric)
    return [
        *(["The end of its log", *(f"  {line}" for line in end)] if end else []),
        f"Parameters: {text.settings(params, params)}",
        *(["Read", *read] if read else []),
        *([f"Other metrics: {others}"] if others else []),
        *([f"Checkpoint: {status.checkpoint}"] if status.checkpoint else []),
        *(f"Warning: {each}" for each in results.warnings or status.warnings),
    ]
