"""The loopback server through which outside agents reach models."""
