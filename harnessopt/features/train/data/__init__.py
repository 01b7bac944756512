"""What an editor learns from.

`history.py` retells a journal's runs as decisions (`source.py`), each answer with its reward
(`rewards.py`). `datasets.py` turns decisions into rows.
"""
