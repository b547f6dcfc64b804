import tempfile

from classifier import data
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

import rungwise_trial as trial
from rungwise_trial.huggingface import RungwiseCallback

params, folder = trial.params(defaults={"learning_rate": 1e-3}), trial.data_dir("train", default="data")
set_seed(trial.seed())
arguments = TrainingArguments(
    tempfile.mkdtemp(), num_train_epochs=4, eval_strategy="epoch", save_total_limit=1, report_to="none", **params
)
trainer = Trainer(
    BertForSequenceClassification(BertConfig.from_json_file("config.json")),
    arguments,
    train_dataset=data.load(folder, "train", 400),
    eval_dataset=data.load(folder, "validation", 200),
    callbacks=[RungwiseCallback()],
)
trainer.train(resume_from_checkpoint=trial.restore_from())
