"""Reading suites and settings as people save them."""

import contextlib
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Task
from harnessopt.engine.project.settings import load_config
from harnessopt.suites.suite import load_suites
from harnessopt.suites.tasks import fingerprint, split_at
from tests.conftest import SHARED

EXPECTED = [("Café, please", "007"), ("Two\nlines", "no")]
JSONL = '{"input": "Café, please", "target": "007"}\n{"input": "Two\\nlines", "target": "no"}\n'
CSV = 'input,target\n"Café, please",007\n"Two\nlines",no\n'


def load(folder, name, content, **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_suites(Config(suites=[{"path": name, **settings}]), folder)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", JSONL),
        ("t.jsonl", "\ufeff\r\n" + JSONL.replace("}\n", "}\r\n\r\n")),
        ("t.jsonl", JSONL.encode("utf-16")),
        ("t.json", json.dumps([json.loads(row) for row in JSONL.splitlines()], indent=2)),
        ("t.csv", CSV),
        ("t.csv", f"```csv\n{CSV}```\n"),
        ("t.CSV", CSV.replace("\n", "\r\n").encode("cp1252")),
        ("t.csv", 'My cases\n\n Input ;TARGET;\nCafé, please;007;\n;;\n"Two\nlines";no;\n'),
        ("t.tsv", 'input\ttarget\nCafé, please\t007\n"Two\nlines"\tno'.encode("utf-16")),
        (
            "t.yaml",
            "- {input: 'Café, please', target: 007}\n- input: |\n    Two\n    lines\n  target: no",
        ),
        (
            "t.yml",
            'tasks:\n- {input: "Café, please", target: 007}\n- {input: "Two\\nlines", target: no}',
        ),
    ],
)
def test_every_form_gives_the_same_tasks(tmp_path, name, content):
    assert [(task.input, task.target) for task in load(tmp_path, name, content).tasks] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", JSONL + '{"input": "x",\n', "t.jsonl:3: not valid JSON"),
        ("t.jsonl", JSONL + '{"input": "x"}', "t.jsonl:3: no target"),
        ("t.jsonl", '{"thing": "x"}', "t.jsonl:1: no 'input' column among: thing"),
        ("t.jsonl", '{"input": "x", "target": NaN}', "t.jsonl:1: no target"),
        ("t.jsonl", '{"input": "x", "target": "y", "split": "tset"}', "did you mean 'test'"),
        (
            "t.jsonl",
            '{"id": 1, "input": "x", "target": "y"}\n' * 2,
            ":2: the id '1' is already used on line 1",
        ),
        ("t.jsonl", '{"input": [{"role": "user"}], "target": "y"}', ":1: each message needs"),
        ("t.jsonl", '{"input": ' + "[" * 100_000, ":1: nested"),
        ("t.jsonl", "\n", "has no tasks"),
        ("t.jsonl", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("t.csv", CSV + "a,b,c\n", "t.csv:5: 3 cells under 2 columns"),
        ("t.csv", CSV + '"open,b\nc,d\n', "t.csv:5: a quote"),
        ("t.csv", "this,that\na,b\n", "no 'input' column among: this, that"),
        ("t.csv", b"PK\x03\x04\x00", "not a text file"),
        ("t.yaml", "- input: a\n  target: b\n- input: [\n", "t.yaml:4: not valid YAML"),
        ("t.yaml", "- input: a\n  target: b\n- input: c\n", "t.yaml:3: no target"),
        ("t.yaml", "&a [*a]", "nested"),
        ("t.txt", "", "a suite is a .jsonl"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_names_the_file_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, name, content)
    assert message in str(caught.value)


def test_an_alias_bomb_and_a_huge_file_are_refused(tmp_path):
    levels = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
    with pytest.raises(InputError, match="expands"):
        load(tmp_path, "t.yaml", "a0: &a0 x\n" + levels)
    with (tmp_path / "t.jsonl").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="limit of 256 MB"):
        load_suites(Config(suites=["t.jsonl"]), tmp_path)


def test_numbers_inside_a_yaml_structure_stay_numbers(tmp_path):
    suites = load(
        tmp_path, "t.yaml", "- {input: a, target: {n: 2, ok: true, zip: 007}}", scorer="json"
    )
    assert suites.tasks[0].target == {"n": 2, "ok": True, "zip": "007"}


@given(
    st.sampled_from(["t.jsonl", "t.csv", "t.yaml"]),
    st.lists(st.sampled_from([*'{}[]",:-\n\t &*!?', "input", "target", "é", "1"])),
)
def test_any_text_gives_tasks_or_an_input_error(tmp_path_factory, name, pieces):
    with contextlib.suppress(InputError):
        assert load(tmp_path_factory.getbasetemp(), name, "".join(pieces)).tasks


def test_splits_are_stable_and_near_40_30_30():
    def hashed_split(text):
        return split_at(fingerprint(Task("", text)))

    shares = Counter(hashed_split(f"task {n}") for n in range(5000))
    assert [round(shares[split] / 500) for split in ("train", "validation", "test")] == [4, 3, 3]
    # Users' sealed tests depend on these never changing.
    assert [hashed_split(text) for text in "abcdef"] == [
        "train",
        "validation",
        "test",
        "train",
        "test",
        "train",
    ]


def test_duplicate_inputs_stay_in_one_split(tmp_path):
    rows = "input,target,split\nHello there,a,test\nhello  THERE!,a,train\nHello there,a,\n"
    suites = load(tmp_path, "t.csv", rows)
    assert {task.split for task in suites.tasks} == {"train"}
    assert len({task.id for task in suites.tasks}) == 3
    assert "another split" in suites.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: x\nsuits: []\n", ":2: unknown key 'suits'; did you mean 'suites'"),
        ("model:\n  name: x\n  max_token: 5\n", ":3: model: unknown key 'max_token'; did you mean"),
        ("budget:\n  max_cost: -1\n", ":2: budget.max_cost"),
        ("budget: {max_cost: nan}\n", ":1: budget.max_cost"),
        ("frozen:\n- memory\n- guardrail\n", ":3: frozen: unknown component 'guardrail'"),
        ("budget: {max_cost: 1}\nbudget: {}\n", ":2: 'budget' is given twice"),
        ("model:\n\tname: x\n", ":2: not valid YAML"),
        ("version: 2\n", "newer harnessopt"),
        ("- a\n", "expected `key: value`"),
    ],
)
def test_bad_settings_name_the_line(tmp_path, text, message):
    (tmp_path / "harness.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError) as caught:
        load_config(tmp_path)
    assert message in str(caught.value)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public datasets in ../shared are absent")
@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("snips/train.jsonl", {}),
        ("banking77/test.csv", {"input": "text", "target": "category", "scorer": "choice"}),
    ],
)
def test_public_datasets_sorted_by_label_put_every_label_in_every_split(path, settings):
    suites = load_suites(Config(suites=[{"path": path, **settings}]), SHARED / "tasks")
    labels = {task.target for task in suites.tasks}
    assert all(
        {t.target for t in suites.split(s)} == labels for s in ("train", "validation", "test")
    )
