"""Folds the reports of one trial into its status. Pure: no clock, no I/O, and nothing of how a trial runs."""
