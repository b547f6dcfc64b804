import copy
import json
import re

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rungwise.api.errors import SpecError
from rungwise.lifecycle import checkpoint_cleanup, names
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.status import summarize
from rungwise.pods.build import Site
from rungwise.pods.placeholders import as_override, as_text
from rungwise.pods.volume_pods import build_cleanup_pod
from rungwise.schedulers.base import Clone
from rungwise.validation.checks import check_spec, preview_pod
from rungwise.validation.stored import read_tuning
from tests.unit.lifecycle.rig import Rig, exited, manifest
from tests.unit.lifecycle.test_reports import json_values

SITE = Site("http://operator")
PARAMETERS = [
    {"name": "x", "float": {"min": 0, "max": 1}},
    {"name": "y", "choice": [1, 2], "when": "x > 0.5"},
]


def with_container(pod=None, **fields):
    return {"template": {"spec": {"containers": [{"name": "main", "image": "train", **fields}], **(pod or {})}}}


def built(**spec):
    return preview_pod(read_tuning(manifest(**spec))[0], SITE, {"x": 1})["spec"]


@pytest.mark.parametrize(
    ("value", "text", "override"),
    [
        (1e-5, "1.0e-05", "1.0e-05"),
        (2.5e16, "2.5e+16", "2.5e+16"),
        (True, "true", "true"),
        (None, "null", "null"),
        ("adam", "adam", "adam"),
        ("a,b's", "a,b's", r"'a,b\'s'"),
        ("1", "1", "'1'"),
        ({"k": [1e-7, "v"]}, '{"k":[1.0e-07,"v"]}', "{k:[1.0e-07,v]}"),
    ],
)
def test_values_as_arguments(value, text, override):
    assert (as_text(value), as_override(value)) == (text, override)
    assert isinstance(value, str) or yaml.safe_load(text) == value


def test_a_float_that_kubernetes_stored_as_a_whole_number_stays_a_float():
    assert built(**with_container(args=["$(params.x)", "$(HOME)", "$(run.sh)"]))["containers"][0]["args"] == [
        "1.0",
        "$(HOME)",
        "$(run.sh)",
    ]


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("$(params.xx)", "Did you mean 'x'"),
        ("$(param.x)", "Did you mean 'params'"),
        ("$(trial.nme)", "Did you mean 'name'"),
        ("$(trial.maxSteps)", "needs spec.maxSteps"),
        ("$(trial.checkpointDir)", "needs spec.checkpoints"),
        ("run $(params.*)", "whole entry"),
        ("$(flags.x)", "true or false"),
        ("$(items.x)", "is a list"),
        ("$(params.y)", "left out"),
        ("--y=$(params.y)s", "left out"),
        ("train --y=$(params.y)", "left out"),
    ],
)
def test_a_misplaced_placeholder_is_named(argument, complaint):
    with pytest.raises(SpecError, match=rf"containers\[0\].args\[0\]: .*{re.escape(complaint)}"):
        check_spec(read_tuning(manifest(parameters=PARAMETERS, **with_container(args=[argument])))[0].spec)


def test_defaults_of_a_pod():
    pod = built()
    assert (pod["restartPolicy"], pod["shareProcessNamespace"]) == ("Never", True)
    assert pod["containers"][0]["resources"] == {"limits": {"nvidia.com/gpu": "1"}}
    assert pod["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]


def test_what_the_template_sets_wins():
    own = {"resources": {"limits": {"amd.com/gpu": 2}}, "volumeMounts": [{"name": "mine", "mountPath": "/dev/shm/"}]}
    pod = built(**with_container(pod={"shareProcessNamespace": False}, **own))
    assert pod["containers"][0]["resources"] == own["resources"]
    assert [volume["name"] for volume in pod["volumes"]] == ["rungwise"]
    assert (pod["shareProcessNamespace"], pod["tolerations"][0]["key"]) == (False, "amd.com/gpu")


@pytest.mark.parametrize("name", ["a", "a" * 39 + ".b", "a" * 51 + "." + "b" * 200, "x" * 253])
def test_names_fit_labels_whatever_the_tuning_is_called(name):
    tuning = read_tuning(manifest())[0]
    tuning.metadata.name = name
    for label in (names.label_value(name), names.child_name(tuning, "999999-1000")):
        assert re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", label)


def test_a_field_of_the_wrong_shape_is_named_and_resets_no_other():
    tuning, problem = read_tuning(manifest(failurePolicy={"progressTimeout": "6h", "trialTimeout": "0s"}))
    assert (problem.path, tuning.spec.failure_policy.progress_timeout) == ("spec.failurePolicy.trialTimeout", 6 * 3600)
    tuning, problem = read_tuning(manifest(**with_container(deep=json.loads("[" * 300 + "]" * 300))))
    assert summarize(TuningState(tuning, problem=problem), 0).message == "spec.template: is nested more than 32 deep."


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


RICH = manifest(
    parameters=[*PARAMETERS, {"name": "z", "int": {"min": 1, "max": 9, "step": 2}}, {"name": "w", "expression": "z*2"}],
    maxSteps=9,
    scheduler={"minSteps": 1, "brackets": 2},
    initialPoints=[{"x": 0.1}],
    failurePolicy={"progressTimeout": "1m"},
    checkpoints={"claimName": "data"},
    **with_container(
        pod={"tolerations": [{"key": "a"}], "securityContext": {"runAsGroup": 1}, "initContainers": [{"name": "i"}]},
        args=["$(params.*)"],
        env=[{"name": "A", "value": "$(params.x)"}],
        resources={"limits": {"nvidia.com/gpu": 1}},
        volumeMounts=[{"name": "v", "mountPath": "/v"}],
    ),
)


@settings(derandomize=True, max_examples=250, deadline=None)
@given(st.sampled_from(list(places(RICH["spec"], ("spec",)))[1:]), json_values)
def test_any_spec_gives_a_pod_or_a_spec_error(path, value):
    assume("\\ud800" not in json.dumps(value))  # The API server stores no lone surrogate.
    document = parent = copy.deepcopy(RICH)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    tuning, problem = read_tuning(document)
    try:
        if problem is None:
            check_spec(tuning.spec)
            assert preview_pod(tuning, SITE, {"x": 0.1})["kind"] == "Pod"
    except SpecError as error:
        problem = error
    if problem:
        assert problem.path.startswith("spec")
        assert summarize(TuningState(tuning, problem=problem), 0).reason == "InvalidSpec"


def test_keep_spares_the_best_the_latest_failure_and_a_clones_parent():
    pbt = {"maxSteps": 2, "scheduler": {"algorithm": "pbt", "population": 4}}
    rig = Rig(checkpoints={"claimName": "data", "keep": 1}, **pbt)
    best, parent, loser, failed = (rig.start() for _ in range(4))
    rig.report(parent, 1, 0.1, "one")
    clone = rig.start(move=Clone(parent, 1))
    rig.begin(parent)
    for index, loss in ((best, 1), (parent, 2), (loser, 3)):
        rig.report(index, 2, loss, "two")
        rig.end(index)
    rig.end(failed, exited(1))
    finished = {best, parent, loser, failed}
    assert checkpoint_cleanup.surplus(rig.state, finished) == [loser]
    rig.report(clone, 1.5, checkpoint="own")
    assert checkpoint_cleanup.surplus(rig.state, finished) == [parent, loser]


@pytest.mark.parametrize("field", ["serviceAccountName", "serviceAccount"])
def test_the_cleanup_pod_runs_as_the_account_that_was_allowed_for_the_trials(field):
    rig = Rig(checkpoints={"claimName": "data", "keep": 1}, **with_container({field: "trainer"}))
    assert build_cleanup_pod(rig.state, [], SITE)["spec"][field] == "trainer"
