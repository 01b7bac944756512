"""Results as CSV for a spreadsheet, a row for each rollout."""

import csv
from collections.abc import Callable, Iterable
from typing import TextIO

from harnessopt.core.escapes import spreadsheet_cell
from harnessopt.core.journal.rollouts import RolloutRecord
from harnessopt.core.nouns import count_tokens, count_trace

COLUMNS = (
    *("task", "split", "candidate", "trial", "score", "input", "target", "output", "feedback"),
    *("error", "cost", "input_tokens", "output_tokens", "steps", "tool_calls", "invalid_actions"),
    *("verifier_failures", "reused", "trace", "run", "model", "time"),
)


def write(
    records: Iterable[RolloutRecord], file: TextIO, target_of: Callable[[RolloutRecord], str]
) -> None:
    file.write("\ufeff")  # without it, Excel takes the file for the system's legacy encoding
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for one in records:
        row = vars(one) | count_trace(one.events) | {"input": one.input, "time": one.ended}
        row["input_tokens"], row["output_tokens"] = count_tokens(one.events)
        row["target"] = target_of(one)
        writer.writerow(_cell(row[name]) for name in COLUMNS)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.10f}".rstrip("0").rstrip(".")
    return spreadsheet_cell(value) if isinstance(value, str) else value
