"""`prune` and `ablate`: finding what a harness can do without."""
