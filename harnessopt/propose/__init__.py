"""Proposers: they read the evidence from train tasks, and write edits to the harness.

`base.py` has the protocol. The built-in proposers are `reflective/` (a model investigates),
`mined/` (rules, with no model), `editor.py` (a small model that can be trained), `command.py` and
`coding_agent.py` (outside programs). The other files are what they share.
"""
