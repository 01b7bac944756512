"""Input past each limit: the command that reads it, its file, its content, and the refusal."""

import io
import json
import zipfile
from pathlib import Path

MB = 2**20
SUITE, HARNESS, LOG = "suite", "harness", "log"


def alias_bomb(leaf="x", levels=12):
    lines = (f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, levels))
    return f"a0: &a0 {leaf}\n{''.join(lines)}"


def merge_bomb():
    lines = (f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 12))
    return f"a0: &a0 {{a: b}}\n{''.join(lines)}"


def tasks_yaml():
    return "".join(f"- {{input: Question {n} {'word ' * 30}, target: b}}\n" for n in range(40_000))


def huge(before, megabytes, after="", filler=b"a"):
    """With an emoji, for which Python would hold every character in four bytes."""
    return [f"{before}\U0001f600".encode(), *[filler * (MB // len(filler))] * megabytes, after]


def archive(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip:
        for name, parts in members.items():
            with zip.open(name, "w") as member:
                member.writelines(parts)
    return packed.getvalue()


def workbook(rows):
    import openpyxl

    openpyxl.Workbook().save(empty := io.BytesIO())
    members = {
        name: [zipfile.ZipFile(empty).read(name)] for name in zipfile.ZipFile(empty).namelist()
    }
    sheet = members["xl/worksheets/sheet1.xml"][0]
    start, end = sheet[: sheet.index(b"<sheetData")], b"</sheetData></worksheet>"
    return archive(members | {"xl/worksheets/sheet1.xml": [start, b"<sheetData>", *rows, end]})


def parquet():
    import pyarrow.parquet

    table = pyarrow.table({"input": pyarrow.nulls(51_000_000, pyarrow.bool_())})
    pyarrow.parquet.write_table(table, packed := io.BytesIO())
    return packed.getvalue()


DEEP, LINE, VALUES = "nested more than 100", "the line is longer than 64 MB", "expands to more"
ROW, NESTED = '{"input": "a", "target": "b"}\n', "[" * 200_000
KEY = "a." * 400_000 + "b = 1"
# Quick to make and to refuse, so the tests try them all.
SMALL = {
    "YAML alias bomb": (SUITE, "t.yaml", alias_bomb, VALUES),
    "YAML merge bomb": (SUITE, "t.yaml", merge_bomb, VALUES),
    "YAML bomb of long text": (SUITE, "t.yaml", lambda: alias_bomb("x" * 99_999, 6), "characters"),
    "YAML alias of itself": (SUITE, "t.yaml", lambda: "a: &a [*a]", DEEP),
    "YAML nesting": (SUITE, "t.yaml", lambda: NESTED, DEEP),
    "YAML nesting by aliases": (
        SUITE,
        "t.yaml",
        lambda: f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}",
        DEEP,
    ),
    "YAML line of 7 MB": (SUITE, "t.yaml", lambda: huge("- input: ", 7), "a value is longer"),
    "JSON nesting": (SUITE, "t.jsonl", lambda: ROW + '{"a":' * 200_000, DEEP),
    "JSON input of 5 MB": (SUITE, "t.jsonl", lambda: huge('{"input": "', 5, '"}'), "is longer"),
    "CSV columns": (SUITE, "t.csv", lambda: "input," + "a," * MB, "16,384 columns"),
    "CSV open quote": (
        SUITE,
        "t.csv",
        lambda: huge('input\n"', 17, "", b"a" * 63 + b"\n"),
        "a cell",
    ),
    "TOML key": (SUITE, "t/task.toml", lambda: KEY, DEEP),
    "harness.yaml alias bomb": (HARNESS, "harness.yaml", alias_bomb, VALUES),
    "harness.yaml nesting": (HARNESS, "harness.yaml", lambda: NESTED, DEEP),
    "harness.yaml size": (HARNESS, "harness.yaml", lambda: huge("a: ", 2), "limit of 1 MB"),
    "retrieval.yaml size": (HARNESS, "memory/retrieval.yaml", lambda: huge("k: ", 9), "of 8 MB"),
    "examples nesting": (HARNESS, "memory/examples.jsonl", lambda: NESTED, DEEP),
    "log nesting": (LOG, "log.json", lambda: NESTED, DEEP),
    "JSON line of 65 MB": (SUITE, "t.jsonl", lambda: huge(ROW + '{"input": "', 65), f":2: {LINE}"),
    "log line of 65 MB": (LOG, "log.jsonl", lambda: huge('{"a": "', 65), LINE),
}
LARGE = {
    "YAML nesting after 7 MB": (SUITE, "t.yaml", lambda: tasks_yaml() + f"- {NESTED}", DEEP),
    "JSON line of 250 MB": (SUITE, "t.jsonl", lambda: huge('{"input": "', 250, '"}'), LINE),
    "JSON input of 60 MB": (SUITE, "t.jsonl", lambda: huge('{"input": "', 60, '"}'), "is longer"),
    "JSON of 300 MB": (SUITE, "t.jsonl", lambda: huge('{"input": "', 300), "limit of 256 MB"),
    "CSV line of 250 MB": (SUITE, "t.csv", lambda: huge("input\n", 250), LINE),
    "too many tasks": (SUITE, "t.jsonl", lambda: ROW * 1_000_000, "200,000 tasks"),
    "xlsx bomb": (SUITE, "t.xlsx", lambda: workbook([b" " * MB] * 200), "unpacks to more"),
    "xlsx cells": (
        SUITE,
        "t.xlsx",
        lambda: workbook(b'<row r="%d"><c r="XFD%d"/></row>' % (n, n) for n in range(1, 999)),
        "5,000,000 cells",
    ),
    "Parquet values": (SUITE, "t.parquet", parquet, "50,000,000 values"),
    "harness of 100 MB": (HARNESS, "system.md", lambda: huge("", 100), "passes 64 MB"),
    "log line of 250 MB": (LOG, "log.jsonl", lambda: huge('{"a": "', 250, '"}'), LINE),
    "log archive bomb": (
        LOG,
        "log.eval",
        lambda: archive({"header.json": [b" " * MB] * 300}),
        "unpacks to more",
    ),
}


def prepared(folder: Path, reader, name, content):
    """Writes a harness and the file. Returns the arguments of the command that reads it."""
    suite = name.split("/")[0] if reader == SUITE else "tasks.jsonl"
    files = {
        "harness.yaml": json.dumps({"suites": [suite]}),
        "system.md": "Hi.",
        "tasks.jsonl": ROW,
    }
    for path, given in (files | {name: content()}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as file:
            parts = given if isinstance(given, list) else [given]
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
    return [
        *(["traces", str(folder / name)] if reader == LOG else ["check", str(folder)]),
        "--json",
    ]
