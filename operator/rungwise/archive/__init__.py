"""Optional object storage for whole logs, every report and the objects themselves."""
