"""Rows from JSONL, JSON, CSV, TSV and YAML files, each with its line."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import MEGABYTE, YamlFile, json_records, read_text

MAX_BYTES = 256 * MEGABYTE
MAX_YAML_BYTES = 8 * MEGABYTE
_HEADER_SEARCH_ROWS = 20
Rows = Iterator[tuple[int, Any]]


def column_name(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip("\ufeff").strip().casefold())


def read_rows(path: Path, input_column: str) -> Rows:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_rows(read_text(path, MAX_BYTES), path)
    if suffix in (".csv", ".tsv"):
        return _table_rows(read_text(path, MAX_BYTES), path, input_column)
    if suffix in (".yaml", ".yml"):
        return _yaml_rows(read_text(path, MAX_YAML_BYTES), path)
    raise InputError(f"{path}: a suite is a .jsonl, .json, .csv, .tsv or .yaml file")


def _json_rows(text: str, path: Path) -> Rows:
    for line, row in json_records(text, str(path)):
        if isinstance(row, dict) and isinstance(row.get("tasks"), list) and "input" not in row:
            yield from ((line, task) for task in row["tasks"])
        else:
            yield line, row


def _yaml_rows(text: str, path: Path) -> Rows:
    file, typed = YamlFile(text, str(path)), YamlFile(text, str(path), typed=True)
    wrapped = isinstance(file.data, dict)
    rows, typed_rows = (f.data.get("tasks") if wrapped else f.data or [] for f in (file, typed))
    if not isinstance(rows, list):
        raise InputError(f"{path}:1: expected a list of tasks, or `tasks:` with one")
    for number, (row, typed_row) in enumerate(zip(rows, typed_rows, strict=True)):
        if isinstance(row, dict):  # `target: 1.10` is text, but {price: 1.10} holds a number
            for key, value in typed_row.items():
                if isinstance(value, dict):
                    row[key] = value
        yield file.line(["tasks", number] if wrapped else [number]), row


def _table_rows(text: str, path: Path, input_column: str) -> Rows:
    csv.field_size_limit(MAX_BYTES)
    delimiter, header_row = _find_header(text, path, column_name(input_column))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = 1
    try:
        for number, cells in enumerate(reader):
            cells = [cell.strip() for cell in cells]
            names = list(map(column_name, cells))
            if number == header_row:
                header = names
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise InputError(f"{path}:{line}: the column '{twice[0]}' is given twice")
            elif header and any(cells) and names != header:
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{path}:{line}: {len(cells)} cells under {len(header)} columns; "
                        f"put quotes around text that holds {delimiter!r}"
                    )
                cells += [""] * (len(header) - len(cells))
                yield line, {k: cell or None for k, cell in zip(header, cells, strict=False) if k}
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: a quote is unbalanced or misplaced ({error})") from None


def _find_header(text: str, path: Path, wanted: str) -> tuple[str, int]:
    """The delimiter and row that show the input column. Titles may come before it."""
    found, seen = [], ["none"]
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text[:MEGABYTE]), delimiter=delimiter, skipinitialspace=True)
        for number, cells in enumerate(islice(rows, _HEADER_SEARCH_ROWS)):
            if wanted in map(column_name, cells):
                found.append((len(cells) == 1, number, delimiter))
            if number == 0 and (len(cells) > len(seen) or delimiter == ","):
                seen = cells
    if not found:
        raise InputError(
            f"{path}:1: no '{wanted}' column among: {', '.join(seen)[:200]}. Rename it, or name "
            "your columns in harness.yaml: suites: [{path: ..., input: NAME, target: NAME}]"
        )
    _, number, delimiter = min(found, key=lambda option: option[:2])
    return delimiter, number
