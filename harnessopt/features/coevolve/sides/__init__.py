"""The sides other than rigging, a file each, and what some of them are built from.

`user` and `critic` share `league.py`, and `user` has `styles.py`. `feedback` reads `labels.py`.
`mechanism` edits what `tuning.py` allows, and is scored by `searches.py`.
"""
