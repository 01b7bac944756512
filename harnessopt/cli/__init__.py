"""Commands and views."""
