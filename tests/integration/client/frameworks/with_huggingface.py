import os
import tempfile

import torch
from transformers import Trainer, TrainingArguments

import rungwise_trial as trial
from rungwise_trial.huggingface import RungwiseCallback

params = trial.params({"lr": 0.01, "unit": "epoch", "load": True, "always": True, "best": False})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, inputs, labels):
        outputs = self.layer(inputs)[:, 0]
        return {"loss": torch.nn.functional.mse_loss(outputs, labels), "logits": outputs}


def compute_metrics(result):
    score = ((result.predictions - result.label_ids) ** 2).mean()
    return {"score": score, "rate": trainer.optimizer.param_groups[0]["lr"]}


torch.manual_seed(0)
data = [{"inputs": row, "labels": row.sum()} for row in torch.randn(32, 4)]
arguments = TrainingArguments(
    os.environ.get("OUTPUT") or tempfile.mkdtemp(dir="."),
    save_total_limit=1,
    num_train_epochs=4,
    per_device_train_batch_size=8,
    learning_rate=params["lr"],
    eval_strategy="epoch",
    save_strategy="epoch" if params["best"] else "no",
    load_best_model_at_end=params["best"],
    metric_for_best_model="score" if params["best"] else None,
    greater_is_better=params["best"] or None,  # The score falls, so the first epoch stays the best.
    report_to="none",
    use_cpu=True,
)
callback = RungwiseCallback(params["unit"], save_every_report=params["always"])
trainer = Trainer(
    Model(), arguments, train_dataset=data, eval_dataset=data, compute_metrics=compute_metrics, callbacks=[callback]
)
trainer.train(resume_from_checkpoint=trial.restore_from() if params["load"] else None)
print("after training", trainer.evaluate()["eval_score"])
if torch.distributed.is_initialized():  # Or else a thread of Gloo's may abort the process as it exits.
    torch.distributed.destroy_process_group()
