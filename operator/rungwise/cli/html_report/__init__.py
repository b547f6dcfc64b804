"""The HTML report: one file, with its charts as inline SVG."""
