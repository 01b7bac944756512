"""The other side moves too: environments, counterparts, the optimizer; and the controls."""
