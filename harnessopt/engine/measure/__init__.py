"""Measuring without changing anything: `eval` and `compare`."""
