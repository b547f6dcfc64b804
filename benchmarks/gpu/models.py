"""The trainings, on random data. Run by itself with a model's name, this is one trial, or else the plain loop."""

import os
import sys
from collections.abc import Callable

import torch
from torch import nn

import rungwise_trial as trial

IS_REAL = not os.environ.get("REHEARSE")
DEVICE = "cuda" if IS_REAL else "cpu"
RATES, EPOCHS = (1e-4, 3e-4, 1e-3, 3e-3), 3
BATCH, WIDTH = (256, 128) if IS_REAL else (16, 16)
BATCHES = {"mlp": 300, "resnet": 40, "transformer": 80} if IS_REAL else {"mlp": 100, "resnet": 10, "transformer": 20}


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU()) for _ in range(2)]
        self.branch = nn.Sequential(*(layer for group in layers for layer in group))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs + self.branch(inputs)


def build(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    """Returns the model and the shape of one input."""
    if name == "mlp":
        return nn.Sequential(nn.Linear(784, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, 10)), (784,)
    if name == "resnet":
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, 10)
        return nn.Sequential(nn.Conv2d(3, WIDTH, 3, 2), *(Residual() for _ in range(4)), *head), (3, 32, 32)
    layers = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * WIDTH, 10)), (32, WIDTH)


def train(name: str, rate: float, report: Callable[..., object]) -> None:
    torch.manual_seed(0)
    model, shape = build(name)
    inputs, labels = torch.randn(BATCH, *shape, device=DEVICE), torch.randint(10, (BATCH,), device=DEVICE)
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), rate)
    forward = torch.compile(model) if name == "transformer" else model
    for epoch in range(1, EPOCHS + 1):
        for _ in range(BATCHES[name]):
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(forward(inputs), labels)).backward()
            optimizer.step()
        report(step=epoch, loss=loss.item())


if __name__ == "__main__":
    for each in [trial.params()["rate"]] if trial.name() else RATES:
        train(sys.argv[1], each, trial.report)
