"""Summaries and chart data, for the terminal and the report."""
