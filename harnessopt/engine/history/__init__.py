"""`show`, `blame` and `export`: reading back what was recorded."""
