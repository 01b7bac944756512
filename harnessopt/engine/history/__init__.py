"""Reading back and undoing what runs did: `log`, `diff`, `show`, `revert`, `export` and more."""
