"""What an agent acts in: reset, step, verify."""
