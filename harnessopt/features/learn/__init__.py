"""`traces` and `learn`: reading other programs' logs, and improving the harness from them."""
