import os

import keras
import numpy

import rungwise_trial as trial
from rungwise_trial.keras import RungwiseCallback

params = trial.params({"lr": 0.01, "unit": "epoch", "load": True, "always": True, "fits": 1})

keras.utils.set_random_seed(0)
inputs = numpy.random.randn(32, 4)
model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
decay = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)
savers = [keras.callbacks.ModelCheckpoint(os.environ["OUTPUT"] + "/best.keras")] if "OUTPUT" in os.environ else []
for _ in range(params["fits"]):
    model.compile(keras.optimizers.Adam(params["lr"]), "mse", metrics=[keras.metrics.MeanSquaredError("score")])
    callback = RungwiseCallback(params["unit"], save_every_report=params["always"])
    model.fit(
        inputs,
        inputs.sum(1),
        batch_size=8,
        epochs=4,
        shuffle=False,
        validation_data=(inputs, inputs.sum(1)),
        callbacks=[decay, *savers, callback],
        initial_epoch=callback.initial_epoch if params["load"] else 0,
    )
print("after training")
