"""Moves files between this machine and a Tuning's volume."""
