"""Other tools' suites, read as they are: public examples, Inspect, OpenAI Evals and folders."""

import json

import pytest

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import digest
from harnessopt.suites.suite import load_suites
from tests.conftest import SHARED
from tests.suites.test_suites import load
from tests.support.scripted import question_of

INDEX = SHARED / "INDEX.json"
PUBLIC = [
    one
    for one in (json.loads(INDEX.read_text()) if INDEX.exists() else ())
    if one["kind"] == "evalfile"
]
CANNOT_RUN = {
    "harbor-mcp-tools": "the MCP server mcp-server",
    "harbor-multi-step": "a task of 3 steps (scaffold, implement, document)",
    "harbor-simple-task": "a task with no verifier: tests/test.sh is missing",
    "openai-evals-chinese-typos/data/chinese_typos/samples.jsonl": "a row with no `ideal` answer",
    "promptfoo-simple-test/promptfooconfig.yaml": "the assertion `similar`",
}
public = pytest.mark.skipif(not PUBLIC, reason="../shared/data is absent")
MCQ = 'input,target,choices\nThe smallest?,B,"7, 2, 9"\n'
SHOWN = "The smallest?\n\nA) 7\nB) 2\nC) 9\n\nAnswer with the letter of your choice."


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def read(folder, path, **settings):
    return load_suites(Config(suites=[{"path": str(path), **settings}]), folder)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def user(text):
    return {"role": "user", "content": text}


@public
@pytest.mark.parametrize("entry", PUBLIC or [None], ids=lambda one: one and one["path"][10:])
def test_public_files_load_to_their_counts_or_name_what_cannot_run(tmp_path, entry):
    suites, expected = read(tmp_path, SHARED / entry["path"]), entry["expect"]
    assert len(suites.tasks) == expected["tasks"]
    obstacles = [one for task in suites.tasks for one in task.obstacles]
    obstacles = [one for one in obstacles if "`node`" not in one and "no sandbox" not in one]
    if cause := CANNOT_RUN.get(entry["path"].removeprefix("evalfiles/")):
        assert cause in obstacles
        assert any(f"cannot run {cause}" in warning for warning in suites.warnings)
    else:
        assert not obstacles
    again = load_suites(Config(suites=[suites.each[0].config]), tmp_path)  # as Ray's workers do
    assert (again.tasks, again.each[0].scoring) == (suites.tasks, suites.each[0].scoring)
    if "assertions" in expected:
        ready = sum(len(task.metadata["assert"]) for task in suites.tasks)
        assert ready + len(obstacles) == expected["assertions"]
    if expected.get("prompts", 1) > 1:
        assert any(f"first of {expected['prompts']} prompts" in one for one in suites.warnings)


@public
def test_public_folders_load_as_their_main_files_do(tmp_path):
    for folder in (SHARED / "evalfiles").iterdir():
        listed = [one for one in PUBLIC if one["path"].split("/")[1] == folder.name]
        counts = [one["expect"]["tasks"] for one in listed if one["format"] != "promptfoo-csv"]
        assert len(read(tmp_path, folder).tasks) == sum(counts), folder.name


def test_choices_are_listed_unless_they_are_turned_off(tmp_path):
    hidden = load(tmp_path, "t.csv", MCQ, choices=False)
    assert [(t.id, t.input) for t in hidden.tasks] == [(digest(SHOWN[:13])[:10], SHOWN[:13])]
    assert not hidden.warnings
    renamed = MCQ.replace("input,target", "question,answer")
    for suites in (load(tmp_path, "t.csv", MCQ), load(tmp_path, "t.csv", renamed)):
        assert suites.tasks[0].input == SHOWN
        assert suites.each[0].config.scorer.choices == ["A", "B", "C"]
        # Ray's workers read it again, with the settings that it implied.
        assert load_suites(Config(suites=[suites.each[0].config]), tmp_path).tasks == suites.tasks


def test_init_shows_the_choices(bare):
    (bare.root / "harness.yaml").unlink()
    bare.write("mcq.csv", MCQ)
    assert bare("init", "--cases", bare.root / "mcq.csv")["cases"]["scorer"] == "choice"
    bare.write("harness.yaml", bare.read("harness.yaml").replace("model: local", "#"))
    bare.write("harness.yaml", f"{bare.read('harness.yaml')}model: {json.dumps(bare.model)}\n")
    bare.server.script = lambda request: "It is (B)." if question_of(request) == SHOWN else "?"
    assert bare("eval")["score"] == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sandbox": "docker"}, "Inspect's sandbox docker"),
        ({"files": {"a.txt": "x"}}, "a task with `files` and no `environment` to put them in"),
        ({"setup": "setup.sh"}, "Inspect's `setup` script"),
        ({"choices": ["x", "y"], "target": ["A", "B"]}, "a question with several right choices"),
        ({"input": [user([{"type": "image"}])]}, "an input with a part of the type image"),
        ({"input": [user("a"), {"role": "tool", "content": "b"}]}, "an input with tool calls"),
    ],
)
def test_what_an_inspect_sample_needs_is_named(tmp_path, fields, cause):
    rows = lines({"input": "a", "target": "b"}, {"input": "c", "target": "d"} | fields)
    suites = load(tmp_path, "t.jsonl", rows, choices=True)
    assert [task.obstacles for task in suites.tasks] == [(), (cause,)]


def test_tasks_that_cannot_run_cost_nothing_and_decide_nothing(ws):
    blocked = [{"input": f"Box {n}", "target": "unsure", "sandbox": "docker"} for n in range(30)]
    ws.write("tasks.jsonl", lines(*blocked) + ws.read("tasks.jsonl"))
    ws.tasks([*blocked[:9], {"input": "Say unsure", "target": "UNSURE"}], "guards.jsonl")
    ws.configure(regression_suites=["guards.jsonl"])
    ws.commit()
    checked = ws("check")["suites"]
    assert [(one["tasks"], one["cannot_run"]) for one in checked] == [(78, 30), (10, 9)]
    result = ws("eval", "--concurrency", 1)
    assert (result["score"], result["scored"], result["errors"], result["calls"]) == (0, 48, 30, 48)
    assert "30 of 78 task(s) cannot be run" in ws.text("eval")
    assert ws("run", "--rounds", 1)["test"]["verified"]
    compared = ws("compare", "HEAD~1")
    assert compared["verdict"] == "accepted" and "Inspect's sandbox" in compared["cannot_run"][0]
    ws.tasks(blocked)
    for command in ("eval", "run"):
        assert "cannot run Inspect's sandbox docker" in ws(command, status=2)["error"]


def registry(folder, grader, rows, more=""):
    text = "a: {id: a.v0}\na.v0:\n  class: %s\n  args: {samples_jsonl: a/s.jsonl%s}\n"
    write(folder, {"evals/a.yaml": text % (grader, more), "data/a/s.jsonl": lines(*rows)})
    return "evals/a.yaml"


@pytest.mark.parametrize(
    ("grader", "ideal", "right", "wrong"),
    [
        ("match:Match", ["No", "Nope"], "No, it is not", "Well, No"),
        ("includes:Includes", "No", "Well, No", "no"),
        ("fuzzy_match:FuzzyMatch", "The Eiffel Tower", "eiffel tower!", "a tower of Pisa"),
        ("json_match:JsonMatch", ['{"a": 1}', '{"a": 2}'], '{"a": 2}', '```\n{"a": 2}\n```'),
        ("json_match:JsonMatch", ['{"a": 1}', '{"a": null}'], '{"a": true}', '{"a": null}'),
        ("json_match:JsonMatch", '["a"]', '["a"]', '["a "]'),
        ("json_match:JsonMatch", ['{"a": 1}'], '{ "a": 1 }', '["{\\"a\\": 1}"]'),
    ],
)
def test_a_registry_names_the_grader(tmp_path, grader, ideal, right, wrong):
    path = registry(tmp_path, f"evals.elsuite.basic.{grader}", [{"input": "q", "ideal": ideal}])
    suites = read(tmp_path, path)
    scorer, (task,) = suites.each[0].scorer, suites.tasks
    assert [scorer.score(task, one, None).value for one in (right, wrong)] == [1, 0]
    assert {one.name for one in suites.files} == {"a.yaml", "s.jsonl"}


def test_another_grader_is_named_until_a_scorer_stands_in(tmp_path):
    path = registry(tmp_path, "my.own:Grader", [{"input": "q"}])
    assert "cannot run the grader my.own:Grader" in read(tmp_path, path).warnings[0]
    suites = read(tmp_path, path, scorer={"judge": "Kind?"})
    assert not suites.tasks[0].obstacles and "judge stands in for my.own" in suites.warnings[0]


def test_examples_and_lone_system_messages_become_turns(tmp_path):
    shot = [{"role": "system", "name": f"example_{r}", "content": r} for r in ("user", "assistant")]
    write(tmp_path, {"data/shots.jsonl": lines({"sample": shot}, {"sample": shot})})
    rows = [{"input": [user("q")], "ideal": "a"}]
    more = ", few_shot_jsonl: shots.jsonl, num_few_shot: 1"
    (task,) = read(
        tmp_path, registry(tmp_path, "evals.elsuite.basic.match:Match", rows, more)
    ).tasks
    assert task.input == [user("user"), {"role": "assistant", "content": "assistant"}, user("q")]
    row = lines({"input": [{"role": "system", "content": "q"}], "ideal": "a"})
    assert load(tmp_path, "s.jsonl", row).tasks[0].input == [user("q")]


def test_a_registry_without_its_data_says_why(tmp_path):
    path = registry(tmp_path, "evals.elsuite.basic.match:Match", [])
    with pytest.raises(InputError, match=r"no eval 'b'; it has: a\.v0"):
        read(tmp_path, path, eval="b")
    write(tmp_path, {"data/a/s.jsonl": "version https://git-lfs.github.com/spec/v1\n"})
    with pytest.raises(InputError, match="git lfs pull"):
        read(tmp_path, path)
    (tmp_path / "data/a/s.jsonl").unlink()
    with pytest.raises(InputError, match=r"a\.yaml:2: samples_jsonl: .* is not there"):
        read(tmp_path, path)


def test_a_folder_of_tables_takes_splits_from_their_names(tmp_path):
    files = {"train.csv": "id,text,label\n1,a,x\n", "dev.csv": "id,question,answer\n1,b,y\n"}
    write(tmp_path / "data", files | {"labels.json": '["x", "y"]', "README.md": "Notes"})
    suites = read(tmp_path, "data")
    found = [(task.id, task.input, task.split) for task in suites.tasks]
    assert found == [("dev.csv/1", "b", "validation"), ("train.csv/1", "a", "train")]
    assert "data: found no tasks in labels.json" in suites.warnings
    assert load_suites(Config(suites=[suites.each[0].config]), tmp_path).tasks == suites.tasks
