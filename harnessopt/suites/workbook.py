"""An xlsx workbook's cells, as the spreadsheet shows them."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import read_bytes
from harnessopt.core.limits import MEGABYTE
from harnessopt.suites.tables import HEADER_SEARCH_ROWS, UNKNOWN, Rows, find_header, under_header

MAX_UNPACKED = 128 * MEGABYTE
MAX_CELLS = 5_000_000
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")


@dataclass
class _Sheet:
    name: str
    rows: list[list[str]] = field(default_factory=list)
    spans: list[tuple[int, int, int, int]] = field(default_factory=list)  # of merged cells
    faults: list[tuple[int, str]] = field(default_factory=list)
    retyped: list[tuple[int, str]] = field(default_factory=list)  # dates and booleans


def workbook_rows(path: Path, wanted: str | None, name: str | None, notes: list[str]) -> Rows:
    """The rows of the named sheet, or else of the one that has a header."""
    sheets = _read(path, name)
    headers = {one.name: find_header(one.rows[:HEADER_SEARCH_ROWS], wanted) for one in sheets}
    fitting = [one for one in sheets if headers[one.name][0] < UNKNOWN] or sheets
    if len(fitting) > 1:
        raise InputError(
            f"{path}: several sheets could hold the tasks: {', '.join(s.name for s in fitting)}. "
            "List each one that does in harness.yaml: suites: [{path: ..., sheet: NAME}]"
        )
    for sheet in fitting:
        header = headers[sheet.name][1]
        if others := [one.name for one in sheets if one is not sheet]:
            notes.append(f"read the sheet '{sheet.name}', and not: {', '.join(others)}")
        for row, fault in sheet.faults:
            if row > header:
                raise InputError(f"{path}:{row}: {fault}")
        if retyped := [what for row, what in sheet.retyped if row > header]:
            notes.append(
                f"{len(retyped)} cell(s) hold a date or a boolean: {retyped[0]}. "
                "For another spelling, format them as text"
            )
        _fill_merged(sheet, header)
        yield from under_header(enumerate(sheet.rows, 1), header, path, "give each a header")


def _fill_merged(sheet: _Sheet, header: int) -> None:
    """Copy a cell that is merged down into each of its rows that holds anything else."""
    for left, top, _, bottom in sheet.spans:
        first = sheet.rows[top - 1][left - 1 : left] if header + 1 < top <= len(sheet.rows) else []
        for cells in filter(any, sheet.rows[top:bottom] if first else []):
            cells += [""] * (left - len(cells))
            cells[left - 1] = first[0]


def _read(path: Path, name: str | None) -> list[_Sheet]:
    """The named sheet, or else those that are visible and not empty."""
    import openpyxl

    data = read_bytes(path, MAX_UNPACKED)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"{path}: unpacks to more than {MAX_UNPACKED // MEGABYTE} MB")

            def book(values: bool) -> Any:
                return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values)

            with closing(book(True)) as shown, closing(book(False)) as written:
                names = [one.title for one in shown.worksheets]
                if name is None:
                    names = [one for one in names if shown[one].sheet_state == "visible"]
                elif name not in names:
                    raise InputError(f"{path}: no sheet '{name}'; it has: {', '.join(names)}")
                sheets = [_sheet(shown[n], written[n], path) for n in ([name] if name else names)]
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the zip and XML parsers
        raise InputError(
            f"{path}: not a readable xlsx workbook ({str(error)[:200]}). If it has a password or "
            "another format, save it again as .xlsx or .csv"
        ) from None
    return [sheet for sheet in sheets if any(map(any, sheet.rows))]


def _sheet(shown: Any, written: Any, path: Path) -> _Sheet:
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.utils.cell import range_boundaries

    sheet = _Sheet(shown.title)
    with shown._get_source() as source:  # loaded whole, a merged range could fill the memory
        markup = source.read()
    if markup.count(b"<c ") > MAX_CELLS:
        raise _too_many_cells(shown, path)
    spans: list[Any] = [range_boundaries(span.decode()) for span in _MERGED.findall(markup)]
    rows = _rows(written, path) if _FORMULA.search(markup) else ()
    formulas = {cell.coordinate for cells in rows for cell in cells if cell.data_type == "f"}
    for number, cells in enumerate(_rows(shown, path), 1):
        sheet.rows.append(texts := [""] * len(cells))
        for cell in (cell for cell in cells if cell is not EMPTY_CELL):
            texts[cell.column - 1] = text = _text(cell)
            place = cell.coordinate
            if cell.data_type == "e":
                sheet.faults.append((number, f"the cell {place} holds the error {text}"))
            elif cell.value is None and cell.data_type != "str" and place in formulas:
                advice = "open the file in a spreadsheet program and save it"
                sheet.faults.append((number, f"the formula in {place} has no result; {advice}"))
            elif cell.data_type in ("d", "b"):
                sheet.retyped.append((number, f"{place} is read as '{text}'"))
    if sum(left * len(sheet.rows[top:bottom]) for left, top, _, bottom in spans) > MAX_CELLS:
        raise InputError(f"{path}: more than {MAX_CELLS:,} merged cells")
    sheet.spans = spans
    return sheet


def _rows(sheet: Any, path: Path) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state too small a size
    count = 0
    for cells in sheet.iter_rows():
        if (count := count + len(cells) + 1) > MAX_CELLS:
            raise _too_many_cells(sheet, path)
        yield cells


def _too_many_cells(sheet: Any, path: Path) -> InputError:
    return InputError(f"{path}: the sheet '{sheet.title}' has over {MAX_CELLS:,} cells")


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    text = "" if value is None else str(value)
    return re.sub(r"(?:_x000D_|\r)\n?", "\n", text)


def _number(value: float, form: str) -> str:
    """A number with the leading zeros, decimals, separators and symbols of a plain format."""
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    form = re.sub(r"\[\$([^-\]]*)[^\]]*\]", r"\1", form.split(";")[0])
    form = re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", form)
    if (mask := re.fullmatch(r"[0 ()-]+", form)) and plain.isdecimal():  # 00000-0000
        digits = list(plain.zfill(form.count("0")))
        text = "".join(digits.pop() if mark == "0" else mark for mark in reversed(mask[0]))
        return "".join(digits) + text[::-1]
    if not (parts := re.fullmatch(r"([^#0?@]*)([#,]*0+)(?:\.(0{1,30}))?([^#0?@,.]*)", form)):
        return plain
    before, whole, decimals, after = parts.groups("")
    number = abs(Decimal(plain)) * (100 if "%" in before + after else 1)
    number = number.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP, Context(prec=400))
    width = whole.count("0") + len(decimals) + bool(decimals)
    return f"{'-' * (value < 0)}{before}{number:0{width}{',' * (',' in whole)}f}{after}"
