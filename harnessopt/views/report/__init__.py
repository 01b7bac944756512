"""The HTML report: one run on a single page, and the server that keeps it live.

`page.py` gathers the data and renders `templates/`. `file.py` and `server.py` are the commands
`report` and `view`. Most other files make the data of one section.
"""
