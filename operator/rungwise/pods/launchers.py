"""Tells torchrun, Accelerate, Lightning and plain PyTorch about all of a trial's GPUs, and refuses contrary flags."""

import re

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.pods import template
from rungwise.pods.rendezvous import Rendezvous

_TORCHRUN = re.compile(r"torchrun|torch\.distributed\.(run|launch)")
_ACCELERATE = re.compile(r"\baccelerate(\s+|-|\.commands\.)launch(?!\S)")
_DEEPSPEED = re.compile(r"(^|[\s/;&])deepspeed\s")
_THIS_HOST = r"(localhost|127\.\S+|0\.0\.0\.0)\S*"
_COUNTS = r"(nnodes|num[-_]machines)"
# With one of these, the pods would wait for peers that never come, or each train alone.
_APART = (
    rf"standalone|(node|machine)[-_]rank[= ]\d+|(rdzv[-_]endpoint|master[-_]addr|main[-_]process[-_]ip)[= ]{_THIS_HOST}"
)


def variables(spec: TuningSpec, peers: Rendezvous) -> dict[str, str]:
    if peers.nodes == 1:  # With no port given, torchrun picks a free one.
        return {"PET_NPROC_PER_NODE": str(peers.processes)} if peers.processes > 1 else {}
    torchrun = {
        "PET_NNODES": peers.nodes,
        "PET_NODE_RANK": peers.rank,
        "PET_NPROC_PER_NODE": peers.processes,
        "PET_MASTER_ADDR": peers.address,
        "PET_MASTER_PORT": peers.port,
        "PET_RDZV_CONF": f"timeout={peers.timeout},join_timeout={peers.timeout}",
    }
    if _passes_the_rank(spec):  # Then the command starts the processes in its own way.
        return {name: str(value) for name, value in torchrun.items()}
    others = {"MASTER_ADDR": peers.address, "MASTER_PORT": peers.port, "RUNGWISE_NODES": peers.nodes}
    lightning = {"NODE_RANK": peers.rank, "PL_TRAINER_NUM_NODES": peers.nodes}
    alone = {"RANK": peers.rank, "WORLD_SIZE": peers.nodes, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    found = torchrun | others | lightning | (alone if peers.processes == 1 else {})
    return {name: str(value) for name, value in found.items()}


def add_flags(container: Manifest, peers: Rendezvous) -> None:
    """Accelerate reads no variable, so it gets flags. Those that the command has come later, and win."""
    flags: dict[str, object] = {"main_process_port": peers.port} if peers.nodes * peers.processes > 1 else {}
    if peers.nodes > 1:
        flags |= {"num_machines": peers.nodes, "machine_rank": peers.rank, "main_process_ip": peers.address}
        flags |= {"num_processes": peers.nodes * peers.processes, "rdzv_conf": f"timeout={peers.timeout}"}
    added, before = [f"--{name}={value}" for name, value in flags.items()], ""
    for key in filter(container.get, ("command", "args")) if added else ():
        words = []
        for word in container[key]:
            if len(word.split()) > 1:  # It is a shell's command line.
                words.append(_ACCELERATE.sub(lambda found: " ".join([found[0], *added]), word))
            else:
                found = _ACCELERATE.search(f"{before} {word}")
                words += [word, *(added if found and found.end() > len(before) else ())]
            before = word
        container[key] = words


def check(spec: TuningSpec) -> None:
    pod = template.pod_spec(spec)
    container = template.training_container(pod, spec.container)
    line = " ".join(text for _, text, is_argument in template.texts(container) if is_argument)
    name = "torchrun" if _TORCHRUN.search(line) else "accelerate" if _ACCELERATE.search(line) else None
    if name and (count := _flag(rf"{_COUNTS}[= ](?P<n>\d+)", line)) and int(count["n"]) != spec.nodes:
        message = f"is {spec.nodes}, but {name} has {count[0]}. Set nodes: {count['n']}, and drop the flag."
        raise SpecError("spec.nodes", message)
    if spec.nodes == 1:
        return
    if name and (apart := _flag(_APART, line)):
        raise SpecError("spec.nodes", f"cannot be combined with {name}'s {apart[0]}. Drop the flag.")
    if name == "torchrun" and _flag("rdzv[-_]backend[= ]c10d", line) and not _flag(r"rdzv[-_]endpoint[= ]\S+", line):
        remedy = "Drop the flag, or add --rdzv-endpoint=$(trial.masterAddr):$(trial.masterPort)."
        raise SpecError("spec.nodes", f"needs an address for torchrun's c10d rendezvous. {remedy}")
    if not name and _DEEPSPEED.search(line) and not _flag("no_ssh", line):
        raise SpecError("spec.nodes", "cannot serve DeepSpeed's launcher, which needs ssh. Start it with torchrun.")
    if given := pod.keys() & {"hostname", "subdomain"}:
        raise SpecError(f"spec.template.spec.{min(given)}", "is set by Rungwise for a trial of several pods.")


def _flag(pattern: str, line: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\S)--({pattern})(?!\S)", line)


def _passes_the_rank(spec: TuningSpec) -> bool:
    container = template.training_container(template.pod_spec(spec), spec.container)
    texts = [text for _, text, _ in template.texts(container)]
    has_launcher = _TORCHRUN.search(line := " ".join(texts)) or _ACCELERATE.search(line)
    return "$(trial.nodeRank)" in line and not has_launcher
