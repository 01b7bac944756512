"""The rigging side, after EnvRigger: it wraps environments to make tasks easier or harder.

`rigger.py` observes a task, has a writer (`mined_writer.py`, `model_writer.py`) draft wrappers,
and keeps the first that `validate.py` accepts, as a rig (`files.py`). `distiller.py` turns the
episodes into skills for the harness.
"""
