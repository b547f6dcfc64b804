"""Optuna's own answers are the truth here."""

import math
from pathlib import Path

import optuna
import pytest

from rungwise import tune, uniform
from rungwise.sdk import Local, Refused


def objective(trial):
    rate, kind = (
        trial.suggest_float("learning rate", 1e-4, 1, log=True),
        trial.suggest_categorical("kind", ["a", 1.5, None]),
    )
    depth = trial.suggest_int("depth", 1, 3 + trial.number) if kind == "a" else 0
    for step in range(3):
        trial.report(math.nan if trial.number == 4 else rate + step, step)
        if trial.number % 4 == 2:
            trial.report(99, step + 1)  # Better than any that finished.
            raise optuna.TrialPruned
    return math.nan if trial.number == 5 else rate + depth


def study_in(storage, name="My study", **directions):
    sampler = optuna.samplers.RandomSampler(0)
    return optuna.create_study(storage=storage, study_name=name, sampler=sampler, **directions)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", ["my study.db", "journal.log"])
def test_a_study_keeps_its_trials_curves_and_winner(rungwise, file):
    journal = optuna.storages.journal.JournalFileBackend
    storage = f"sqlite:///{file}" if file.endswith(".db") else optuna.storages.JournalStorage(journal(file))
    (study := study_in(storage, direction="maximize")).optimize(objective, n_trials=12)
    study.ask()
    before = Path(file).read_bytes()
    rungwise("import", "optuna", file, "--metric", "score", "--local")
    results = Local().results("my-study")
    assert Path(file).read_bytes() == before and results.tuning.status.phase == "Succeeded"
    assert (results.best.value, results.best.params["learning_rate"]) == (
        study.best_value,
        study.best_params["learning rate"],
    )
    phases = {"COMPLETE": "Succeeded", "PRUNED": "Pruned", "FAIL": "Failed", "RUNNING": "Cancelled"}
    assert [each.status.phase for each in results.trials] == [phases[each.state.name] for each in study.trials]
    assert [step for step, _ in results.trials[0].status.points()] == list(study.trials[0].intermediate_values)
    rungwise("explain", "my-study/2", "--local")
    rungwise("report", "my-study", "--local")
    assert "already" in rungwise("import", "optuna", file, "--local", code=4).err


def test_several_objectives_give_optunas_front(rungwise):
    study = study_in("sqlite:///two.db", directions=["minimize", "maximize"])
    study.optimize(lambda trial: (x := trial.suggest_float("x", 0, 1), x + trial.suggest_int("n", 0, 1)), n_trials=10)
    study_in("sqlite:///two.db", "other")
    assert "My study, other" in rungwise("import", "optuna", "two.db", "--local", code=2).err
    rungwise("import", "optuna", "sqlite:///two.db", "--study", "My study", "--local")
    front = Local().results("my-study").tuning.status.front
    assert {int(each.trial.rpartition("-")[2]) for each in front} == {each.number for each in study.best_trials}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}, {"sep": "\t"}]
)
def test_a_table_as_pandas_or_a_spreadsheet_saves_it(rungwise, style):
    (study := study_in(None, direction="maximize")).optimize(objective, n_trials=12)
    study.trials_dataframe().to_csv("Old runs.csv", **style)
    done = rungwise(
        "import", "results", "Old runs.csv", "--metric", "score", "--column", "value", "--mode", "max", "--local"
    )
    best = Local().results("old-runs").best
    assert "depth, kind (a choice), learning_rate." in done.out
    assert (best.value, best.params["learning_rate"]) == (study.best_value, study.best_params["learning rate"])


def test_an_exported_row_that_could_not_win_still_cannot(rungwise):
    Path("old.csv").write_text("params.x,loss,competes\n1,0.1,False\n2,0.5,True\n3,0.7,True")
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local")
    assert Local().results("old").best.value == 0.5


@pytest.mark.parametrize("units", ["ms,-", "[ms],nats", "-,-"])
def test_a_row_of_units_is_no_trial(rungwise, units):
    Path("old.csv").write_text(f"delay,loss\n{units}\n1.5,0.5\n2.5,0.7")
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local")
    results = Local().results("old")
    assert len(results.trials) == 2 and results.tuning.spec.parameters[0].kind == "float"


@pytest.mark.parametrize("ending", ["Total,,2.1", ",,2.1", "Mean,768,0.9\nMax,1024,2", "0.3,64,#DIV/0!"])
def test_totals_never_win_and_thousands_are_numbers(rungwise, ending):
    Path("old.csv").write_text(f'lr,batch,acc\n0.1,"1,024",0.8\n0.2,512,0.7\n{ending}')
    rungwise("import", "results", "old.csv", "--metric", "acc", "--mode", "max", "--local")
    assert Local().results("old").best.params == {"lr": 0.1, "batch": 1024}


@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("lr,pool,acc\n1,,0.8\n2,max,0.9\n3,avg,0.95", 3),
        ("lr,acc,note\n1,0.8,\n2,0.9,best", 2),
        ("note,lr,acc\n,1,0.8\nbest,2,0.9", 2),
        ("name,lr,acc\na,1,0.8\nb,2,0.7\nSum,3,1.5", 1),
        ("lr,acc,repeatOf,baseline\n1,0.8,,false\n2,0.9,old-1,false\n3,0.9,,true", 1),
    ],
)
def test_every_trial_of_the_search_and_nothing_else_can_win(rungwise, text, best):
    Path("old.csv").write_text(text)
    rungwise("import", "results", "old.csv", "--metric", "acc", "--mode", "max", "--parameter", "lr", "--local")
    assert Local().results("old").best.params == {"lr": best}


@pytest.mark.parametrize("remark", ["```", "Exported on Monday"])
def test_a_remark_below_the_table_is_no_trial(rungwise, remark):
    Path("old.csv").write_text(f"delay,loss\n1.5,0.5\n2.5,0.7\n{remark}")
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local")
    results = Local().results("old")
    assert len(results.trials) == 2 and results.tuning.spec.parameters[0].kind == "float"


def test_columns_are_found_in_any_letter_case(rungwise):
    Path("old.csv").write_text("LR,SEED,LOSS\n1,7,0.7\n2,8,0.5")
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--parameter", "lr", "--local")
    assert Local().results("old").best.params == {"lr": 2}


def test_a_table_past_the_limit_is_refused_and_not_cut(rungwise):
    Path("old.csv").write_text("delay,loss\nms,-\n" + "1,0.5\n" * 20_005)
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local", code=2)


def test_a_choice_that_is_called_mean_is_a_trial(rungwise):
    Path("old.csv").write_text("pooling,acc\nmax,0.7\nmean,0.8")
    rungwise("import", "results", "old.csv", "--metric", "acc", "--mode", "max", "--local")
    assert Local().results("old").best.params == {"pooling": "mean"}


def test_a_new_search_learns_from_a_table_whose_rows_never_win(rungwise):
    Path("old.csv").write_text(
        "Runs of last week\nx, Loss\n\n" + "".join(f"{at / 30}, {abs(at / 30 - 0.95) - 5}\n" for at in range(31))
    )
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local")
    options = {"metric": "loss", "warm_start": "old", "search": {"seed": 0}, "quiet": True}
    best = tune(lambda params: abs(params["x"] - 0.95), {"x": uniform(0, 1)}, trials=2, **options).best
    assert 0 <= best.value < 0.15  # Its first points would otherwise lie below 0.75.


def test_an_import_is_never_run_or_changed(rungwise):
    Path("old.csv").write_text("x,loss,state\n0.1,2,ok\n0.9,1,TrialState.FAIL\n")
    rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local")
    with Local() as store:
        before = store.backup("old")
        for change in (
            lambda: store.retry("old"),
            lambda: store.extend("old", trials=1),
            lambda: store.add("old", {"x": 0.1}),
            lambda: store.widen("old", "x", high=2),
            lambda: store.rerun("old"),
            lambda: tune(lambda params: 3, {"x": uniform(0, 1)}, trials=3, name="old", on_change="keep"),
        ):
            with pytest.raises(Refused, match="holds imported results"):
                change()
        assert store.backup("old") == before and "retry" not in "".join(store.results("old").warnings)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"x,los\n1,2", "no column 'loss'"),
        (b"x,loss\n1,2\n2,93%", "line 3: loss is '93%'"),
        (b"x,loss\n1,0,5", "more cells than the header"),
        (b"x;loss\n1.000;0,5", "1.000 is unclear"),
        (b"x\tloss\n1\t1,250\n2\t980", "1,250 in loss is unclear"),
        (b"x;loss\n1;1.250\n2;980", "1.250 in loss is unclear"),
        (b"x,loss,state\n1,2,odd", "'odd' has finished"),
        (b"x,loss\n1,\n2,inf", "nothing to import"),
        ("x,loss\n1,2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_is_unclear_is_refused(rungwise, content, words):
    Path("old.csv").write_bytes(content)
    assert words in rungwise("import", "results", "old.csv", "--metric", "loss", "--mode", "min", "--local", code=2).err
    assert not Path(".rungwise/old").exists()
