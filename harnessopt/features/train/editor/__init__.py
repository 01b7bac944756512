"""The editor: the model that proposes edits, and reflects on them."""
