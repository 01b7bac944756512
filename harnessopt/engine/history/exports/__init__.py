"""Rollouts in the formats that other tools read."""
