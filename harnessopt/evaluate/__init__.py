"""Rollouts over tasks: concurrent, cached and journalled."""
