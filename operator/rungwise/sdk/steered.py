"""Keeps what `extend`, `widen`, `add` or the page changed when a file is run again, unless the file changes it too."""

import json
from collections.abc import Callable

from rungwise.api import GROUP, hashes
from rungwise.api.base import Manifest

_APPLIED = f"{GROUP}/applied"
"""This annotation has a hash of each of these fields as the file last gave it."""
_FIELDS = ("maxTrials", "budget", "parallelism", "timeout")


def merged(given: Manifest, stored: Manifest | None, notify: Callable[[str], None]) -> Manifest:
    spec, now = dict(given["spec"]), _hashes(given["spec"])
    if stored and (record := (stored["metadata"].get("annotations") or {}).get(_APPLIED)):
        before, current, old = json.loads(record), _hashes(stored["spec"]), stored["spec"]
        kept = [
            key for key in now if now[key] == before.get(key) != current.get(key, now[key]) and key != "initialPoints"
        ]
        spec |= {key: old.get(key) for key in _FIELDS if key in kept}
        by_name = {each["name"]: each for each in old["parameters"] if f"the range of {each['name']}" in kept}
        spec["parameters"] = [by_name.get(each["name"], each) for each in spec["parameters"]]
        known = {*before.get("initialPoints", ()), *now["initialPoints"]}
        if added := [each for each in old.get("initialPoints", ()) if hashes.digest(each, 6) not in known]:
            spec["initialPoints"] = [*spec.get("initialPoints", ()), *added]
            kept.append("added points")
        if kept:
            notify(f"Keeping what was changed since the last run: {', '.join(kept)}. To set it, change it in the file.")
    annotations = given["metadata"].get("annotations", {}) | {_APPLIED: json.dumps(now, separators=(",", ":"))}
    spec = {key: value for key, value in spec.items() if value is not None}
    return given | {"metadata": given["metadata"] | {"annotations": annotations}, "spec": spec}


def _hashes(spec: Manifest) -> Manifest:
    parts = {key: spec.get(key) for key in _FIELDS} | {
        f"the range of {each['name']}": each for each in spec["parameters"]
    }
    points = [hashes.digest(each, 6) for each in spec.get("initialPoints", ())]
    return {key: hashes.digest(value, 6) for key, value in parts.items()} | {"initialPoints": points}
