"""nodes, podReuse and trialsPerGpu with --local, in real processes."""

import json
import os
import sys

import pytest

FOUR = {"gpus": {"trialsPerGpu": 4}, "parallelism": 4, "maxTrials": 4}
PYTHON = {"command": [sys.executable, "train.py"]}
TOGETHER = """
    import subprocess
    index = int(trial.name().rpartition("-")[2])
    attempt = int(os.environ["RUNGWISE_REPORT_URL"].rpartition("/")[2])
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path(f"pid-{index}.tmp").write_text(str(child.pid))
    os.rename(f"pid-{index}.tmp", f"pid-{index}")
    while len(list(pathlib.Path().glob("pid-?"))) < 4:
        time.sleep(0.01)

    def has_ended(other):
        return not pathlib.Path("/proc", pathlib.Path(f"pid-{other}").read_text()).exists()
"""


def test_the_processes_of_a_gang_meet_and_the_one_at_fault_is_named(project):
    script = """
        import socket
        rank, address = int(sys.argv[1]), (os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"]))
        print("I am", rank)
        if rank == 0:
            heard = socket.create_server(address).accept()[0].recv(9)
            assert heard, "Connection closed by peer"
            trial.report(loss=float(heard))
            sys.exit()
        while (peer := socket.socket()).connect_ex(address):
            time.sleep(0.01)
        if trial.params()["x"] == 2:
            peer.close()
            time.sleep(0.5)
            raise ValueError("the real cause")
        peer.send(b"0.5")
    """
    main = {"args": ["$(trial.nodeRank)"]}
    grid = {"parameters": [{"name": "x", "choice": [1, 2]}], "search": {"algorithm": "grid"}}
    good, bad = project.store.run(project.write(script, main, nodes=2, maxTrials=2, parallelism=2, **grid)).trials
    assert (good.status.value, bad.status.message) == (0.5, "Pod 1: Exited with code 1: ValueError: the real cause")
    assert project.run("logs", "demo/0", "--pod", "1") == "I am 1\n"
    assert "must be below 2" in project.run("logs", "demo/0", "--pod", "2", code=2)


def test_four_trials_share_one_gpu_and_nothing_else(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-one")
    script = """
    assert not hasattr(json, "mark") and "MARK" not in os.environ and os.listdir(os.environ["TMPDIR"]) == []
    json.mark, os.environ["MARK"] = True, "set"
    print("trial", index, "on", os.environ["CUDA_VISIBLE_DEVICES"], end="")
    while not all(map(has_ended, range(index))):  # Each ends in another way, while the later ones run on.
        time.sleep(0.01)
    assert child.poll() is None and json.load(open(os.environ["RUNGWISE_PARAMS_FILE"])) == trial.params()
    trial.report(step=1, loss=[1, 9, 0.5, 0.2][index])
    if index == 2:
        os._exit(7)
    trial.report(step=3, loss=index)
    """
    trials = project.store.run(project.write(TOGETHER + script, PYTHON, maxSteps=3, **FOUR)).trials
    outcomes = [(each.status.reason, each.status.exit_code, each.status.value) for each in trials]
    assert outcomes == [("Completed", 0, 0), ("BelowCutoff", None, 9), ("Error", 7, 0.5), ("Completed", 0, 3)]
    assert len({each.status.attempt.pod for each in trials}) == 1
    for index in (0, 1, 3):
        for log in (trials[index].status.log_tail, project.run("logs", f"demo/{index}")):
            assert log.startswith(f"trial {index} on GPU-one")
            assert log.count("GPU-one") == 1
    assert not any(os.path.exists(f"/proc/{file.read_text()}") for file in project.folder.glob("pid-?"))


def test_a_trial_that_its_neighbours_crowded_out_runs_again_on_the_one_gpu(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    script = """
    if index == 1 and not all(map(has_ended, (0, 2, 3))):
        sys.exit("RuntimeError: CUDA out of memory")
    while index != 1 and not has_ended(1):
        time.sleep(0.01)
    trial.report(loss=index)
    """
    results = project.store.run(project.write(TOGETHER + script, PYTHON, **FOUR))
    assert [(each.status.reason, each.status.attempts) for each in results.trials] == [
        ("Completed", attempts) for attempts in (1, 2, 1, 1)
    ]


def test_packages_are_preloaded_unasked_and_a_data_set_is_loaded_once(project):
    (project.folder / "own.py").write_text("import numpy as np\nprint('own module')\n")
    project.write("", PYTHON, podReuse={}, maxTrials=3)
    (project.folder / "train.py").write_text(
        "import sys\nfrom own import np\nimport rungwise_trial as trial\n"
        "def load(size):\n    print('loading')\n    return {'x': np.arange(size)}\n"
        "data = trial.shared(load, 1000)['x']\n"
        "trial.report(loss=data.sum())\ndata[:] = 0\n"
    )
    project.run("run", "tuning.yaml")
    trials = project.results().trials
    assert [each.status.value for each in trials] == [499500] * 3
    assert [project.run("logs", f"demo/{index}") for index in (0, 1)] == ["own module\nloading\n", "own module\n"]
    assert "preloaded numpy" in next(project.folder.glob(".rungwise/demo/logs/*")).read_text()


def test_a_folder_that_began_without_pod_reuse_carries_on_without_it(project):
    project.store.run(project.write("trial.report(loss=1)"))
    project.write("trial.report(loss=2)", PYTHON, podReuse={}, maxTrials=2, onChange="keep")
    assert "began without" in project.run("run", "tuning.yaml")
    assert len(json.loads(project.run("export", "-o", "json"))) == 2


def test_a_gang_that_the_machines_gpus_cannot_hold_is_refused(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(ValueError, match="needs 2 GPUs"):
        project.store.run(project.write("", nodes=2, gpus={"count": 1}))


def test_a_library_that_cannot_be_forked_is_left_to_the_script(project, monkeypatch):
    (project.folder / "site-packages").mkdir()
    (project.folder / "site-packages/timm.py").write_text(
        "import threading, time\nthreading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    )
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site-packages"))
    project.write("", PYTHON, podReuse={})
    (project.folder / "train.py").write_text("import timm, numpy, rungwise_trial\nrungwise_trial.report(loss=1)")
    project.run("run", "tuning.yaml")
    assert project.results().trials[0].status.value == 1
    log = next(project.folder.glob(".rungwise/demo/logs/*")).read_text()
    assert "timm is not preloaded, because it leaves threads" in log and "preloaded numpy" in log
