"""The optional features. To remove one, delete its folder and its line here."""

NAMES = (
    "solve",
    "learn",
    "prune",
    "judge",
    "coevolve",
    "transfer",
    "train",
)
