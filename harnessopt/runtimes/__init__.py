"""What runs a harness on a task."""
