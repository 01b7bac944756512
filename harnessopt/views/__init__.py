"""How results and progress are shown, and the flags that commands share."""
