"""Copies results into other tools. Each reads what is there already, so an export can be repeated."""
