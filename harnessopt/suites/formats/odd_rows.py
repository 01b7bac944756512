"""The rows of a table of numbers that are no tasks: its totals, and a few with no number."""

import re
from collections.abc import Mapping
from typing import Any

from harnessopt.core.nouns import as_text
from harnessopt.core.text import one_line
from harnessopt.suites.formats.reading import Reading
from harnessopt.suites.scorers import targets
from harnessopt.suites.scorers.numbers import last_number

MOST_ODD = 0.2  # of the rows; with more, the targets are not numbers
_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand |sub-?)?totals?|sum|average|mean|totale|totaal|summe|gesamt|suma|razem|"
    r"toplam|итого|всего|合计|总计|合計|총계|합계)\W*"
)


def is_total(row: Mapping[Any, Any], given: object, target: object) -> bool:
    """Whether a row at a table's end sums up the others. `given` is its input."""
    cells = row.values() if given in (None, "") else [given]
    named = any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)
    return named and not any(map(str.isalpha, "" if target is None else as_text(target)))


def has_number(target: str) -> bool:
    return not target.startswith("#DIV/0") and last_number(target) is not None


def leave_out_non_numbers(reading: Reading) -> None:
    """Leave out the few tasks whose target is no number, and name them."""
    rows = list(zip(reading.rows, reading.sources, strict=True))
    odd = {
        task.id: f"line {line} ('{one_line(' '.join(targets(task)), 30)}')"
        for task, line, _ in reading.rows
        if not (task.obstacles or any(map(has_number, targets(task))))
    }
    if 0 < len(odd) <= MOST_ODD * len(rows):
        reading.rows = [row for row, _ in rows if row[0].id not in odd]
        reading.sources = [source for row, source in rows if row[0].id not in odd]
        named = one_line(", ".join(odd.values()), 400)
        reading.notes.append(f"left out {len(odd)} row(s) whose target is no number: {named}")
