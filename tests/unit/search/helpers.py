import json

from rungwise.api.spec import TuningSpec
from rungwise.results.record import TrialResult
from rungwise.search import Search, Space


def spec_of(parameters, algorithm="random", **fields):
    """`parameters` maps each name to the rest of its entry."""
    return TuningSpec.model_validate(
        {
            "objective": {"metric": "loss", "mode": "min"},
            "parameters": [{"name": name, **entry} for name, entry in parameters.items()],
            "search": {"algorithm": algorithm},
            "template": {},
            **fields,
        }
    )


def search_of(parameters, algorithm="random", seed=0, **fields):
    spec = spec_of(parameters, algorithm, **fields)
    return Search(spec, Space(spec), seed)


def run(search, trials, loss=None, first=0):
    """The suggested points. Trials stay running unless there is a `loss`."""
    points = []
    for number in range(first, first + trials):
        if (params := search.suggest(number)) is None:
            break
        points.append(params)
        search.observe(number, completed(params, loss(params)) if loss else TrialResult(params, "running"))
    return points


def completed(params, loss):
    return TrialResult(params, "completed", loss=loss)


def ints(low, high, **rest):
    return {"int": {"min": low, "max": high, **rest}}


def floats(low, high, **rest):
    return {"float": {"min": low, "max": high, **rest}}


def texts(points):
    """Points in a form that tells 1, 1.0 and true apart."""
    return [json.dumps(point) for point in points]


def as_stored(params):
    """What Kubernetes gives back."""
    text = json.dumps(params, sort_keys=True)
    return json.loads(text, parse_float=lambda number: int(x) if (x := float(number)).is_integer() else x)
