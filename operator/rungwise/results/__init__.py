"""What results mean. Pure: no clock, no I/O, and nothing of how a trial runs."""
