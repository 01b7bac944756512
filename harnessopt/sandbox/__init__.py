"""Confinement for commands that we did not write."""
