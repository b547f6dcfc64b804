"""The web page: `rungwise ui`, the chart's read-only copy of it, and the offline report."""
