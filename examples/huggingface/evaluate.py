"""`python evaluate.py model/checkpoint` prints a fetched model's validation loss."""

import sys

import torch
from classifier import data
from transformers import BertForSequenceClassification, default_data_collator

model = BertForSequenceClassification.from_pretrained(sys.argv[1]).eval()
with torch.no_grad():
    print(model(**default_data_collator(data.load("data", "validation", 200))).loss.item())
