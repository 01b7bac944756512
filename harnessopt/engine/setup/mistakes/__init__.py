"""The usual mistakes in a new harness, which `check` finds with no model call."""
