"""What decides a trial's result besides its parameters, and what happens when that changes.

A change waits for an answer, or the old results compete on, or the search restarts. So all results of one search come
from revisions that the user has put together, and the table needs no rule of its own for them.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from rungwise.api import hashes
from rungwise.api.base import Manifest
from rungwise.api.errors import RevisionChanged
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import TrialStatus
from rungwise.api.tuning import Revision, RevisionParts, TuningStatus

Action = Literal["ask", "keep", "restart"]
DATA = "the data "
"""The fingerprints of what `--data` brings have names that start so."""
_OF_CODE = re.compile(rf"(?!{DATA})(the |.* in the ConfigMap )")
_KEPT = 16
_CHANGES_NAMED = 5
_SHOWN_LENGTH = 120
_HOLD_NO_DATA = {"emptyDir", "ephemeral", "secret", "projected", "downwardAPI"}
# The fingerprints stand for shipped code and for a packed function, whose names change with the client too.
_SHIPPING = ("rungwise-code", "rungwise-archive")
_FUNCTION_FOLDER = re.compile(r"[^\0]*/(?=rungwise_function\.py$)")


@dataclass(frozen=True)
class Change:
    id: str
    text: str
    image_digest: str | None

    def question(self) -> RevisionChanged:
        answer = json.dumps({"revision": self.id, "action": "restart"})
        return RevisionChanged(
            f"The results so far come from other code or settings: {self.text}. Undo that, or answer with `rungwise "
            "run` or `resume` and `--on-change restart` (search again, and learn from them) or `--on-change keep` "
            f"(let them compete); in Python, with on_change. In a manifest, set spec.revisionAnswer to {answer}, "
            "or spec.onChange for all changes."
        )


class Revisions:
    """Holds the accepted revisions of a Tuning, and the change that its spec or its trials show against them."""

    def __init__(
        self, spec: TuningSpec, stored: TuningStatus, searched: Iterable[TrialStatus], is_refused: bool
    ) -> None:
        self._spec, self._first_index = spec, stored.first_index
        self.history, self.parts = list(stored.revisions or ()), stored.revision_parts
        self.change: Change | None = None
        self._new_parts = new = None if is_refused else parts_of(spec)
        if new and not (self.history and self.parts):
            self.history, self.parts = [Revision(id=_id_of(new), first_index=stored.first_index)], new
        if new and self.parts and not self.parts.fingerprints:
            # That `run` has looked at the code for the first time is no change. Naming or bringing data is one.
            of_code = {name: value for name, value in new.fingerprints.items() if _OF_CODE.match(name)}
            self.parts = self.parts.model_copy(update={"fingerprints": of_code})
        moved = [each.image_digest for each in searched if self.note_image(each)]
        if new and self.parts and new != self.parts:
            is_same_image = new.template.get("image") == self.parts.template.get("image")
            digest = (moved[0] if moved else self.history[-1].image_digest) if is_same_image else None
            self.change = Change(_id_of(new), describe(self.parts, new), digest)
        elif new and moved:
            text = f"the image {new.template.get('image')} now has the digest {(moved[0] or '')[:19]}"
            self.change = Change(_id_of(new, moved[0]), text, moved[0])

    @property
    def current(self) -> str | None:
        return self.history[-1].id if self.history else None

    @property
    def competing(self) -> list[Revision]:
        return [each for each in self.history if each.first_index == self._first_index]

    @property
    def answer(self) -> Action:
        """Returns what the user has said about the change. Going back to a revision that competes needs no word."""
        given, change = self._spec.revision_answer, self.change
        if change and given and given.revision == change.id:
            return given.action
        return "keep" if change and self.competes(change.id) else self._spec.on_change

    def competes(self, revision: str | None) -> bool:
        return revision is None or any(each.id == revision for each in self.competing)

    def changes_since(self, revision: str | None) -> str:
        later = takewhile(lambda each: each.id != revision, reversed(self.history))
        return "; ".join(each.changes for each in reversed(list(later)) if each.changes)

    def drop_unused(self, has_run: bool) -> None:
        """A pod of a revision that is dropped may be starting just now, and must not count."""
        self.history = [each for each in self.history if has_run or each not in self.competing]

    def accept(self, first_index: int) -> None:
        """Call it with the first trial of the search that is now in force."""
        self._first_index = first_index
        if change := self.change:
            new = Revision(id=change.id, first_index=first_index, changes=change.text, image_digest=change.image_digest)
            self.history, self.parts, self.change = [*self.history, new][-_KEPT:], self._new_parts, None
        elif self.history:
            self.history[-1] = self.history[-1].model_copy(update={"first_index": first_index})

    def note_image(self, status: TrialStatus) -> bool:
        """Learns the revision's digest from its first trial. Returns True if this one shows that the tag has moved."""
        if self.is_news(status):
            self.history[-1] = self.history[-1].model_copy(update={"image_digest": status.image_digest})
        return self.has_moved(status.revision, status.image_digest)

    def is_news(self, status: TrialStatus) -> bool:
        is_current = status.revision and status.revision == self.current
        return bool(status.image_digest and is_current and not self.history[-1].image_digest)

    def has_moved(self, revision: str | None, digest: str | None) -> bool:
        if not (digest and self.history and revision == self.current and self.history[-1].image_digest):
            return False
        return all(each.image_digest != digest for each in self.competing)


def parts_of(spec: TuningSpec) -> RevisionParts | None:
    """Returns None for a malformed template, which validation refuses."""
    try:
        found = {name: _shown(value) for name, value in _template_parts(spec) if value}
    except (AttributeError, KeyError, TypeError):
        return None
    return RevisionParts(template=found, fingerprints={name: _shown(each) for name, each in spec.fingerprints.items()})


def describe(old: RevisionParts, new: RevisionParts) -> str:
    changes = [
        f"{name} changed from {old.template.get(name, 'none')} to {new.template.get(name, 'none')}"
        for name in _differing(old.template, new.template)
    ]
    changes += (
        f"{name} {'changed' if name in new.fingerprints else 'is gone'}"
        for name in _differing(old.fingerprints, new.fingerprints)
    )
    named = changes[:_CHANGES_NAMED]
    while len(named) > 1 and len("; ".join(named)) > 4 * _SHOWN_LENGTH:
        named.pop()
    return "; ".join(named) + (f"; and {len(changes) - len(named)} more" if len(changes) > len(named) else "")


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def _id_of(parts: RevisionParts, moved_to: str | None = None) -> str:
    return "r" + hashes.digest([parts.template, parts.fingerprints, moved_to], 7)  # So that YAML reads it as text.


def _template_parts(spec: TuningSpec) -> Iterator[tuple[str, object]]:
    pod: Manifest = spec.template["spec"]
    volumes = {each["name"]: each for each in pod.get("volumes") or () if not each.keys() & _HOLD_NO_DATA}
    training = next((each for each in pod["containers"] if spec.container in (None, each["name"])), None)
    yield "the requirements", spec.requirements and [*spec.requirements.packages, *spec.requirements.constraints]
    yield from (
        (f"the path of {name}", path) for name, path in spec.data.items() if DATA + name not in spec.fingerprints
    )
    for container in (*(pod.get("initContainers") or ()), *pod["containers"]):
        if container["name"] in _SHIPPING:
            continue
        whose = "" if container is training else f" of {container['name']}"
        words = [*(container.get("command") or ()), *(container.get("args") or ())]
        yield f"the command{whose}", words and [_FUNCTION_FOLDER.sub("", word) for word in words]
        for key in ("image", "workingDir", "envFrom"):
            yield f"{key}{whose}", container.get(key)
        ours = ("PYTHONPATH", "PYTHONHASHSEED") if any(each.endswith("rungwise_function.py") for each in words) else ()
        for variable in (each for each in container.get("env") or () if each["name"] not in ours):
            yield f"the variable {variable['name']}{whose}", variable.get("valueFrom") or variable.get("value") or '""'
        for mount in container.get("volumeMounts") or ():
            if mount["name"] in volumes and mount["name"] not in _SHIPPING and not _is_shipped(mount):
                source = {key: value for key, value in volumes[mount["name"]].items() if key != "name"}
                within = {key: mount[key] for key in ("subPath", "subPathExpr") if key in mount}
                yield f"the volume at {mount['mountPath']}{whose}", source | within


def _is_shipped(mount: Manifest) -> bool:
    return bool(mount.get("subPath", "").startswith("rungwise-inputs/"))


def _shown(value: object) -> str:
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value, sort_keys=True)
    return text if len(text) <= _SHOWN_LENGTH else f"{text[: _SHOWN_LENGTH - 13]}...{hashes.digest(text)}"
