"""Tasks, splits and scorers."""
