"""Evidence in, edits out."""
