"""Writes the CRDs and the reference page from the pydantic models. With --check, fails if they are out of date."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import catalogue
import yaml
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from rungwise.api import GROUP, VERSION
from rungwise.api.base import Manifest, format_duration
from rungwise.api.spec import LOCK_REMEDY, LOCKED_FIELDS
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning

ROOT = Path(__file__).resolve().parent.parent
CRD_FOLDERS = ("crds", "charts/rungwise/files/crds")


def structural(schema: Manifest, definitions: Manifest) -> Manifest:
    """pydantic's JSON Schema in the subset that Kubernetes accepts. Defaults are kept, for the reference page."""
    schema = dict(schema)
    if "anyOf" in schema:
        (only,) = [option for option in schema.pop("anyOf") if option.get("type") != "null"]
        schema = only | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
    schema.pop("title", None)
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    if "exclusiveMinimum" in schema:
        schema |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "properties" in schema:
        schema["properties"] = {name: structural(each, definitions) for name, each in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = structural(schema["items"], definitions)
    return schema


def schema_of(model: type[BaseModel]) -> Manifest:
    full = model.model_json_schema(by_alias=True)
    definitions = full.pop("$defs")
    del full["properties"]["metadata"]
    return structural(full, definitions) | {"required": ["spec"]}


def default_text(schema: Manifest) -> str:
    default = schema.get("default")
    if default is None or isinstance(default, dict | list):
        return ""
    if schema.get("type") == "string":
        return default if isinstance(default, str) else format_duration(default)
    return default if isinstance(default, str) else json.dumps(default)


def without_defaults(schema: Manifest, describe: bool) -> Manifest:
    """The API server must not fill defaults in: a stored spec stays as the user wrote it."""
    result = {key: value for key, value in schema.items() if key != "default"}
    if describe and default_text(schema):
        result["description"] += f" Default: {default_text(schema)}."
    if "properties" in schema:
        parts = schema["properties"].items()
        result["properties"] = {name: without_defaults(each, describe or name == "spec") for name, each in parts}
    if "items" in schema:
        result["items"] = without_defaults(schema["items"], describe)
    return result


def column(name: str, kind: str, path: str, wide: bool = False) -> Manifest:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def unchanged(path: str) -> str:
    return f"(has(self.{path}) == has(oldSelf.{path}) && (!has(self.{path}) || self.{path} == oldSelf.{path}))"


def same_parameters() -> str:
    """Each part reads the list once, to stay within the API server's cost limit. The operator checks the rest."""
    views = (
        "map(p, p.name)",
        "map(p, has(p.when) ? p.when : '')",
        "map(p, (has(p.float) ? 1 : has(p.int) ? 2 : 0) + (has(p.hidden) && p.hidden ? 4 : 0)"
        " + (has(p.fixed) && p.fixed ? 8 : 0))",
        "filter(p, !has(p.float) && !has(p.int) && !has(dyn(p).choice))",
    )
    return " && ".join(f"self.spec.parameters.{view} == oldSelf.spec.parameters.{view}" for view in views)


def tuning_crd() -> Manifest:
    schema = without_defaults(schema_of(Tuning), describe=False)
    unlocked = "!has(oldSelf.status) || !has(oldSelf.status.specLocked) || !oldSelf.status.specLocked"
    locked = [
        (field, unchanged(f"spec.{field}"), "") for field in map(to_camel, LOCKED_FIELDS) if field != "parameters"
    ]
    locked.append(("parameters", same_parameters(), ", except in ranges and choices"))
    schema["x-kubernetes-validations"] = [
        {
            "rule": f"{unlocked} || {rule}",
            "fieldPath": f".spec.{field}",
            "message": f"cannot change once results are stored{exception}. {LOCK_REMEDY}",
        }
        for field, rule, exception in locked
    ]
    schema["properties"]["spec"]["x-kubernetes-validations"] = [
        {
            "rule": "has(self.maxTrials) || has(self.budget) || (has(self.search) && has(self.search.algorithm)"
            " && self.search.algorithm == 'grid')",
            "fieldPath": ".maxTrials",
            "message": "is required, except for a grid or with a budget",
        }
    ]
    columns = [
        column("Phase", "string", ".status.phase"),
        column("Pending", "integer", ".status.trials.pending", wide=True),
        *(
            column(phase.title(), "integer", f".status.trials.{phase}")
            for phase in ("running", "succeeded", "pruned", "failed")
        ),
        column("Best", "number", ".status.best.value"),
        column("Reason", "string", ".status.reason"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Message", "string", ".status.message", wide=True),
    ]
    return crd("Tuning", [], schema, columns)


def trial_crd() -> Manifest:
    schema = without_defaults(schema_of(Trial), describe=False)
    schema["properties"]["spec"]["x-kubernetes-validations"] = [
        {"rule": unchanged(field), "fieldPath": f".{field}", "message": "cannot change; only stop and retry can"}
        for field in ("index", "params", "parent", "repeatOf", "baseline")
    ]
    columns = [
        column("Phase", "string", ".status.phase"),
        column("Step", "number", ".status.step"),
        column("Value", "number", ".status.value"),
        column("Reason", "string", ".status.reason"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Attempts", "integer", ".status.attempts", wide=True),
        column("Params", "string", ".spec.params", wide=True),
    ]
    return crd("TuningTrial", ["tt", "trials"], schema, columns)


def crd(kind: str, short_names: list[str], schema: Manifest, columns: list[Manifest]) -> Manifest:
    # The operator alone writes status. Atomic keeps its every field out of managedFields, and so out of etcd.
    schema["properties"]["status"]["x-kubernetes-map-type"] = "atomic"
    names: dict[str, Any] = {
        "kind": kind,
        "plural": f"{kind.lower()}s",
        "singular": kind.lower(),
        "categories": ["rungwise"],
    }
    version = {"name": VERSION, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | ({"shortNames": short_names} if short_names else {}),
            "versions": [version | {"additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def type_text(schema: Manifest) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    pattern, kind = schema.get("pattern", ""), schema.get("type")
    if kind == "array":
        return "list" + (f", at most {schema['maxItems']}" if "maxItems" in schema else "")
    if kind is None:
        return "quantity" if "x-kubernetes-int-or-string" in schema else "number" if pattern else "any JSON"
    if "minimum" in schema and "maximum" in schema:
        return f"{kind}, {'above ' * ('exclusiveMinimum' in schema)}{schema['minimum']:g} to {schema['maximum']:g}"
    return "duration" if "dhms" in pattern else "time" if "format" in schema else str(kind)


def rows(schema: Manifest, prefix: str, with_defaults: bool, seen: list[Manifest]) -> Iterator[str]:
    for name, field in schema["properties"].items():
        default = (
            "required" if name in schema.get("required", ()) else default_text(field) and f"`{default_text(field)}`"
        )
        meaning = field["description"].replace("*", "\\*")
        cells = [f"`{prefix}{name}`", type_text(field), *([default] if with_defaults else []), meaning]
        yield f"| {' | '.join(cells)} |"
        inner = field.get("items", field)
        if "properties" in inner and inner["properties"] not in seen:
            seen.append(inner["properties"])
            yield from rows(inner, f"{prefix}{name}{'[]' * ('items' in field)}.", with_defaults, seen)


def reference() -> str:
    lines = [
        "# Reference",
        "",
        f"Every field of `{GROUP}/{VERSION}`, and every command, metric and alert. `hack/generate.py` writes it.",
        "`kubectl explain tuning.spec` shows the fields too. Durations are written `90s`, `10m`, `1h30m` or `2d`.",
        "",
        "Once an objective value is stored, these fields of a Tuning's spec are locked: "
        + ", ".join(f"`{to_camel(field)}`" for field in LOCKED_FIELDS)
        + ". Until then, editing one starts the search over. The ranges and choices of `parameters`, and all other "
        "fields, may be edited at any time.",
    ]
    for kind, model in (("Tuning", Tuning), ("TuningTrial", Trial)):
        for part, schema in schema_of(model)["properties"].items():
            with_defaults = (kind, part) == ("Tuning", "spec")
            heads = ["Field", "Type", *(["Default"] if with_defaults else []), "Meaning"]
            lines += ["", f"## {kind} {part}", "", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
            lines += rows(schema, "", with_defaults, [])
    return "\n".join([*lines, *catalogue.sections()]) + "\n"


def generated_files() -> dict[Path, str]:
    files = {ROOT / "docs/reference.md": reference()}
    for definition in (tuning_crd(), trial_crd()):
        plain = json.loads(json.dumps(definition))  # Shared parts would become YAML anchors.
        text = "# Generated by hack/generate.py from operator/rungwise/api.\n" + yaml.safe_dump(
            plain, sort_keys=False, width=120
        )
        files |= {ROOT / folder / f"{definition['spec']['names']['plural']}.yaml": text for folder in CRD_FOLDERS}
    return files


def main() -> None:
    stale = {path: text for path, text in generated_files().items() if not path.exists() or path.read_text() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date; run hack/generate.py: {', '.join(str(path.relative_to(ROOT)) for path in stale)}")
    for path, text in stale.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    main()
