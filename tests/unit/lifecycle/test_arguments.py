"""The types and spellings in which a script gets its parameters."""

import pytest

from rungwise.api.errors import SpecError
from rungwise.results.record import TrialResult
from rungwise.sdk import manifests
from rungwise.search import Search, Space
from rungwise.validation.checks import preview_pod, spec_warnings
from tests.unit.lifecycle.rig import manifest, spec_of
from tests.unit.lifecycle.test_pods import SITE, with_container


def container(parameter, value, *args, **spec):
    given = manifest(parameters=[{"name": "x", **parameter}], **with_container(args=list(args)), **spec)
    return preview_pod(manifests.check(given).tuning, SITE, {parameter.get("name", "x"): value})["spec"]["containers"][
        0
    ]


@pytest.mark.parametrize(
    ("parameter", "stored", "text"),
    [
        ({"choice": [0.5, 1]}, 1, "1.0"),
        ({"choice": [0.5, 1, "sqrt", None]}, 1, "1.0"),
        ({"choice": [0.5, 5], "type": "mixed"}, 5, "5"),
        ({"choice": [1, 2]}, 1, "1"),
        ({"choice": [1, 2], "type": "float"}, 1, "1.0"),
        ({"choice": [0.5, True]}, True, "true"),
        ({"value": [1, 0.5], "type": "float"}, [1, 0.5], "[1.0,0.5]"),
        ({"expression": "2 / 2", "type": "float"}, 1, "1.0"),
    ],
)
def test_whole_numbers_arrive_as_floats_where_floats_are_meant(parameter, stored, text):
    built = container(parameter, stored, "$(params.x)")
    assert built["args"] == [text]
    assert {"name": "RUNGWISE_PARAMS", "value": f'{{"x":{text}}}'} in built["env"]


@pytest.mark.parametrize(
    ("arguments", "value", "expected"),
    [
        ({}, False, ["--x=false", "-x=false", "x=false"]),
        ({}, None, ["--x=null", "-x=null", "x=null"]),
        ({"spelling": "python"}, False, ["--x=False", "-x=False", "x=false"]),
        ({"spelling": "python"}, [None, "a"], ["--x=[None, 'a']", "-x=[None, 'a']", "x=[null,a]"]),
        ({"omitNull": True}, None, ["x=null"]),
    ],
)
def test_spellings(arguments, value, expected):
    args = "$(params.*)", "-x=$(params.x)", "$(overrides.*)"
    assert container({"value": value}, value, *args, arguments=arguments)["args"] == expected


@pytest.mark.parametrize("name", ["train/criterion", "+seed", "++model.width", "db@backup", "+a/b"])
def test_hydras_names(name):
    assert container({"name": name, "value": 1}, 1, "$(overrides.*)", f"$(params.{name})")["args"] == [f"{name}=1", "1"]


@pytest.mark.parametrize("name", ["a b", "a//b", "+++a", "a/"])
def test_a_bad_name_is_refused_in_words(name):
    with pytest.raises(SpecError, match="name: must be letters"):
        container({"name": name, "value": 1}, 1)


@pytest.mark.parametrize(
    ("parameter", "warning"),
    [
        ({"choice": [1.0, 2.0]}, "stores 1.0 as 1"),
        ({"value": {"scale": 2.0}}, "stores 2.0 as 2"),
        ({"choice": [0.5, [1.0]]}, "stores 1.0 as 1"),
        ({"value": None}, "[0].value is null"),
        ({"choice": [{"depth": None}, 1]}, "[0].choice[0].depth is null"),
        ({"choice": [0.5, 1.0, None]}, None),
        ({"choice": [1.0, 2.0], "type": "float"}, None),
        ({"float": {"min": 0.0, "max": 1.0}}, None),
    ],
)
def test_what_kubernetes_would_change_is_a_warning(parameter, warning):
    checked = manifests.check(manifest(parameters=[{"name": "x", **parameter}]))
    assert [warning in each for each in checked.warnings + checked.kubectl_warnings] == [True] * bool(warning)


@pytest.mark.parametrize(("own", "expected"), [([], "1"), ([{"name": "PYTHONUNBUFFERED", "value": ""}], "")])
def test_python_does_not_buffer_unless_the_template_says_so(own, expected):
    pod = preview_pod(manifests.check(manifest(**with_container(env=own))).tuning, SITE, {"x": 1})
    env = pod["spec"]["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "PYTHONUNBUFFERED"] == [expected]


@pytest.mark.parametrize(
    ("args", "more", "is_warned_of"),
    [
        (["$(params.a)"], {}, True),
        (["$(params.a)"], {"hidden": True}, False),
        (["$(params.a)", "--b=$(params.b)"], {}, False),
        (["$(params.*)"], {}, False),
        ([], {}, False),
    ],
)
def test_a_parameter_that_the_arguments_leave_out_is_a_warning(args, more, is_warned_of):
    parameters = [{"name": "a", "choice": [1, 2]}, {"name": "b", "choice": [1, 2], **more}]
    spec = spec_of(parameters=parameters, metrics={"source": "stdout"}, **with_container(args=args))
    assert ["no value for b" in each for each in spec_warnings(spec)] == [True] * is_warned_of


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("options", [[16, 32, 64, 128], list("abcdef"), [True, False], list(range(10))])
def test_the_first_trials_try_every_value_of_a_short_choice(options, seed):
    spec = spec_of(parameters=[{"name": "lr", "float": {"min": 0, "max": 1}}, {"name": "c", "choice": options}])
    search, tried = Search(spec, Space(spec), seed), []
    for number in range(len(options)):
        tried.append(search.suggest(number))
        search.observe(number, TrialResult(tried[-1], "completed", (), number))
    assert {point["c"] for point in tried} == set(options)
