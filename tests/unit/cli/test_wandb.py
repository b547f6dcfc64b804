import json
import math
import sys

import pytest
from scipy import stats

from rungwise.sdk import kubeyaml

START = "program: train.py\nmethod: random\nrun_cap: 2\nmetric: {name: loss}\n"


@pytest.fixture
def convert(rungwise, tmp_path):
    def call(text, code=0, start=START):
        (tmp_path / "sweep.yaml").write_text(start + text)
        done = rungwise("import", "wandb", "sweep.yaml", code=code)
        (tmp_path / "tuning.yaml").write_text(done.out)
        return (kubeyaml.parse(done.out.encode()) or [{}])[0].get("spec"), done.err

    return call


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        ("min: 0, max: 1", "int", {"min": 0, "max": 1}),
        ("min: 0.0, max: 1.0", "float", {"min": 0, "max": 1}),
        ("distribution: uniform, min: 0, max: 1", "float", {"min": 0, "max": 1}),
        ("distribution: log_uniform_values, min: 1e-4, max: 0.1", "float", {"min": 1e-4, "max": 0.1, "log": True}),
        ("distribution: log_uniform, min: -4, max: 0", "float", {"min": math.exp(-4), "max": 1, "log": True}),
        ("distribution: inv_log_uniform, min: 1, max: 2", "float", {"min": 0.135335, "max": 1 / math.e, "log": True}),
        ("distribution: q_uniform, min: 13, max: 62, q: 8", "int", {"min": 16, "max": 64, "step": 8}),
        ("distribution: q_uniform, min: 0.26, max: 0.7, q: 0.1", "float", {"min": 0.3, "max": 0.7, "step": 0.1}),
        ("distribution: q_uniform, min: 0.15, max: 0.95, q: 0.1", "float", {"min": 0.2, "max": 0.9, "step": 0.1}),
        (
            "distribution: q_log_uniform_values, min: 1, max: 64, q: 8",
            "int",
            {"min": 8, "max": 64, "step": 8, "log": True},
        ),
        ("distribution: beta, a: 1, b: 1", "float", {"min": 0.001, "max": 0.999, "near": 0.5}),
        (
            "distribution: log_normal, mu: -5, sigma: 2",
            "float",
            dict(
                zip(["min", "max", "near"], stats.lognorm(2, scale=math.exp(-5)).ppf([0.001, 0.999, 0.5]), strict=True)
            )
            | {"log": True},
        ),
    ],
)
def test_distributions(convert, given, kind, expected):
    [parameter] = convert(f"parameters: {{x: {{{given}}}}}")[0]["parameters"]
    assert parameter[kind] == pytest.approx(expected, rel=1e-5)


def test_a_script_gets_the_arguments_that_an_agent_would_give(convert, rungwise, tmp_path):
    (tmp_path / "train.py").write_text(
        "import json, sys\njson.dump([*sys.argv[1:-1], json.load(open(sys.argv[-1]))], open('seen', 'w'))"
        "\nimport rungwise_trial; rungwise_trial.report(loss=1)"
    )
    macros = ["${args}", "${args_no_boolean_flags}", "${args_no_hyphens}", "$5", "${args_json}", "${args_json_file}"]
    command = ["${env}", sys.executable, "${program}", *macros]
    values = "{a: {value: 1.0}, b: {values: [true]}, c: {parameters: {d: {value: null}}}}"
    convert(f"command: {json.dumps(command)}\nparameters: {values}")
    rungwise("run", "--local", "tuning.yaml")
    *words, as_json, as_file = json.loads((tmp_path / "seen").read_text())
    assert " ".join(words) == "--a=1.0 --b=True --c.d=None --a=1.0 --b --c.d=None a=1.0 b=True c.d=None $5"
    assert json.loads(as_json) == {"a": 1, "b": True, "c.d": None} and as_file == {"a": 1, "b": True, "c": {"d": None}}


def test_hyperband_and_what_is_lost(convert):
    parameters = "parameters: {x: {values: [1, 2], probabilities: [0.9, 0.1]}}\n"
    spec, notes = convert(parameters + "early_terminate: {type: hyperband, max_iter: 27, s: 2}")
    assert (spec["maxSteps"], spec["scheduler"]) == (27, {"algorithm": "asha", "minSteps": 3, "reductionFactor": 3})
    assert "sweep.parameters.x.probabilities is not carried over" in notes
    spec, notes = convert(parameters + "early_terminate: {type: hyperband, min_iter: 5, eta: 2}")
    assert "scheduler" not in spec and "{minSteps: 5, reductionFactor: 2}" in notes


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("{distribution: loguniform, min: 1, max: 2}", "log_uniform"),
        ("{distribution: log_uniform, min: 32, max: 1024}", "no range"),
        ("{min: 1}", "needs value, values, or min and max"),
        ("[1, 2]", "sweep.parameters.x: must be a map"),
    ],
)
def test_a_mistake_is_named(convert, given, words):
    assert words in convert(f"parameters: {{x: {given}}}", code=2)[1]


def test_the_letters_y_and_n_stay_text(convert):
    spec, _ = convert("parameters: {y: {values: [n, s, yes]}}")
    assert spec["parameters"] == [{"name": "y", "choice": ["n", "s", True]}]
