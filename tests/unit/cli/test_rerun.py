import pytest

from rungwise.pods.build import Site
from rungwise.sdk import SpecError, manifests
from rungwise.sdk.rerun import rerun_manifest
from rungwise.validation.checks import preview_pod

PARAMETERS = [
    {"name": "lr", "float": {"min": 0, "max": 1}},
    {"name": "batch", "choice": [9, 18]},
    {"name": "double", "expression": "2 * batch", "hidden": True},
    {"name": "nesterov", "choice": [True, False], "when": "batch == 18"},
]
POINT = {"lr": 1, "batch": 9, "double": 18}


def rerun(args, settings, constants=None, env=()):
    """The arguments and variables of the rerun's pod."""
    constants = constants or {}
    container = {"name": "main", "image": "train", "args": args, "env": list(env)}
    spec = {
        "objective": {"metric": "loss", "mode": "min", "target": 0},
        "parameters": PARAMETERS + [{"name": name, "value": value} for name, value in constants.items()],
        "constraints": ["lr < 2"],
        "maxSteps": 9,
        "budget": {"steps": 90},
        "confirm": {},
        "template": {"spec": {"containers": [container]}},
    }
    checked = manifests.check(rerun_manifest(spec, "again", POINT | constants, 7, settings))
    assert checked.space.size == 1 or checked.space.searched.keys() == {"nesterov"}
    assert (checked.tuning.spec.objective.target, checked.tuning.spec.budget) == (None, None)
    made = preview_pod(checked.tuning, Site("http://operator"), checked.space.untried({}, ()))["spec"]["containers"][0]
    return made["args"], {each["name"]: each["value"] for each in made["env"]}


def test_it_gets_the_trials_arguments_and_seed_and_no_rung():
    args, env = rerun(["$(params.*)", "$(flags.nesterov)"], {})
    assert (args, env["RUNGWISE_SEED"], env["RUNGWISE_DECISION_STEPS"]) == (["--lr=1.0", "--batch=9"], "7", "9")


def test_a_changed_parameter_may_leave_its_range_and_what_depends_on_it_follows():
    args, env = rerun(["$(params.*)", "$(params.double)"], {"lr": 5, "batch": 18, "nesterov": True})
    assert (args, env["RUNGWISE_MAX_STEPS"]) == (["--lr=5.0", "--batch=18", "--nesterov=true", "36"], "9")


@pytest.mark.parametrize(
    ("args", "constants", "settings", "expected", "max_steps"),
    [
        (["--epochs=$(params.epochs)"], {"epochs": 9}, {"epochs": 100}, ["--epochs=100"], "100"),
        (["$(params.epochs)"], {"epochs": 3}, {"epochs": 30}, ["30"], None),
        (["--epochs=9", "--workers=9"], {}, {"workers": 2, "epochs": 100}, ["--epochs=100", "--workers=2"], "100"),
        (["--n=9"], {}, {"n": 100}, ["--n=100"], None),
        (["--num-epochs", "9"], {}, {"num_epochs": 100}, ["--num-epochs", "100"], "100"),
        (["--epochs=$(trial.maxSteps)"], {}, {"epochs": 100}, ["--epochs=100"], "100"),
        (["--epochs=$(trial.maxSteps)"], {}, {"maxSteps": 50}, ["--epochs=50"], "50"),
        (["trainer.max_epochs=9"], {}, {"trainer.max_epochs": 18}, ["trainer.max_epochs=18"], "18"),
        (["-c", "python t.py --epochs 9; ls"], {}, {"epochs": 20}, ["-c", "python t.py --epochs 20; ls"], "20"),
        (["--lr=$(params.lr)"], {}, {"epochs": 100}, ["--lr=1.0", "--epochs=100"], None),
        (["--warmup_steps=3"], {}, {"warmup_steps": 6}, ["--warmup_steps=6"], "9"),
        (["--data=a"], {}, {"data": "$(HOME) b"}, ["--data=$$(HOME) b"], "9"),
    ],
)
def test_a_setting_reaches_the_script_and_max_steps_follows_the_length(args, constants, settings, expected, max_steps):
    args, env = rerun(args, settings, constants)
    assert (args, env.get("RUNGWISE_MAX_STEPS")) == (expected, max_steps)


def test_a_setting_may_be_a_variable_or_one_of_the_scripts_own_defaults():
    assert rerun(["go"], {"epochs": 18}, env=[{"name": "EPOCHS", "value": "9"}])[1]["EPOCHS"] == "18"
    assert '"epochs":18' in rerun(["go"], {"epochs": 18})[1]["RUNGWISE_PARAMS"]


@pytest.mark.parametrize(
    ("args", "settings", "error"),
    [
        (["go"], {"btach": 1}, "Did you mean 'batch'"),
        (["go"], {"nesterov": True}, "is not active"),
        (["go"], {"lr": "fast"}, "kind of number"),
        (["python t.py --lr $(params.lr)"], {"epochs": 1}, "no argument or variable"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(args, settings, error):
    with pytest.raises(SpecError, match=error):
        rerun(args, settings)
