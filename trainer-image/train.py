"""Train a classifier on Fashion-MNIST. It runs as a Rungwise trial, or by itself with the defaults."""

import gzip
import math
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import rungwise_trial as trial

DEFAULTS = {
    "lr": 1e-3,
    "weight_decay": 1e-4,
    "batch_size": 128,
    "width": 128,
    "layers": 2,
    "dropout": 0.1,
    "epochs": 27,
    "epoch_size": 4096,  # images in one epoch: few, so that a search takes minutes on a CPU
    "validation_size": 5000,
    "seed": trial.seed(),
}
DATA = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Params = dict[str, Any]


def read_idx(name: str, header_bytes: int) -> Tensor:
    if not (DATA / name).exists():
        sys.exit(f"{DATA / name} is missing: install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR.")
    content = bytearray(gzip.decompress((DATA / name).read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_bytes)


def build_model(params: Params) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    inputs = 28 * 28
    for _ in range(params["layers"]):
        layers += [nn.Linear(inputs, params["width"]), nn.ReLU(), nn.Dropout(params["dropout"])]
        inputs = params["width"]
    return nn.Sequential(*layers, nn.Linear(inputs, 10))


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, labels: Tensor, params: Params, epoch: int
) -> float:
    # The random numbers and the learning rate follow from the epoch, so a resumed run repeats an unbroken one exactly.
    torch.manual_seed(params["seed"] * 1_000_003 + epoch)
    for group in optimizer.param_groups:
        group["lr"] = params["lr"] * (1 + math.cos(math.pi * (epoch - 1) / params["epochs"])) / 2
    model.train()
    losses = []
    for batch in torch.randperm(len(labels))[: params["epoch_size"]].split(params["batch_size"]):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[batch] / 255), labels[batch])
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


@torch.no_grad()
def evaluate(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[float, float]:
    model.eval()
    logits = torch.cat([model(batch / 255) for batch in images.split(500)])
    return nn.functional.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).sum().item() / len(labels)


def load_data() -> tuple[Tensor, Tensor]:
    # With podReuse, only a pod's first trial unpacks the files.
    images = trial.shared(read_idx, "train-images-idx3-ubyte.gz", 16).view(-1, 28, 28)
    return images.to(DEVICE), trial.shared(read_idx, "train-labels-idx1-ubyte.gz", 8).long().to(DEVICE)


def save(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, epoch: int) -> None:
    state = {"model": model.state_dict(), "moments": optimizer.state_dict()["state"], "epoch": epoch}
    torch.save(state, folder / "state.pt")


def restore(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns how many epochs are done."""
    if not (checkpoint := trial.restore_from()):
        return 0
    saved = torch.load(Path(checkpoint) / "state.pt", map_location=DEVICE)
    model.load_state_dict(saved["model"])
    # Only the moments are restored: a PBT clone must train with its own hyperparameters, not its parent's.
    optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["moments"]})
    print(f"Restored epoch {saved['epoch']} from {checkpoint}")
    return int(saved["epoch"])


def fit(model: nn.Module, params: Params) -> None:
    (images, labels), held_out = load_data(), params["validation_size"]
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=params["lr"], weight_decay=params["weight_decay"])
    epochs_done = restore(model, optimizer)

    def write(folder: Path) -> None:
        save(folder, model, optimizer, epoch)

    for epoch in range(epochs_done + 1, params["epochs"] + 1):
        train_loss = train_epoch(model, optimizer, images[held_out:], labels[held_out:], params, epoch)
        loss, accuracy = evaluate(model, images[:held_out], labels[:held_out])
        print(f"epoch={epoch} val_loss={loss:.4f} accuracy={accuracy:.4f}")
        checkpoint = trial.save_checkpoint(epoch, write)
        trial.report(step=epoch, val_loss=loss, accuracy=accuracy, train_loss=train_loss, checkpoint=checkpoint)


def main() -> None:
    params = trial.params(DEFAULTS)
    print(f"Training on {DEVICE} with {params}")
    torch.manual_seed(params["seed"])
    fit(build_model(params), params)


if __name__ == "__main__":
    main()
