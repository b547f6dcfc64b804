"""A trial gives what calling the function would."""

import json
import os
import random
import sys
import textwrap
from pathlib import Path

import pytest

import rungwise
from rungwise.sdk import NoResult, NotFound
from rungwise.tuner import packing
from rungwise.tuner.manifest import share_gpus
from tests.e2e.harness import run
from tests.integration.cli.differential import FILES, write_program

pytestmark = pytest.mark.usefixtures("project")


def script(text, *arguments):
    Path("search.py").write_text(textwrap.dedent(text))
    return run(sys.executable, "search.py", *arguments, timeout=200).stdout


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUNGWISE_TEST_SEEDS", 2))))
def test_random_functions_over_random_spaces_agree_with_direct_calls(project, seed):
    write_program(project.folder, seed, parts=3)
    run(sys.executable, "search.py", timeout=200)
    assert len(project.results().trials) == 8


@pytest.mark.slow
def test_the_settings_of_libraries_hold_and_a_model_of_the_scripts_class_comes_back():
    script("""
        import joblib, pandas, rungwise, sklearn, torch
        from sklearn.preprocessing import StandardScaler

        class Net(torch.nn.Linear):
            pass

        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, index): return torch.tensor(index + 0.5, dtype=torch.float64)

        def objective(params):
            table = StandardScaler().fit_transform(pandas.DataFrame({"age": [1.0, 2.0]}))
            rows = list(torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="spawn"))
            torch.save(net := Net(2, params["width"]), "net.pt")
            joblib.dump(net, "net.joblib")
            score = net(torch.cat(rows) * weights).sum() + len(table.columns)
            score += (torch.get_float32_matmul_precision() == "high")
            return rungwise.with_model(score.item(), net)

        if __name__ == "__main__":
            sklearn.set_config(transform_output="pandas")
            torch.set_default_dtype(torch.float64)
            torch.set_float32_matmul_precision("high")
            torch.manual_seed(5)
            weights = torch.rand(2)
            results = rungwise.tune(objective, {"width": [3]}, trials=1)
            saved = [results.model(), torch.load("net.pt", weights_only=False), joblib.load("net.joblib")]
            direct = objective(results.best.params)
            assert results.best.value == direct
            assert all(type(each) is Net and each.weight.equal(direct.model.weight) for each in saved)
    """)


def test_with_a_seed_a_run_repeats_exactly_and_its_fresh_runs_differ():
    program = """
        import random, numpy, rungwise
        def objective(params):
            return params["x"] + random.random() + numpy.random.rand() + hash("text") % 100
        options = {"search": {"seed": 1}, "confirm": {"top": 1, "repeats": 2}, "quiet": True}
        results = rungwise.tune(objective, {"x": rungwise.uniform(0, 1)}, trials=2, **options)
        print(*(row["value"] for row in results.rows()))
    """
    first = script(program)
    assert first == script(program) and len(set(first.split())) == 4


def test_only_what_the_function_uses_is_packed_for_a_cluster(monkeypatch):
    Path("secret_settings.py").write_text(FILES["settings.py"])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("db_password", "made-up-password")
    import secret_settings

    def objective(params):
        from secret_settings import TABLE

        return secret_settings.ROWS + len(TABLE) + getattr(secret_settings, "ARGS") + os.environ["db_password"]  # noqa: B009, SIM112

    packed = packing.pack(objective, {}, for_cluster=True)
    assert b"ROWS" in packed["function.pickle"] and not any(b"made-up" in each for each in packed.values())


def test_a_module_makes_its_own_lock_and_runs_as_it_was_imported(monkeypatch):
    Path("locking.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef f(x):\n    with LOCK:\n        return x"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    import locking

    Path("locking.py").write_text(Path("locking.py").read_text() + " + 100")
    assert rungwise.tune(lambda params: locking.f(params["x"]), {"x": [1]}, trials=1).best.value == 1


def test_conditions_text_and_the_table():
    def objective(params):
        optimizer = params["optimizer"]
        loss = optimizer.get("momentum", 0) + optimizer.get("nesterov", 0) + (params["depth"] or 20)
        return {"loss": loss, "status": "ok", "fit": {"converged": True, "rounds": 3}}

    momentum, nesterov = rungwise.integer(1, 2, when={"kind": random.Random}), rungwise.choice([5], when="momentum > 1")
    space = {
        "optimizer": {"kind": [dict, random.Random], "momentum": momentum, "nesterov": nesterov},
        "depth": [None, 4],
    }
    first = {"optimizer": {"kind": dict}, "depth": None}
    results = rungwise.tune(objective, space, metric="loss", search={"algorithm": "grid"}, initial_points=[first])

    assert sorted(row["value"] for row in results.rows()) == [4, 5, 11, 20, 21, 27]
    assert (
        results.best.params == {"optimizer": {"kind": dict}, "depth": 4}
        and results.best.params["optimizer.kind"] is dict
    )
    frame = results.dataframe()
    assert list(map(str, frame["params.depth"])) == ["4"] * 3 + ["None"] * 3
    assert list(map(str, frame["params.optimizer.momentum"]))[:3] == ["<NA>", "1", "2"]
    assert frame.loc[0, ["metrics.status", "metrics.fit.converged", "metrics.fit.rounds"]].tolist() == ["ok", True, 3]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda params: print(params), "returned None"),
        (lambda params: {"loss": params["x"]}, "Pass metric="),
        (lambda params: params.get("y", 1), r"function never reads x.*accept_warnings="),
    ],
)
def test_a_mistake_in_the_function_is_named_in_the_words_of_the_call(function, words):
    results = rungwise.tune(function, {"x": [1, 2]}, trials=2, quiet=True)
    with pytest.raises(NoResult, match=words) as raised:
        results.best  # noqa: B018
    assert "spec" not in str(raised.value)


@pytest.mark.parametrize(("select", "step"), [("last", 3), ("best", 2)])
def test_the_model_is_that_of_the_step_that_gave_the_value_and_only_the_best_are_kept(select, step):
    def train(params):
        model = {"x": params["x"]}
        for model["step"], loss in enumerate([3, 1, 2], 1):
            yield rungwise.with_model(loss + params["x"], model)

    options = {"objective": {"select": select}, "scheduler": {"algorithm": "none"}, "search": {"algorithm": "grid"}}
    results = rungwise.tune(train, {"x": [4, 3, 2, 1, 0]}, max_steps=3, **options)
    assert results.model() == {"x": 0, "step": step} and len(list(Path(".rungwise").rglob("model.pickle"))) == 3
    with pytest.raises(NotFound, match="only the best few"):
        results.model(results.ranked()[-1].index)


@pytest.mark.parametrize(
    ("objective", "delays", "step"),
    [
        ({"select": "best", "subjectTo": ["delay < 5"]}, [1, 2, 9, 1], 2),
        ({"select": "best", "subjectTo": ["delay < 5"]}, [None, 2, None, 1], 2),
        ({"select": "best", "subjectTo": ["delay < 5"]}, [1, None, None, None], 3),
        ({"target": 0.35}, [1, 1, 1, 1], 3),
    ],
)
def test_the_model_is_that_of_the_step_that_counts_under_a_condition_or_a_target(objective, delays, step):
    def train(params):
        model = {}
        for model["step"], (loss, delay) in enumerate(zip([0.5, 0.4, 0.3, 0.6], delays, strict=True), 1):
            yield rungwise.with_model({"loss": loss} | ({"delay": delay} if delay else {}), model)

    results = rungwise.tune(train, {"x": [1]}, metric="loss", objective=objective, max_steps=4, trials=1, quiet=True)
    assert results.best.step == results.model()["step"] == step


def test_parallel_trials_are_spread_over_this_machines_gpus_unless_told_otherwise(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    program = """
        import os, pathlib, sys, time, rungwise
        def objective(params):
            pathlib.Path(f"{sys.argv[1]}-{params['x']}").touch()
            while len(list(pathlib.Path().glob(f"{sys.argv[1]}-*"))) < 4:
                time.sleep(0.01)
            return {"value": params["x"], "gpu": os.environ["CUDA_VISIBLE_DEVICES"] or "none"}
        results = rungwise.tune(objective, {"x": [1, 2, 3, 4]}, trials=4, quiet=True, **eval(sys.argv[2]))
        print(*sorted(row["metrics.gpu"] for row in results.rows()))
    """
    assert script(program, "a", "dict(parallelism=4)") == "3 3 5 5\n"
    assert script(program, "b", "dict(gpus=0.25)") == "3 3 3 3\n"
    assert share_gpus(0, 4, present=2) == ({"count": 0}, 4)


def test_two_calls_at_once_get_a_tuning_each():
    program = """
        import concurrent.futures, rungwise
        def search(shift):
            return rungwise.tune(lambda params: params["x"] + shift, {"x": [1]}, trials=1, quiet=True).best.value
        with concurrent.futures.ThreadPoolExecutor() as pool:
            print(list(pool.map(search, [10, 20, 30])))
    """
    assert script(program) == "[11.0, 21.0, 31.0]\n"


def test_state_that_no_variable_of_the_function_shows():
    Path("parts.py").write_text("WIDTH = 1\ndef build(): return WIDTH")
    Path("blocks.py").write_text(Path("parts.py").read_text())
    Path("conf.py").write_text(
        "import functools\nclass Base:\n    class Inner: depth = 1\n"
        "@functools.lru_cache(typed=True)\ndef settings(kind, size=0): return {'lr': 1}\n"
        "@functools.singledispatch\ndef size(x): return 1"
    )
    script("""
        import functools, importlib, operator, pkgutil, sys
        import pandas, rungwise, blocks, conf, parts

        class Mine(conf.Base): pass

        @functools.cache
        def own(name): return [1]

        def loss_a(): return 9

        def objective(params):
            return {
                "value": pkgutil.resolve_name(config["target"])(),
                "imported": importlib.import_module("blo" + params["rest"]).build(),
                "cached": conf.settings("a", size=2)["lr"] + conf.settings(3)["lr"] + len(own("b")),
                "dispatched": conf.size(1) + len(conf.Base.__subclasses__()),
                "in_order": sum(ids[word] == place for place, word in enumerate(words)),
                "nested": operator.attrgetter("Base.Inner.depth")(conf),
                "queried": len(pandas.DataFrame({"a": [1, 2, 3]}).query("a > @limit")),
                "looked_up": getattr(sys.modules[__name__], "loss_" + "cksa"[3:])(),
            }

        config, limit, words = {"target": "parts.build"}, 1, {f"w{number}" for number in range(50)}
        ids = {word: place for place, word in enumerate(words)}
        parts.WIDTH, blocks.WIDTH, conf.Base.Inner.depth = 64, 32, 8
        conf.settings("a", size=2)["lr"], conf.settings(3)["lr"] = 5, 7
        own("b").append(2)
        conf.size.register(int, lambda x: 15)
        results = rungwise.tune(objective, {"rest": ["cks"]}, trials=1)
        direct, [row] = objective(results.best.params), results.rows()
        assert {name: row.get(f"metrics.{name}", row["value"]) for name in direct} == direct, row
    """)


def test_a_pydantic_class_is_no_change_but_a_file_that_compiled_code_reads_is():
    program = """
        import sqlite3, sys, pydantic, rungwise, rungwise.sdk
        class Config(pydantic.BaseModel):
            path: str = "rows.db"
        config = Config()
        if sys.argv[1] == "add":
            with sqlite3.connect("rows.db") as rows:
                rows.executescript("create table if not exists t(a); insert into t values(1)")
        count = lambda params: len(sqlite3.connect(config.path).execute("select * from t").fetchall())
        try:
            print(rungwise.tune(count, {"x": [1]}, trials=1, name="rows", quiet=True).best.value)
        except rungwise.sdk.RevisionChanged as error:
            print(error)
    """
    assert float(script(program, "add")) == float(script(program, "leave")) == 1
    assert "rows.db" in script(program, "add")


def test_a_name_that_only_happens_to_match_sends_no_secret(monkeypatch):
    Path("chance.py").write_text("BATCH, URL = 4, 'made-up-password'")
    Path("uses_chance.py").write_text(
        "import os, chance\ndef f(p): return chance.BATCH + p.URL + getattr(p, 'URL')"
        " + p['MYSQL_PWD'] + os.getenv('MAX_TOKENS')"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("MYSQL_PWD", "made-up-too")
    monkeypatch.setenv("MAX_TOKENS", "512")
    import uses_chance

    packed = packing.pack(uses_chance.f, {}, for_cluster=True)
    assert not any(b"made-up" in each for each in packed.values())
    about = json.loads(packed["function.json"])
    assert (about["variables"], about["withheld"]) == ({"MAX_TOKENS": "512"}, ["MYSQL_PWD"])
