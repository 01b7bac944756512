"""The search: it finds edits on train tasks, and lands those that validation confirms.

Start with `loop.py`. An edit passes through the other files in this order:

- Proposing: `observe` runs the harness on train tasks, and `rounds` asks a proposer, with
  `lessons` from earlier runs and the advice from `reflect`. `candidates` commits each edit, once
  `privacy` and `user_text` have amended it.
- On train: `checks` and `leaks` refuse an edit for free. `probe` tries it on a few tasks, and one
  that gains joins the `line`. A `sweep` takes out those that break tasks or do nothing.
- On validation: `gate_schedule` says when the line meets the `gate`, and `verdicts` measures it
  there and on the regression suites. `vetoes` looks for `harm` to a label, a slice or a limit.
  `approval` holds back risky edits, and `candidates` lands the rest.
- Afterwards: `prune` removes what is not needed, `figures` reports what each edit gave, and
  `sealed` opens the test. `untested` does that for an earlier run that never got there.

All steps share a `context`. `plan` estimates a run before it begins, `objective` serves one that
minimizes an expense, `aim` one that raises a metric, and `division` deals a small suite into folds.
`scratch` searches away from the user's branch.
"""
