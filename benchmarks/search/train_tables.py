"""Trains three tables of learning curves on Fashion-MNIST, to try the search on problems that it was not tuned on.

    python -m benchmarks.search.train_tables DIR     # needs torch and Debian's dataset-fashion-mnist

All the configurations of a table train at once, as one batch of networks.
"""

import csv
import gzip
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

trainer = import_module("trainer-image.train")  # An import statement cannot spell the hyphen.
DEVICE = trainer.DEVICE
CONFIGS, BATCH, BATCHES_PER_STEP, HELD_OUT, WIDEST, SIDE = 1000, 32, 30, 1000, 32, 7

Columns = dict[str, Tensor]
"""Each hyperparameter's values, shaped to broadcast over a batch of matrices."""


def uniform(low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(CONFIGS, 1, 1, device=DEVICE)


def perceptron(columns: Columns, weights: list[Tensor], images: Tensor, training: bool) -> Tensor:
    used = torch.arange(WIDEST, device=DEVICE) < columns.get("width", WIDEST)
    kept = 1 - columns["dropout"]
    hidden = images.flatten(1)
    for weight in weights[:-1]:
        hidden = (hidden @ weight).relu() * used
        if training:
            hidden = hidden * (torch.rand_like(hidden) < kept) / kept
    return hidden @ weights[-1]


def recurrent(columns: Columns, weights: list[Tensor], images: Tensor, training: bool) -> Tensor:
    state = (images[:, 0] @ weights[0]).tanh()
    for row in images.unbind(1)[1:]:
        state = (row @ weights[0] + state @ weights[1] * columns["gain"]).tanh()
    return state @ weights[2]


@dataclass(frozen=True)
class Task:
    columns: Columns
    network: Callable[[Columns, list[Tensor], Tensor, bool], Tensor]
    inputs: int
    steps: int
    mode: str
    """min records the validation loss, max the accuracy."""


def tasks() -> dict[str, Task]:
    sgd = {
        "lr": 10 ** uniform(-4, 0),
        "momentum": uniform(0.1, 0.99),
        "l2": 10 ** uniform(-6, -1),
        "dropout": uniform(0, 0.5),
        "width": (2 ** uniform(2, 5)).round(),
    }
    adam = {
        "lr": 10 ** uniform(-6, 0),
        "momentum": 1 - 10 ** uniform(-3, 0),
        "beta2": 1 - 10 ** uniform(-4, -0.5),
        "epsilon": 10 ** uniform(-10, 0),
        "l1": 10 ** uniform(-8, -1),
        "l2": 10 ** uniform(-8, -1),
        "dropout": uniform(0, 0.5),
    }
    rnn = {"lr": 10 ** uniform(-3, 1), "momentum": uniform(0, 0.99), "gain": 2 ** uniform(-3, 2)}
    return {
        "fashion_mlp_sgd": Task(sgd, perceptron, SIDE * SIDE, 50, "max"),
        "fashion_mlp_adam": Task(adam, perceptron, SIDE * SIDE, 40, "min"),
        "fashion_rnn_sgd": Task(rnn, recurrent, SIDE, 27, "max"),
    }


def train(task: Task, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
    """Every configuration's metric after each step. A task with a beta2 uses Adam, any other SGD with momentum."""
    columns, total = task.columns, task.steps * BATCHES_PER_STEP
    shapes = [(task.inputs, WIDEST), (WIDEST, WIDEST), (WIDEST, 10)]
    weights = [(torch.randn(CONFIGS, *shape, device=DEVICE) / shape[0] ** 0.5).requires_grad_() for shape in shapes]
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))

    def losses(logits: Tensor, truth: Tensor) -> Tensor:
        return functional.cross_entropy(logits.transpose(1, 2), truth.expand(CONFIGS, -1), reduction="none").mean(1)

    for done in range(1, total + 1):
        batch = torch.randint(HELD_OUT, len(labels), (BATCH,), device=DEVICE)
        loss = losses(task.network(columns, weights, images[batch], True), labels[batch]).sum()
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
                gradient.add_(columns.get("l2", 0) * weight + columns.get("l1", 0) * weight.sign())
                if "beta2" in columns:
                    mean.lerp_(gradient, 1 - columns["momentum"])
                    square.lerp_(gradient**2, 1 - columns["beta2"])
                    scale = (square / (1 - columns["beta2"] ** done)).sqrt() + columns["epsilon"]
                    change = mean / (1 - columns["momentum"] ** done) / scale
                else:
                    change = mean.mul_(columns["momentum"]).add_(gradient)
                weight.sub_(columns["lr"] * (1 - (done - 1) / total) * change)
            if done % BATCHES_PER_STEP == 0:
                logits, truth = task.network(columns, weights, images[:HELD_OUT], False), labels[:HELD_OUT]
                metric = losses(logits, truth) if task.mode == "min" else (logits.argmax(2) == truth).float().mean(1)
                yield metric.where(logits.isfinite().flatten(1).all(1), torch.nan)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    images, labels = trainer.load_data()
    images = functional.avg_pool2d(images / 255, 28 // SIDE)
    folder.mkdir(parents=True, exist_ok=True)
    modes = {}
    for name, task in tasks().items():
        print(f"Training {name} on {DEVICE}", flush=True)
        curves = torch.stack(list(train(task, images - images.mean(), labels)), dim=1).tolist()
        configs = torch.cat(list(task.columns.values()), dim=1).squeeze(2).tolist()
        with gzip.open(folder / f"{name}.csv.gz", "wt", newline="") as file:
            table = csv.writer(file)
            table.writerow(["config_id", *task.columns, "epoch", "metric"])
            for number, (config, curve) in enumerate(zip(configs, curves, strict=True)):
                for step, metric in enumerate(curve, start=1):
                    table.writerow([number, *(f"{value:.6g}" for value in (*config, step, metric))])
        modes[name] = task.mode
    (folder / "modes.json").write_text(json.dumps(modes))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
