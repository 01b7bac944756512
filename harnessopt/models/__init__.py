"""Model clients, and the budget that every call passes."""
