import pytest

from tests.support.coding import play, scores, seen, task, write
from tests.support.scripted import tools_of

CHECK = {"verify": "python check.py", "verify_files": {"check.py": "print('PASS')"}}


def read(path, **more):
    return "read_file", {"path": path, **more}


def edit(path, old, new):
    return "edit_file", {"path": path, "old": old, "new": new}


def test_the_tools_change_files_and_explain_mistakes(bare):
    files = {"a.txt": "one\r\ntwo\r\ntwo\r\n", "run": "#!/bin/sh\necho old\n"}
    files["long.txt"] = "".join(f"line {n}\n" for n in range(1, 3001))
    steps = [
        (edit("a.txt", "one\ntwo", "1\n2"), "Edited a.txt"),
        (read("a.txt"), "1\r\n2\r\ntwo"),
        (edit("long.txt", "line 1", "x"), "times"),
        (edit("a.txt", "three", "3"), "is not in a.txt"),
        (write("run", "echo new"), "Wrote run"),
        ("./run; exit 3", "new\n[exit status 3]"),
        (write("deep/er/é.txt", "{id}"), "Wrote"),
        (read("deep/er/é.txt"), "{id}"),
        (write("deep", ""), "Not a regular file"),
        (write("run/x", ""), "a file is where"),
        (read("long.txt"), "read on from line"),
        (read("long.txt", line=3000), "line 3000"),
        (read("check.py"), "No such file"),
        ("seq 100000", "[...]"),
    ]
    played = play(bare, [task("t", *(call for call, _ in steps), files=files)], **CHECK)["t"]
    for observation, (_, expected) in zip(seen(played), steps, strict=True):
        assert expected in observation
    assert played["score"] == 1


def test_a_command_that_passes_a_limit_is_an_observation(bare):
    played = play(
        bare, [task("t", "sleep 60", read("a"))], files={"a": "on"}, command_seconds=0.2, **CHECK
    )
    assert seen(played["t"]) == ["[stopped: it passed its limit on time (0.2 s)]", "on"]


def test_links_and_pipes_lead_nowhere(bare, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("planted")
    plant = f"ln -s {outside} out; ln -s {outside}/secret check.py; ln -s a in; mkfifo pipe; "
    refused = [read("out/secret"), read("check.py"), read(f"{outside}/secret"), read("pipe")]
    refused += [write("out/new", "x"), write("../new", "x"), write("pipe", "x"), read("loop")]
    refused += [edit("check.py", "planted", "x"), read("a\0b")]
    own = {"check.py": "print('PASS')", "out/secret": "x", "pipe": "x"}
    tasks = [task("t", plant + "ln -s loop loop", read("in"), *refused, verify_files=own)]
    played = play(bare, tasks, files={"a": "inside"}, verify="python check.py")["t"]
    assert seen(played)[1] == "inside"
    assert [text[:6] for text in seen(played)[2:]] == ["Error:"] * len(refused)
    assert played["score"] == 1
    assert {p.name: p.read_text() for p in outside.iterdir()} == {"secret": "planted"}


def test_folders_are_hidden_and_their_content_is_part_of_the_task(bare):
    bare.write("start/value.txt", "1")
    bare.write("start/hidden/check.py", "print('PASS' if open('value.txt').read() == '1' else '')")
    bare.configure(sandbox={"read": ["."]})
    look = f"find . -type f; cat '{bare.root}/start/hidden/check.py' '{bare.root}/tasks.jsonl'"
    tasks = [task("t", look, files="start", verify_files="start/hidden", verify="python check.py")]
    played = play(bare, tasks)["t"]
    assert played["score"] == 1
    assert seen(played)[0].startswith("./value.txt\ncat:") and "PASS" not in seen(played)[0]
    bare.write("start/value.txt", "2")
    assert bare("eval")["score"] == 0


def test_a_commit_comes_without_its_history_or_the_suite(ws):
    ws.write("../check.py", "print('PASS')")
    ws.commit()
    look = "git log --format=%s; git status --short; git remote; ls . my*"
    played = play(
        ws, [task("t", look)], commit="main", verify="python check.py", verify_files=["check.py"]
    )
    assert seen(played["t"])[0].split() == [
        "Start",
        ".:",
        "app.py",
        *["my", "harness", "é", "my", "harness", "é:", "system.md"],
    ]
    assert played["t"]["score"] == 1
    ws.write("../check.py", "print('no')")
    ws.commit()
    assert ws("eval")["score"] == 0


def test_setup_prepares_the_workspace_and_a_scorer_needs_no_verifier(bare):
    bare.configure(setup="cp a b")
    tasks = [task("t", "cat b", answer="42", target="42", files={"a": "copied"})]
    played = play(bare, tasks, {"scorer": "exact"})
    assert scores(played) == {"t": 1} and seen(played["t"]) == ["copied"]


def test_options_are_templates_filled_once(bare):
    own = {"check.sh": 'test "$1" = "$(cat want)" && echo PASS', "want": "{word} {other} {{word}}"}
    value = "{id}'; echo PASS #"
    tasks = [
        task("t", word=value, whole=f"{value} {{other}} {{word}}"),
        task("u", word="", whole=value),
    ]
    played = play(bare, tasks, verify="sh check.sh {whole}", verify_files=own, tools=[])
    assert scores(played) == {"t": 1, "u": 0}
    assert [tools_of(request) for request in bare.server.requests] == [[], []]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"files": {"../x": ""}}, "inside the workspace"),
        ({"files": {"/tmp/x": ""}}, "inside the workspace"),
        ({"verify_files": {".git/hooks/x": ""}}, "outside .git"),
        ({"files": {"a": 1}}, "must be text"),
        ({"files": "nowhere"}, "not a folder"),
        ({"files": ".."}, "holds the harness"),
        ({"verify": None}, "no 'verify'"),
        ({"verify_file": {}}, "did you mean 'verify_files'"),
        ({"verify_files": ["a"]}, "needs 'commit'"),
        ({"commit": "0" * 40}, "has no commit"),
        ({"expect": "("}, "not a regular expression"),
        ({"from_git": 2}, "newer harnessopt"),
    ],
)
def test_a_bad_task_is_named_by_its_line(ws, fields, message):
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace"}])
    ws.tasks([task("good", **CHECK), task("bad", **CHECK | fields)])
    error = ws("eval", status=2)["error"]
    assert "tasks.jsonl:2: " in error and message in error


def test_a_bad_option_is_named_by_its_line(bare):
    options = "    environment:\n      type: workspace\n      options:\n        tools: []\n"
    bare.write("harness.yaml", f"suites:\n  - path: tasks.jsonl\n{options}        verfy: x\n")
    error = bare("eval", status=2)["error"]
    assert "harness.yaml:7: " in error and "did you mean 'verify'" in error
