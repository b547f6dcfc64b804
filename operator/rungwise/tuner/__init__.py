"""`rungwise.tune`: makes an ordinary Tuning of a Python function. Only trials unpickle it."""
