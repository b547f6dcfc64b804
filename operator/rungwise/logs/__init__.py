"""Reads metrics from the text that an unchanged training script prints. Pure."""
