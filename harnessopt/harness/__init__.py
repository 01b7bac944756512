"""Components, snapshots, and their history in git."""
