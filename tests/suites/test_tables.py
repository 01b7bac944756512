"""Tables with other names for their columns, workbooks and Parquet."""

import contextlib
import datetime
import io
import sys
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.errors import InputError
from harnessopt.engine.project.settings import load_config
from tests.suites.test_suites import CSV, EXPECTED, load


def pairs(suites):
    return [(task.input, task.target) for task in suites.tasks]


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\nhi,yo\n",
        "Question,Category,Answer\nhi,greeting,yo\n",
        "Customer message;Actual output;Expected output\nhi;no;yo\n",
        "question_id,userQuery,Correct label,label type\n1,hi,yo,short\n",
        "Test questions, with expected answers\n\ntext\tlabel\nhi\tyo\n",
        "Question,Bot answer,Should be\nhi,no,yo\n",
        "Question,GPT-4 output,Desired bot response\nhi,no,yo\n",
        "Frage,label\nhi,yo\n",
        "Frage,target\nhi,yo\n",
        "input,ideal\nhi,yo\n",
        "question,answer\nhi,yo\nwhat goes in?,input\n",
    ],
)
def test_columns_are_guessed_where_clear_and_that_is_said(tmp_path, text):
    suites = load(tmp_path, "t.csv", text)
    assert pairs(suites)[0] == ("hi", "yo")
    assert suites.warnings[0].startswith("t.csv: took '")


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("prompt,question,answer\na,b,c\n", {}, "could be 'prompt' or 'question'.*--input-column"),
        ("text,label,answer\na,b,c\n", {}, "could be 'label' or 'answer'.*--target-column"),
        ("text,Current answer\na,b\n", {}, "no 'target' column among: text, Current answer"),
        ("text,notes\na,b\n", {}, "no 'target' column among: text, notes"),
        ("My cases\nFrage;Antwort\na;b\n", {}, "among: Frage, Antwort.*input: NAME, target: NAME"),
        ("Ticket #,Word,Team (correct),By\n7,a,b,c\n", {}, "no 'input' column among: Ticket #"),
        ("Ticket,Said,Label,By\nT-7,it is late,b,c\n", {}, "could be 'Said'.*--input-column"),
        ("text,label\na,b\n", {"input": "txt"}, "no 'txt' column among: text, label"),
    ],
)
def test_unclear_columns_are_asked_for(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, "t.csv", text, **settings)


@pytest.mark.parametrize("first", ["Ticket,T-1042", "Ticket #,1042", "Email,a@example.invalid"])
def test_a_column_of_references_is_not_taken_for_the_input(tmp_path, first):
    name, cell = first.split(",")
    suites = load(tmp_path, "t.csv", f"{name},Said,Label\n{cell},it is late,yo\n")
    assert pairs(suites) == [("it is late", "yo")]


def test_a_guess_gives_the_tasks_of_naming_the_columns(tmp_path):
    text = "Text,Label,Source\nhi,yo,web\n"
    guessed = load(tmp_path, "t.csv", text)
    assert guessed.tasks == load(tmp_path, "t.csv", text, input="text", target="label").tasks
    assert "the agent is not shown Source" in guessed.warnings[0]


def test_a_suite_that_needs_no_target_keeps_its_fields(tmp_path):
    (task,) = load(tmp_path, "t.csv", "input,answer\nhi,yo\n", scorer={"judge": "Kind?"}).tasks
    assert (task.target, task.metadata) == (None, {"answer": "yo"})


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode("utf-16-le"),
        CSV.encode("utf-16-be"),
        'sep=;\r\ninput;target\r\nCafé, please;007\r\n"Two\nlines";no\r\n',
        'sep=~\ninput~target\nCafé, please~007\n"Two\nlines"~no\n',
    ],
)
def test_unmarked_utf16_and_a_declared_delimiter(tmp_path, content):
    assert pairs(load(tmp_path, "t.csv", content)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_settings_in_any_encoding(tmp_path, encoding):
    text = "suites:\r\n- {path: café.csv, target: no, sheet: 007}\r\n"
    (tmp_path / "harness.yaml").write_bytes(text.encode(encoding))
    (suite,) = load_config(tmp_path).suites
    assert (suite.path, suite.target, suite.sheet) == ("café.csv", "no", "007")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("harness.yaml", "model:\xa0m\nsuites: [a]\n", "line 1 has a no-break space"),
        ("Harness.YAML.txt", "", "rename it to harness.yaml"),
    ],
)
def test_settings_that_only_look_right(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        load_config(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("t.csv", "input,target\nhi,cafe\u0301\n", "a separate accent"),
        ("t.json", '// Ours\n[{"input": "hi", "target": "a\xa0b"}]', "a no-break space"),
        ("t.csv", "question,Expected\nhi,contains: yo\n", "name the column __expected"),
    ],
)
def test_targets_that_only_look_right(tmp_path, name, text, note):
    assert note in load(tmp_path, name, text).warnings[-1]


def workbook(edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def rewritten(data, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return saved.getvalue()


HEADER = ["input", "target"]


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    shown = [
        (7, "000", "007"),
        (12345678, "00000\\-0000", "01234-5678"),
        (0.1 + 0.2, "General", "0.3"),
        (3.0, "General", "3"),
        (0.125, "0%", "13%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (2.5, "0.00_);(0.00)", "2.50"),
        (0, "General", "0"),
        (False, "General", "FALSE"),
        (datetime.date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        ("no", "@", "no"),
    ]

    def style(book):
        for row, (_, form, _) in enumerate(shown, 4):
            book["Cases"].cell(row, 3).number_format = form
        book["Cases"].merge_cells("A1:C1")

    rows = [["My cases"], [], [None, " Input", "TARGET "]]
    rows += [[None, f"case {n}", value] for n, (value, _, _) in enumerate(shown)]
    suites = load(tmp_path, "t.xlsx", workbook(style, Notes=[["Read me"]], Cases=rows))
    assert [task.target for task in suites.tasks] == [text for *_, text in shown]
    assert "read the sheet 'Cases', and not: Notes" in suites.warnings[0]
    assert "C12 is read as 'FALSE'" in suites.warnings[1]


def test_merged_cells_and_formulas(tmp_path):
    rows = [HEADER, ["a", "yes"], ["b"], ["c", "=1+1"]]
    data = workbook(lambda book: book["S"].merge_cells("B2:B3"), S=rows)
    with pytest.raises(InputError, match=r"t\.xlsx:4: the formula in B4 has no result"):
        load(tmp_path, "t.xlsx", data)
    saved = rewritten(rewritten(data, b"<v />", b"<v>2</v>"), b"<v></v>", b"<v>2</v>")
    assert pairs(load(tmp_path, "t.xlsx", saved)) == [("a", "yes"), ("b", "yes"), ("c", "2")]


def test_one_of_several_sheets_is_named(tmp_path):
    data = workbook(Old=[HEADER, ["a", "1"]], New=[HEADER, ["b", "#N/A"]])
    assert pairs(load(tmp_path, "t.xlsx", data, sheet="Old")) == [("a", "1")]
    for settings, message in (
        ({}, "several sheets could hold the tasks: Old, New.*sheet: NAME"),
        ({"sheet": "old"}, "no sheet 'old'; it has: Old, New"),
        ({"sheet": "New"}, ":2: the cell B2 holds the error #N/A"),
    ):
        with pytest.raises(InputError, match=message):
            load(tmp_path, "t.xlsx", data, **settings)


def test_a_workbook_that_would_fill_the_memory_does_not(tmp_path, monkeypatch):
    data = workbook(lambda book: book["S"].merge_cells("B2:B3"), S=[HEADER, ["a", "y"], ["b"]])
    assert len(load(tmp_path, "t.xlsx", rewritten(data, b"B2:B3", b"B2:XFD1048576")).tasks) == 2
    monkeypatch.setattr("harnessopt.suites.workbook.MAX_UNPACKED", 2**20)
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        load(tmp_path, "t.xlsx", rewritten(data, b"<sheetData>", b"<sheetData>" + b" " * 2**21))


SOUND = workbook(S=[HEADER, ["a", "b"]])


@given(st.integers(0, len(SOUND)), st.binary(max_size=4))
def test_a_damaged_workbook_gives_tasks_or_an_input_error(tmp_path_factory, place, noise):
    damaged = SOUND[:place] + noise + SOUND[place + 4 :]
    with contextlib.suppress(InputError):
        assert pairs(load(tmp_path_factory.getbasetemp(), "t.xlsx", damaged)) == [("a", "b")]


def test_parquet(tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = {"question": [[{"role": "user", "content": "hi"}]], "answer": ["007"]}
    table |= {"seen": [datetime.date(2024, 2, 1)], "rank": [float("nan")]}
    parquet.write_table(arrow.table(table), saved := io.BytesIO())
    (task,) = load(tmp_path, "t.parquet", saved.getvalue()).tasks
    assert (task.text, task.target) == ("hi", "007")
    assert task.metadata == {"seen": "2024-02-01", "rank": None}
    with pytest.raises(InputError, match="not a readable Parquet file"):
        load(tmp_path, "t.parquet", saved.getvalue()[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="`parquet` extra"):
        load(tmp_path, "t.parquet", saved.getvalue())
