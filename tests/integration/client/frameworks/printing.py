"""`printing.py LIBRARY RATE` trains 4 rounds with the library's own logging, and saves what it really measured."""

import json
import sys
import time
from pathlib import Path

import numpy

library, rate = sys.argv[1], float(sys.argv[2])
x = numpy.random.default_rng(0).normal(size=(64, 4)).astype("float32")
y = x.sum(1)


def pause(*_):
    time.sleep(0.1)  # Real rounds take longer than printing them does.


def with_xgboost():
    import xgboost

    class Pause(xgboost.callback.TrainingCallback):
        after_iteration = pause

    train, valid, history = xgboost.DMatrix(x[:48], y[:48]), xgboost.DMatrix(x[48:], y[48:]), {}
    evals = [(train, "train"), (valid, "valid")]
    xgboost.train({"eta": rate}, train, 4, evals=evals, evals_result=history, callbacks=[Pause()])
    return history["valid"]["rmse"]


def with_lightgbm():
    import lightgbm

    train, history = lightgbm.Dataset(x[:48], y[:48]), {}
    callbacks = [lightgbm.log_evaluation(1), lightgbm.record_evaluation(history), pause]
    options = {"objective": "l2", "learning_rate": rate, "min_data_in_leaf": 2}
    lightgbm.train(options, train, 4, valid_sets=[train, lightgbm.Dataset(x[48:], y[48:])], callbacks=callbacks)
    return history["valid_1"]["l2"]


def with_keras():
    import keras

    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=pause)]
    return model.fit(x, y, batch_size=8, epochs=4, validation_data=(x, y), callbacks=callbacks).history["val_loss"]


def with_lightning():
    import lightning
    import torch

    history = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return (self.layer(batch)[:, 0] - batch.sum(1)).pow(2).mean()

        def validation_step(self, batch):
            history.append(self.training_step(batch).item())
            self.log("val_loss", history[-1], prog_bar=True)
            pause()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), rate)

    bar = lightning.pytorch.callbacks.TQDMProgressBar()
    trainer = lightning.Trainer(max_epochs=4, logger=False, enable_checkpointing=False, callbacks=[bar])
    trainer.fit(Model(), torch.utils.data.DataLoader(x, batch_size=32), torch.utils.data.DataLoader(x, batch_size=64))
    return history[1:]  # The first is the sanity check's.


def with_huggingface():
    import torch
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def forward(self, inputs, labels):
            time.sleep(0.01)
            return {"loss": (self.layer(inputs)[:, 0] - labels).pow(2).mean()}

    data = [{"inputs": row, "labels": row.sum()} for row in torch.tensor(x)]
    options = {"eval_strategy": "epoch", "save_strategy": "no", "report_to": "none", "use_cpu": True}
    arguments = transformers.TrainingArguments(
        "output", num_train_epochs=4, learning_rate=rate, logging_steps=3, **options
    )
    trainer = transformers.Trainer(Model(), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    return [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]


Path(f"truth-{sys.argv[2]}.json").write_text(json.dumps(globals()[f"with_{library}"]()))
