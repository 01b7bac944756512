"""Starting or resuming a search: `run`."""
