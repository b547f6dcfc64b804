"""What a pod is told about its GPUs, and the advice that follows from what they did."""

import pytest

from rungwise.backend import Kind

GIB = 1 << 30


def template(*command, env=None):
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    return {"spec": {"containers": [{"name": "main", "image": "train", "command": list(command), "env": variables}]}}


def container(world, rank=0):
    name = world[0]["attempt"]["pod"] + f"-{rank}" * bool(rank)
    found = world.store.get(Kind.POD, name)["spec"]["containers"][0]
    return found["command"], {each["name"]: each.get("value") for each in found["env"]}


def test_torchrun_in_one_pod_gets_a_worker_for_each_gpu_and_picks_its_own_port(world_of):
    _, env = container(world_of(gpus={"count": 8}, template=template("torchrun", "t.py")))
    assert {name: env[name] for name in env if name.startswith("PET_")} == {"PET_NPROC_PER_NODE": "8"}


@pytest.mark.parametrize(
    "command",
    [
        ["accelerate", "launch", "t.py", "launch"],
        ["python", "-m", "accelerate.commands.launch", "t.py"],
        ["sh", "-c", "cd /app && accelerate launch t.py"],
    ],
)
def test_accelerate_gets_its_flags_once_and_before_the_script(world_of, command):
    words, env = container(world_of(nodes=2, gpus={"count": 4}, template=template(*command)), 1)
    flags, _, after = " ".join(words).partition("launch ")[2].partition(" t.py")
    wanted = {"--num_machines=2", "--machine_rank=1", "--num_processes=8", f"--main_process_ip={env['MASTER_ADDR']}"}
    assert wanted <= set(flags.split()) and "--" not in after and "RANK" not in env


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("torchrun --node-rank=0 t.py", "--node-rank=0"),
        ("torchrun --rdzv-endpoint localhost:0 t.py", "--rdzv-endpoint localhost:0"),
        ("torchrun --rdzv-backend=c10d t.py", "needs an address"),
        ("accelerate launch --num_machines 1 t.py", "Set nodes: 1"),
        ("accelerate launch --main_process_ip=127.0.0.1 t.py", "Drop the flag"),
        ("deepspeed t.py", "needs ssh"),
        ("torchrun --node-rank=$(trial.nodeRank) --nnodes=2 t.py", None),
        ("torchrun t.py --deepspeed ds.json", None),
    ],
)
def test_flags_that_would_keep_the_pods_apart_are_refused(world_of, line, refusal):
    status = world_of(nodes=2, template=template(*line.split())).status
    assert (status["reason"] == "InvalidSpec") == bool(refusal) and (refusal or "") in status["message"]


@pytest.mark.parametrize(("count", "own", "seen"), [(0, {}, "void"), (1, {}, None), (0, {"value": "all"}, "all")])
def test_a_trial_without_a_gpu_sees_none_of_the_nodes(world_of, count, own, seen):
    env = {"NVIDIA_VISIBLE_DEVICES": own["value"]} if own else {}
    world = world_of(gpus={"count": count}, template=template("python", "t.py", env=env))
    assert container(world)[1].get("NVIDIA_VISIBLE_DEVICES") == seen


@pytest.mark.parametrize("name", ["PYTHONHASHSEED", "LD_PRELOAD", "MALLOC_ARENA_MAX"])
def test_a_reused_pod_refuses_a_varying_variable_that_is_read_at_the_start(world_of, name):
    status = world_of(podReuse={}, template=template("python", "t.py", env={name: "$(trial.index)"})).status
    assert status["reason"] == "InvalidSpec" and f"its own {name}" in status["message"]


def test_nothing_is_preloaded_if_it_would_read_a_varying_variable_too_early(world_of):
    given = template("python", "t.py", env={"OMP_NUM_THREADS": "$(trial.index)"})
    assert container(world_of(podReuse={"preload": ["torch"]}, template=given))[1]["RUNGWISE_PRELOAD"] == ""


def advice_after(world, *loads, samples=60):
    gpus = [
        {"index": at, "samples": samples, "utilization": busy, "peakMemory": used * GIB, "memory": 80 * GIB}
        for at, (busy, used) in enumerate(loads)
    ]
    for index in range(3):
        world.send(index, [{"step": 1, "metrics": {"loss": index}, "gpus": gpus}])
        world.exit(index)
        world.settle()
    assert world[0]["gpus"] == gpus
    return " ".join(world.status["advice"])


@pytest.mark.parametrize(
    ("load", "samples", "fits"), [((0.2, 20), 60, 3), ((0.45, 4), 60, 2), ((0.9, 4), 60, None), ((0.2, 4), 3, None)]
)
def test_sharing_is_advised_as_far_as_memory_and_compute_allow(world_of, load, samples, fits):
    advice = advice_after(world_of(maxTrials=3), load, samples=samples)
    assert f"trialsPerGpu: {fits}" in advice if fits else "trialsPerGpu" not in advice


def test_a_gpu_that_never_worked_is_named(world_of):
    advice = advice_after(world_of(maxTrials=3, gpus={"count": 2}), (0.9, 30), (0, 0))
    assert "No work was seen on 1 of 2 GPUs" in advice and "trialsPerGpu" not in advice
