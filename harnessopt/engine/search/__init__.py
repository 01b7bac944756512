"""The loop, the gate and the sealed test."""
