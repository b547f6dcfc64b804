import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

import rungwise_trial as trial
from rungwise_trial.lightning import RungwiseCallback

params = trial.params({"lr": 0.01, "unit": "epoch", "load": True, "always": True, "workers": 0, "ranks": 1})


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        self.log("rate", self.optimizers().param_groups[0]["lr"])
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("score", torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=params["lr"])
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.9**epoch)]


torch.manual_seed(0)
inputs = torch.randn(32, 4)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8, num_workers=params["workers"])
savers = [ModelCheckpoint(os.environ["OUTPUT"])] if "OUTPUT" in os.environ else []
trainer = lightning.Trainer(
    max_epochs=4,
    accelerator="cpu",
    devices=params["ranks"],
    use_distributed_sampler=False,
    logger=False,
    enable_checkpointing=bool(savers),
    callbacks=[RungwiseCallback(params["unit"], save_every_report=params["always"]), *savers],
)
model = Model()
trainer.fit(model, loader, loader, ckpt_path=trial.restore_from() if params["load"] else None)
trainer.validate(model, loader)
print("after training")
if torch.distributed.is_initialized():  # Or else a thread of Gloo's may abort the process as it exits.
    torch.distributed.destroy_process_group()
