"""What past runs found, kept in git for later ones."""
