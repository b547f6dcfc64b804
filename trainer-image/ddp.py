"""The model of train.py under DistributedDataParallel. Start it with torchrun: NCCL on GPUs, or else gloo."""

import os
from pathlib import Path

import torch
import train
from torch import distributed, nn

import rungwise_trial as trial


def main() -> None:
    params = trial.params(train.DEFAULTS)
    if has_gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if has_gpu else "gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    images, labels = train.load_data()
    held_out = params["validation_size"]
    own = slice(held_out + rank, None, ranks)

    torch.manual_seed(params["seed"])
    model = train.build_model(params).to(train.DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=params["lr"], weight_decay=params["weight_decay"])
    epochs_done = train.restore(model, optimizer)  # Every rank loads the same checkpoint.
    replicated = nn.parallel.DistributedDataParallel(model)

    def save(folder: Path) -> None:
        train.save(folder, model, optimizer, epoch)

    for epoch in range(epochs_done + 1, params["epochs"] + 1):
        train.train_epoch(replicated, optimizer, images[own], labels[own], params, epoch)
        if rank == 0:
            loss, accuracy = train.evaluate(model, images[:held_out], labels[:held_out])
            print(f"epoch={epoch} ranks={ranks} val_loss={loss:.4f} accuracy={accuracy:.4f}")
            trial.report(step=epoch, val_loss=loss, accuracy=accuracy, checkpoint=trial.save_checkpoint(epoch, save))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
