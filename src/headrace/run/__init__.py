"""The order of work: scans, windows, commits and comparisons."""
