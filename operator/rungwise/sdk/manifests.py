"""Reads manifests, and refuses offline what the cluster would refuse."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from rungwise import migrations
from rungwise.api import API_VERSION, hashes
from rungwise.api.base import Manifest, Metadata
from rungwise.api.errors import SpecError, did_you_mean, first_problem
from rungwise.api.spec import LOCK_REMEDY, LOCKED_FIELDS, TuningSpec
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import names
from rungwise.sdk import changed_by_kubernetes, kubeyaml
from rungwise.sdk.errors import ManifestError
from rungwise.search import Space
from rungwise.validation import checks, limits

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
OWN_CLAIMS = "rungwise-"
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_OWN_METADATA = ("name", "namespace", "labels", "annotations")


@dataclass(frozen=True)
class Checked:
    manifest: Manifest
    """What to apply: no status, and none of the metadata that a server adds."""
    tuning: Tuning
    space: Space
    warnings: list[str]
    """Fields of the template that this version does not know, and values that Kubernetes would change."""
    kubectl_warnings: list[str]
    """What only `kubectl apply` would lose."""


def is_name(text: str) -> bool:
    return len(text) <= 253 and bool(_NAME.fullmatch(text))


def as_name(text: str, length: int = 50) -> str:
    """Returns what of the text may be in a Tuning's name, which can be nothing."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def type_of(values: list[Any]) -> Manifest:
    """Returns the `type` that gives a trial these values as they are, although Kubernetes stores 1.0 as 1."""
    kinds = set(map(type, values))
    return {"type": "mixed" if int in kinds else "float"} if float in kinds else {}


def default_claim(name: str) -> str:
    """A claim whose name begins like this one is made when it is missing."""
    return OWN_CLAIMS + names.label_value(name)


def read_documents(file: str | PathLike[str], keep_floats: bool = False, keep_letters: bool = False) -> list[Any]:
    """Every document in a YAML or JSON file; `-` is standard input."""
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        return kubeyaml.parse(content, keep_floats, keep_letters)
    except OSError as error:
        raise ManifestError(f"{file}: {error.strerror}.") from None
    except ValueError as error:
        raise ManifestError(f"{file}: {error}{_script_hint(file)}") from None


def read_objects(file: str | PathLike[str], keep_floats: bool = False) -> list[Manifest]:
    """Every Kubernetes object in such a file."""
    objects: list[Manifest] = []
    for number, document in enumerate(read_documents(file, keep_floats), 1):
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        for item in (document.get("items") or []) if is_list else [document]:
            if not isinstance(item, dict) or not all(isinstance(item.get(key), str) for key in ("apiVersion", "kind")):
                problem = f"document {number} is no Kubernetes object: it needs apiVersion and kind."
                raise ManifestError(f"{file}: {problem}{_script_hint(file)}")
            objects.append(item)
    return objects


def read_tunings(file: str | PathLike[str]) -> tuple[list[Manifest], list[Manifest]]:
    """The file's Tunings, of which there is at least one, and its other objects."""
    objects = read_objects(file, keep_floats=True)  # So that `check` can tell of a 1.0.
    tunings = [each for each in objects if each["kind"] == "Tuning"]
    if not tunings:
        kinds = sorted({each["kind"] for each in objects})
        hint = " Convert it with `rungwise import katib`." if "Experiment" in kinds else ""
        hint = hint or "".join(did_you_mean(kind.capitalize(), ["Tuning"]) for kind in kinds)
        raise ManifestError(f"{file} holds no Tuning{', only ' if kinds else ''}{', '.join(kinds)}.{hint}")
    return tunings, [kubeyaml.as_stored(each) for each in objects if each["kind"] != "Tuning"]


def load(file: str | PathLike[str]) -> Tuning:
    """The one Tuning in a file, checked."""
    tunings, _ = read_tunings(file)
    if len(tunings) > 1:
        raise ManifestError(f"{file} holds {len(tunings)} Tunings, not one.")
    return check(tunings[0]).tuning


def check(given: Tuning | Manifest, started: bool = False) -> Checked:
    """Raises SpecError. `started`: it is an edit of a Tuning that has results."""
    written = given.to_dict() if isinstance(given, Tuning) else given
    try:
        manifest = kubeyaml.as_stored(written)
    except ValueError as error:
        raise SpecError("spec", str(error)) from None
    if manifest.get("apiVersion") != API_VERSION:
        raise SpecError("apiVersion", f"must be {API_VERSION}, got {manifest.get('apiVersion')!r}.")
    for key in manifest.keys() - _TOP_LEVEL:
        hint = " Indent it under spec." if key in _fields(TuningSpec) else did_you_mean(key, _TOP_LEVEL)
        raise SpecError(key, f"is not a field of a Tuning.{hint}")
    metadata = _own_metadata(manifest.get("metadata"))
    if not started and isinstance(manifest.get("spec"), dict):
        check_size(manifest["spec"], None)
    spec = _pruned(TuningSpec, manifest.get("spec") or {}, "spec")
    if isinstance(spec, dict) and isinstance(spec.get("checkpoints"), dict):
        spec["checkpoints"].setdefault("claimName", default_claim(metadata["name"]))
    _validate(Metadata, metadata, "metadata")
    _validate(TuningSpec, spec, "spec")
    manifest = {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": metadata, "spec": spec}
    unknown = [
        f"{path} is no field that this version knows. A cluster may refuse it."
        for path in _unknown_pod_fields("V1PodTemplateSpec", spec["template"], "spec.template")
    ]
    tuning = Tuning.model_validate(manifest)
    space = checks.check_spec(tuning.spec, started=started)
    return Checked(
        manifest,
        tuning,
        space,
        [*unknown, *changed_by_kubernetes.whole_floats(written["spec"], tuning.spec)],
        list(changed_by_kubernetes.dropped_nulls(spec)),
    )


def check_size(spec: Manifest, old: Tuning | None) -> None:
    """What a stored Tuning has run with may stay."""
    problem = limits.search_too_large(spec)
    if problem and not (old and old.status.search_hash == hashes.search_hash(TuningSpec.model_validate(spec))):
        raise problem
    template = spec.get("template")
    if not (old and old.spec.template == template) and (problem := limits.template_too_large(template)):
        raise problem


def check_edit(old: Tuning, new: TuningSpec) -> None:
    if not old.status.spec_locked or migrations.is_same_search(old.status, new):
        return
    before, after = ([each.meaning for each in spec.parameters] for spec in (old.spec, new))
    changed = (name for name in LOCKED_FIELDS if name != "parameters" and getattr(old.spec, name) != getattr(new, name))
    remedy = f"because {old.name} has results. {LOCK_REMEDY}, or discard them with --replace."
    if name := next(changed, None):
        raise SpecError(f"spec.{TuningSpec.model_fields[name].alias}", f"cannot change, {remedy}")
    if old.spec.reuse_is_implied != new.reuse_is_implied:
        raise SpecError("spec.gpus.trialsPerGpu", f"cannot go to or from 1 without podReuse, {remedy}")
    if len(before) != len(after):
        raise SpecError("spec.parameters", f"cannot be added to or removed from, {remedy}")
    for place, (was, now) in enumerate(zip(before, after, strict=True)):
        if was != now and was == now | {"floats": was["floats"]} and now["kind"] == "choice":
            kind, meant = ("float", "1.0") if was["floats"] else ("mixed", "1")
            raise SpecError(
                f"spec.parameters[{place}]", f"has given the script {meant} for 1 so far. Set type: {kind}."
            )
        if was != now:
            raise SpecError(f"spec.parameters[{place}]", f"can change only in its range or its choices, {remedy}")


def check_new_points(checked: Checked, old: Tuning | None) -> None:
    """A point that is there already may have been left outside by an edit. A new one must be able to run."""
    known = old.spec.initial_points if old and old.status.spec_locked else []
    for place, misfit in checked.space.misfits.items():
        if checked.tuning.spec.initial_points[place] not in known:
            raise misfit


def _script_hint(file: str | PathLike[str]) -> str:
    is_script = Path(file).suffix in (".py", ".sh", ".ipynb")
    return " Give a Tuning's manifest, not the script: `rungwise init` writes one." if is_script else ""


def _own_metadata(metadata: object) -> Manifest:
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if name is None:
        raise SpecError("metadata.name", "is required.")
    if isinstance(name, int | float):
        raise SpecError("metadata.name", f"must be text, but YAML reads it as {json.dumps(name)}. Put it in quotes.")
    if not isinstance(metadata, dict) or not isinstance(name, str) or not is_name(name):
        raise SpecError("metadata.name", f"must be lower-case letters, digits, - and dots, got {name!r:.80}.")
    for path in _unknown_pod_fields("V1ObjectMeta", metadata, "metadata"):
        raise SpecError(path, "is not a field of metadata.")
    return {key: metadata[key] for key in _OWN_METADATA if metadata.get(key) is not None}


def _validate(model: type[BaseModel], value: object, path: str) -> None:
    try:
        model.model_validate_json(json.dumps(value), strict=True)  # The CRD takes no "4" for 4 either.
    except ValidationError as error:
        problem = first_problem(error, path)
        given, kind = error.errors()[0]["input"], error.errors()[0]["type"]
        if isinstance(given, str) and kind in ("float_type", "int_type", "bool_type"):
            raise SpecError(problem.path, f"{problem.message}, without quotes; got the text {given!r:.40}.") from None
        if isinstance(given, bool) and kind == "string_type":
            raise SpecError(
                problem.path, "YAML reads y, n, yes, no, on and off as booleans. Put it in quotes."
            ) from None
        raise problem from None


def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _pruned(model: type[BaseModel] | None, value: Any, path: str) -> Any:
    """Without the nulls that the API server drops. Raises SpecError for a field that the model lacks."""
    if model and isinstance(value, list):
        return [_pruned(model, item, f"{path}[{position}]") for position, item in enumerate(value)]
    if model is None or not isinstance(value, dict):
        return value
    fields = _fields(model)
    for key in value:
        if key not in fields:
            hint = did_you_mean(key, fields) or f" There are: {', '.join(fields)}."
            raise SpecError(f"{path}.{key[:128]}", f"is not a field.{hint}")
    return {
        key: _pruned(_model_in(fields[key]), item, f"{path}.{key}")
        for key, item in value.items()
        if item is not None or key == "value"
    }


def _unknown_pod_fields(type_name: str, value: Any, path: str) -> Iterator[str]:
    """Raises SpecError for what looks misspelt. Any other field may be newer than the client, so its path is given."""
    from kubernetes import client  # Slow to import, and most commands never get here.

    if isinstance(value, list) and (item_type := re.fullmatch(r"[Ll]ist\[(\w+)\]", type_name)):
        for position, item in enumerate(value):
            yield from _unknown_pod_fields(item_type[1], item, f"{path}[{position}]")
    elif isinstance(value, dict) and type_name.startswith("V1"):
        model = getattr(client, type_name)
        types = {model.attribute_map[name]: kind for name, kind in model.openapi_types.items()}
        for key, item in value.items():
            if key in types:
                yield from _unknown_pod_fields(types[key], item, f"{path}.{key}")
            elif hint := did_you_mean(key, types):
                raise SpecError(f"{path}.{key}", f"is not a field.{hint}")
            elif key in _fields(TuningSpec):
                raise SpecError(f"{path}.{key}", "is not a field here. It belongs right under the Tuning's spec.")
            else:
                yield f"{path}.{key[:128]}"
