"""Rows from a grid of cells, under a header that titles may precede."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.limits import MEGABYTE
from harnessopt.suites.columns import column_name, is_assertion, is_header, likeliest

HEADER_SEARCH_ROWS = 20
MAX_CELL, MAX_COLUMNS = 16 * MEGABYTE, 16_384  # the latter is Excel's
UNKNOWN = 4  # the fit of a header in which no name is known
Rows = Iterator[tuple[int, Any]]
Grid = Iterable[tuple[int, Sequence[str]]]  # each row's line and cells


def find_header(top: Sequence[Sequence[str]], wanted: str | None) -> tuple[int, int]:
    """How well the likeliest header fits (0 is best), and its place among these first rows.

    With no `wanted` column, any names will do.
    """
    rows = [[cell.strip() for cell in cells if cell.strip()] for cells in top]
    fits = [(_fit(cells, wanted, len(top[n])), n) for n, cells in enumerate(rows) if cells]
    # A loose likeness counts only in the first row of its width: below that, rows are cases.
    fits = [
        (UNKNOWN if fit == 3 and any(len(one) >= len(rows[n]) for one in rows[:n]) else fit, n)
        for fit, n in fits
    ]
    fit, number = min(fits, default=(UNKNOWN, 0))
    if fit == UNKNOWN:  # a title has one cell
        number = next((n for n, cells in enumerate(rows) if len(cells) > 1), number)
    elif wanted and not any(map(is_assertion, rows[number])):
        # Under a header with other names, a cell that says "input" is a case's.
        above = [n for n in range(number) if len(rows[n]) >= len(rows[number]) > 1]
        if "target" not in map(column_name, rows[number]):
            number = next((n for n in above if is_header(rows[n])), number)
    return fit, number


def _fit(cells: Sequence[str], wanted: str | None, width: int) -> int:
    if any(map(is_assertion, cells)) or (wanted and column_name(wanted) in map(column_name, cells)):
        return int(width == 1)
    if not wanted or len(cells) < 2:
        return UNKNOWN
    if is_header(cells):
        return 2
    return 3 if likeliest(cells, "input") and likeliest(cells, "target") else UNKNOWN


def under_header(grid: Grid, header_row: int, path: Path, advice: str) -> Rows:
    """Each row by its columns' names as written. An empty cell is None."""
    header: list[str] = []
    names: list[str] = []
    for line, cells in islice(grid, header_row, None):
        if not header:
            header, names = [cell.strip() for cell in cells], list(map(column_name, cells))
            written = list(filter(None, names))
            if len(set(written)) < len(written):
                twice = next(name for name in written if written.count(name) > 1)
                raise InputError(f"{path}:{line}: the column '{twice}' is given twice")
        elif any(map(str.strip, cells)) and list(map(column_name, cells)) != names:
            if any(map(str.strip, cells[len(header) :])):
                raise InputError(
                    f"{path}:{line}: {len(cells)} cells under {len(header)} columns; {advice}"
                )
            filled = {n: cell for n, cell in enumerate(cells) if cell.strip()}
            yield line, {name: filled.get(n) for n, name in enumerate(header) if name}


def delimited_rows(text: str, path: Path, wanted: str | None) -> Rows:
    """The rows of CSV or TSV text, split at the delimiter that gives the best header."""
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    delimiters = ",;\t|"
    if declared := re.match(r'(?i)"?sep=([^\n"])"?[,;\t]*(?=\n)', text):  # Excel's own first line
        text, delimiters = text[declared.end() :], declared[1]
    options = []
    for order, delimiter in enumerate(delimiters):
        rows = csv.reader(io.StringIO(text[:MEGABYTE]), delimiter=delimiter, skipinitialspace=True)
        top = [cells[:MAX_COLUMNS] for cells in islice(rows, HEADER_SEARCH_ROWS)]
        fit, number = find_header(top, wanted)
        if fit == UNKNOWN and top:
            first = next((n for n, cells in enumerate(top) if any(cells)), 0)
            # One column, some of whose cells hold the delimiter, has no title above it.
            even = len({len(cells) for cells in top[number:-1] or top[number:] if any(cells)}) == 1
            number = number if even and (wanted or len(top) > number + 2) else first
            options.append((fit, len(top[number]) < 2, number, order))
        else:
            options.append((fit, False, number, order))
    *_, number, order = min(options)
    advice = f"put quotes around text that holds {delimiters[order]!r}"
    return under_header(_cells(text, delimiters[order], path), number, path, advice)


def _cells(text: str, delimiter: str, path: Path) -> Grid:
    lines = (
        found[0] for found in re.finditer(r".+\n?|\n", text)
    )  # StringIO takes 4 bytes a letter
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"{path}:{line}: more than {MAX_COLUMNS:,} columns")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"a quote is unbalanced or misplaced ({error})"
        if "field limit" in str(error):
            cause = f"a cell is longer than {MAX_CELL:,} characters, or a quote is unbalanced"
        raise InputError(f"{path}:{line}: {cause}") from None
