"""Measures the model's latency and size before it is trained with the loop in train.py."""

import statistics
import time

import torch
import train
from torch import nn

import rungwise_trial as trial


@torch.no_grad()
def latency_ms(model: nn.Module) -> float:
    """Of a batch of 256 images. The median, since a neighbour may slow down some of the calls."""
    batch, times = torch.rand(256, 28, 28, device=train.DEVICE), []
    model.to(train.DEVICE).eval()
    for _ in range(51):
        began = time.perf_counter()
        model(batch).sum().item()  # Reading the result waits for the GPU.
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    params = trial.params(train.DEFAULTS)
    torch.manual_seed(params["seed"])
    model = train.build_model(params)
    size_mb = sum(weights.nbytes for weights in model.parameters()) / 1e6
    trial.report(step=trial.restore_step() or 0, latency_ms=latency_ms(model), size_mb=size_mb)
    train.fit(model, params)


if __name__ == "__main__":
    main()
