"""Opening a harness directory, and setting up its models, caps and proposers."""
