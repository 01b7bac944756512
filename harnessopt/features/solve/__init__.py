"""`solve`: refining the harness for one task (Harness²)."""
