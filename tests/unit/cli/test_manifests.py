import json

import pytest

from rungwise.api.spec import FloatRange, Objective, Parameter, TuningSpec
from rungwise.api.tuning import Tuning
from rungwise.sdk import SpecError, kubeyaml, load, manifests
from tests.unit.cli.helpers import ROOT, manifest

EXAMPLES = [file for file in sorted((ROOT / "examples").rglob("*.yaml")) if "kind: Tuning" in file.read_text()]
FASHION = (ROOT / "examples/fashion.yaml").read_text()
OTHER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n"
# tests/e2e/test_command_line.py checks these against kubectl itself.
SCALARS = {
    "1e-4": 0.0001,
    "1.0e-4": 0.0001,
    "1E3": 1000,
    "-.5": -0.5,
    "1.0": 1,
    "1_000": 1000,
    "010": 8,
    "08": 8,
    "0o17": 15,
    "0x1F": 31,
    "0b11": 3,
    "1:30": "1:30",
    "2024-01-02": "2024-01-02",
    "1.2.3": "1.2.3",
    "1e": "1e",
    "=": "=",
    "y": True,
    "On": True,
    "NO": False,
    "n": False,
    "tRUE": "tRUE",
    "'no'": "no",
    "~": None,
    "None": "None",
}


@pytest.mark.parametrize("text", SCALARS)
def test_scalars_are_read_as_kubectl_reads_them(text):
    (document,) = kubeyaml.parse(f"key: {text}".encode())
    assert repr(document["key"]) == repr(SCALARS[text])


def test_what_is_written_is_read_back():
    document = {"texts": [*SCALARS, "", "two\nlines"], "values": [*SCALARS.values(), 1e-05]}
    assert kubeyaml.parse(kubeyaml.dump(document).encode()) == [document]


@pytest.mark.parametrize(
    "content",
    [
        FASHION.encode("utf-8-sig"),
        FASHION.replace("\n", "\r\n").encode("utf-8-sig"),
        FASHION.encode("utf-16"),
        FASHION.replace("1.0e-4", "1e-4").encode(),
        FASHION.replace("1.0e-4", '"0.0001"').encode(),
        f"---\n# nothing\n---\n{OTHER}---\n{FASHION}---\n".encode(),
        FASHION.replace("  maxTrials:", "  checkpoints:\n  maxTrials:").encode(),
        json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": kubeyaml.parse(FASHION.encode())}, indent="\t"
        ).encode(),
    ],
    ids=["bom", "crlf", "utf-16", "exponent", "quoted", "documents", "null", "json-list"],
)
def test_every_way_of_saving_a_manifest_gives_the_same_tuning(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert load(tmp_path / "file").spec.model_dump() == load(ROOT / "examples/fashion.yaml").spec.model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("maxTrials", "maxTrails", "spec.maxTrails: is not a field. Did you mean 'maxTrials'?"),
        ("maxTrials", "max_trials", "Did you mean 'maxTrials'?"),
        ("  maxTrials: 16\n  parallelism: 4\n", "  maxTrials: 16\n  maxTrials: 4\n", "'maxTrials' is given twice"),
        ("maxTrials: 16", 'maxTrials: "16"', "spec.maxTrials: Input should be a valid integer, without quotes"),
        ("kind: Tuning", "kind:\xa0Tuning", "non-breaking spaces"),
        ("log: true}}", "logs: true}}", "spec.parameters[0].float.logs: is not a field. Did you mean 'log'?"),
        ("command:", "comand:", "containers[0].comand: is not a field. Did you mean 'command'?"),
        ("limits:", "limit:", "resources.limit: is not a field. Did you mean 'limits'?"),
        ("metadata:", "parallelism: 2\nmetadata:", "Indent it under spec."),
        ("      containers:", "      maxTrials: 3\n      containers:", "belongs right under the Tuning's spec"),
        ("name: layers", "name: n", "spec.parameters[4].name: YAML reads y, n, yes, no, on and off as booleans"),
        ('value: "1"', "value: 1", "env[0].value: must be a string; put it in quotes"),
        ("min: 1.0e-4", "min: 0", "spec.parameters[0].float"),
        ("max: 0.6", "max: .inf", "Kubernetes cannot store .inf"),
        ("max: 0.6", "max: 0,6", "spec.parameters[5].float.6: is not a field"),
        ("name: fashion", "name: ../Fashion", "metadata.name: must be lower-case"),
        ("kind: Tuning", "kind: tuning", "holds no Tuning, only tuning. Did you mean 'Tuning'?"),
        ("v1alpha1", "v1", "apiVersion: must be rungwise.dev/v1alpha1"),
        ("  objective", "\tobjective", "line 9"),
        ("  objective", "\tobjective", "Indent with spaces"),
        ("  parameters", "   parameters", "Check that line's indentation"),
        ("train.py]", "train.py, ${lr}]", "put quotes around text that holds brackets"),
        ("name: fashion", "name:", "metadata.name: is required."),
        ("train.py]", "train.py, $(params.lrr)]", "Did you mean 'lr'?"),
    ],
)
def test_a_mistake_is_named(rungwise, tmp_path, old, new, message):
    assert old in FASHION
    (tmp_path / "tuning.yaml").write_text(FASHION.replace(old, new))
    assert message in rungwise("validate", "tuning.yaml", code=2).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no Tuning"),
        (b"just text", "document 1 is no Kubernetes object"),
        ("name: é".encode("latin-1") + b"\n", "is not UTF-8 text"),
        (b'{"a": 1,\t"a": 2}', "'a' is given twice"),
        (b"a: &a [*a]", "holds itself"),
        (b"a: !!python/name:os.system", "could not determine a constructor"),
    ],
)
def test_a_file_that_is_no_manifest_is_refused(rungwise, tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    assert message in rungwise("validate", "file", code=2).err


def test_a_pod_field_newer_than_this_version_only_warns(rungwise, tmp_path):
    (tmp_path / "tuning.yaml").write_text(FASHION.replace("      containers:", "      zzz: 1\n      containers:"))
    assert "Warning: spec.template.spec.zzz is no field" in rungwise("validate", "tuning.yaml").out


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: str(file.relative_to(ROOT)))
def test_the_examples_are_valid(rungwise, file):
    assert json.loads(rungwise("validate", file, "-o", "json").out)["warnings"] == []


def test_the_starter_is_valid_and_validate_shows_what_would_run(rungwise):
    rungwise("init", "--name", "123", "--image", "example.com/train:1")
    shown = json.loads(rungwise("validate", "tuning.yaml", "--samples", 20, "-o", "json").out)
    container, first = shown["pod"]["spec"]["containers"][0], shown["samples"][0]
    assert shown["rungs"] == [[3, 9]]
    assert {"momentum" in point for point in shown["samples"]} == {True, False}
    assert f"--layers={first['layers']}" in container["args"]
    assert (container["image"], container["resources"]["limits"]["nvidia.com/gpu"]) == ("example.com/train:1", "1")
    assert "Rungs (asha): 3, 9" in rungwise("validate", "tuning.yaml").out
    assert "exists already" in rungwise("init", code=2).err


def test_a_tuning_built_from_the_models_is_checked_like_a_file():
    spec = TuningSpec(
        objective=Objective(metric="loss", mode="min"),
        parameters=[Parameter(name="x", float=FloatRange(min=0, max=1, log=True))],
        max_trials=3,
        template=manifest()["spec"]["template"],
    )
    with pytest.raises(SpecError, match=r"spec.parameters\[0\].float"):
        manifests.check(Tuning(metadata={"name": "demo"}, spec=spec))


@pytest.mark.parametrize(("name", "read_as"), [(123, "123"), (True, "true")])
def test_a_name_that_yaml_reads_as_a_number_or_boolean_needs_quotes(name, read_as):
    with pytest.raises(SpecError) as raised:
        manifests.check(manifest(name))
    assert str(raised.value) == f"metadata.name: must be text, but YAML reads it as {read_as}. Put it in quotes."


@pytest.mark.parametrize("script", ["print(1)", "for epoch in range(3):\n    print(f'loss: {epoch}')\nprint()"])
def test_a_script_in_place_of_a_manifest_is_called_that(rungwise, tmp_path, script):
    (tmp_path / "train.py").write_text(script)
    assert "not the script: `rungwise init` writes one" in rungwise("run", "--local", "train.py", code=2).err
