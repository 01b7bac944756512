"""The command line: a file for each subject, put together in `app.py`."""
