"""Replays searches over tables of real learning curves. See benchmarks/search/README.md."""
