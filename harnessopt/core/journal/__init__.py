"""The append-only record of all that commands do, from which runs are resumed and reported.

`store.py` is the SQLite file, and `event.py` the base of typed events. `events.py`,
`run_events.py` and `result_events.py` list those of the engine, and `runs.py` rebuilds a run's
state from them.
"""
