"""`suite list` and `suite add`, and the process in which a benchmark plays."""

import gc
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from harnessopt.cli.app import app
from harnessopt.core.config import SuiteConfig
from harnessopt.core.errors import HarnessoptError
from harnessopt.engine.project import Project
from harnessopt.envs.benchmarks import world
from harnessopt.envs.benchmarks.worlds import AlfWorld, MiniWob, Tau2
from harnessopt.suites.benchmarks import BENCHMARKS
from harnessopt.suites.benchmarks.download import download
from tests.conftest import ended, wait_for
from tests.suites.test_formats import write as save
from tests.support.coding import obedient, rollouts, scores, seen, task, write
from tests.support.manual import ROOT
from tests.support.scripted import Response, results_of

PARTS = {"train": "train", "valid_seen": "validation", "valid_unseen": "test"}
# Stands in for a benchmark's driver. It is won by saying "win".
DRIVER = """
import os

class Driver:
    def reset(self, task, **options):
        print("Noise from the benchmark")
        self.won = False
        tool = {"name": "act", "description": "Act.", "parameters": {"action": "What"}}
        return {"observation": "A room.", "tools": [tool]}

    def step(self, name, arguments):
        if arguments["action"] == "crash":
            raise SystemExit("out of memory")
        if arguments["action"] == "raise":
            raise KeyError("door")
        self.won = arguments["action"] == "win"
        return {"observation": str(os.getpid()), "done": self.won}

    def verify(self, answer):
        return {"value": float(self.won)}
"""


def write_game(data, name, **fields):
    game = {"grammar": '"rhs": "Your task is to: put a mug in desk."', "solvable": True, **fields}
    (data / name).mkdir(parents=True, exist_ok=True)
    (data / name / "game.tw-pddl").write_text(json.dumps(game), "utf-8")


def rows_of(result):
    with open(result["path"], encoding="utf-8") as file:
        return list(map(json.loads, file))


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(world, "versions", lambda python, packages: "1.0")


@pytest.fixture
def games(tmp_path, installed):
    data = tmp_path / "my games" / "json_2.1.1"
    for part in PARTS:
        for trial in range(3):
            write_game(data, f"{part}/pick_and_place_simple-Mug-None-Desk-1/trial_{trial}")
    return data


@pytest.fixture
def playing(bare, games, tmp_path, monkeypatch):
    """Evaluates three games on the stand-in driver, with an agent that takes these actions."""
    (driver := tmp_path / "play_fake.py").write_text(DRIVER, "utf-8")
    monkeypatch.setattr(AlfWorld, "driver", lambda *_: driver)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    bare.configure(suites=[])
    bare("suite add", "alfworld", "--from", games, "--limit", 1)

    def play(*actions):
        left = iter(actions)
        bare.server.script = lambda _: Response(tool_calls=[("act", {"action": next(left)})])
        return bare("eval", "--split", "all", "--concurrency", 1, status=None)

    return play


def test_the_list_names_each_benchmark():
    listed = json.loads(CliRunner().invoke(app, ["suite", "list", "--json"]).stdout)["benchmarks"]
    names = {"alfworld", "polyglot", "miniwob", "tau2", "swe-bench"}
    assert {one["name"] for one in listed} == names
    assert all(name in CliRunner().invoke(app, ["suite", "list"]).stdout for name in names)


def test_games_keep_their_own_splits_though_all_have_one_goal(bare, games):
    write_game(games, "train/pick_and_place_simple-Mug-None-Desk-2/trial_0", solvable=False)
    write_game(games, "train/pick_and_place_simple-AppleSliced-None-Desk-2/trial_0")
    write_game(games, "valid_train/pick_and_place_simple-Mug-None-Desk-3/trial_0")
    shutil.rmtree(bare.root)
    added = bare("suite add", "alfworld", "--from", games.parent, "--model", "openai/m")
    assert added["new_harness"] and added["splits"] == dict.fromkeys(PARTS.values(), 3)
    project = Project(bare.root)
    assert (project.config.limits.steps, project.config.model.name) == (50, "openai/m")
    tasks = project.suites.tasks
    assert len(tasks) == 9 and not project.suites.warnings
    assert all(task.split == PARTS[task.id.partition("/")[0]] for task in tasks)


def test_an_exercise_hides_its_tests_and_its_example(bare, tmp_path):
    test = "import unittest, one\nclass T(unittest.TestCase):\n def test_a(self): assert one.A"
    listed = json.dumps({"files": {"solution": ["one.py"], "test": ["one_test.py"]}})
    files = {".meta/config.json": listed, ".meta/example.py": "A = 'example'", "one.py": "A = 0\n"}
    peeks = f"cat {tmp_path}/data/python/*/*/a/.meta/* 2> /dev/null; true"
    mends = task("mends", f"ls -AR; {peeks}", write("one.py", "A = 1"))
    for place, plan in {"python/a": mends, "python/b": task("idle"), "java/a": mends}.items():
        folder = tmp_path / "data" / place.replace("/", "/exercises/practice/")
        save(folder, files | {"one_test.py": test, ".docs/instructions.md": plan["input"]})
    bare.configure(suites=[], sandbox={"read": [str(tmp_path)]})
    added = bare("suite add", "polyglot", "--from", tmp_path / "data")
    assert added["tasks"] == 2 and "1 java exercise(s) are left out" in added["warnings"][0]
    assert "example" not in bare.read("polyglot.jsonl")
    bare.server.script = obedient
    bare("eval", "--split", "all")
    assert scores(played := rollouts(bare)) == {"python/a": 1, "python/b": 0}
    assert seen(played["python/a"])[0].split() == [".:", "one.py"]
    (tmp_path / "key").write_text("private", "utf-8")
    (tmp_path / "data/python/exercises/practice/b/notes.txt").symlink_to(tmp_path / "key")
    refused = bare("suite add", "polyglot", "--from", tmp_path / "data", status=2)
    assert "notes.txt: a link leads out of" in refused["error"]


def test_an_instance_without_an_image_gets_the_published_one(bare):
    row = {"instance_id": "Org__app-1", "problem_statement": "Mend it.", "base_commit": "1" * 40}
    bare.tasks([row | {"FAIL_TO_PASS": '["test_a.py::test_a"]'}], "given.jsonl")
    bare.configure(suites=[])
    bare("suite add", "swe-bench", "--from", bare.root / "given.jsonl")
    (found,) = Project(bare.root).suites.tasks  # reading fetches nothing
    image = found.metadata["container"]["image"]
    assert image == "swebench/sweb.eval.x86_64.org_1776_app-1:latest" and not found.obstacles


def test_a_coding_agents_project_gets_no_native_harness_or_suite(bare, games):
    row = {"instance_id": "a", "problem_statement": "Mend it.", "base_commit": "1" * 40}
    shutil.rmtree(bare.root)
    bare.write("CLAUDE.md", "Be tidy.\n")
    bare.tasks([row | {"FAIL_TO_PASS": '["test_a.py::test_a"]'}], "given.jsonl")
    add_instances = partial(bare, "suite add", "swe-bench", "--from", bare.root / "given.jsonl")
    add_games = partial(bare, "suite add", "alfworld", "--from", games, status=2)
    before = bare.files()
    assert "run `harnessopt init`" in add_instances(status=2)["error"]
    assert "needs the native agent" in add_games()["error"]
    assert bare.files() == before
    bare("init")
    assert not add_instances()["new_harness"]
    before = bare.files()
    assert "the runtime here is claude-code" in add_games()["error"]
    assert bare.files() == before


def test_nobody_is_told_to_remove_the_data(bare):
    bare.write("swe-bench.jsonl", "{}")
    refused = bare("suite add", "swe-bench", "--from", bare.root / "swe-bench.jsonl", status=2)
    assert "would replace its own data" in refused["error"]


def test_data_that_has_moved_is_reported(bare, games):
    assert "already lists" not in str(bare("suite add", "alfworld", "--from", games)["warnings"])
    moved = games.rename(games.with_name("moved"))
    warnings = bare("suite add", "alfworld", "--from", moved)["warnings"]
    assert warnings[0].endswith(f"set its option `data` to {moved}")


def test_one_split_by_itself_is_dealt_out(bare, games):
    added = bare("suite add", "alfworld", "--from", games / "valid_unseen")
    assert (added["tasks"], added["splits"]) == (3, {})
    assert "no train or valid_seen folder" in added["warnings"][0]


def test_a_harness_keeps_its_settings_and_its_tasks(bare, games):
    bare.write("harness.yaml", settings := "# Mine.\nsuites:\n  - tasks.jsonl\n")
    add = partial(bare, "suite add", "alfworld", "--from", games)
    few = add("--limit", 1)
    assert "limits.steps is 30" in few["warnings"][0]
    assert bare.read("harness.yaml").startswith(f"{settings}  - {{path: alfworld.jsonl")
    before = bare.files()
    add("--limit", 1)
    assert "other tasks" in add("--limit", 2, status=2)["error"]
    assert bare.files() == before
    more = rows_of(add("--limit", 2, "--out", bare.root / "more.jsonl"))
    assert len(more) == 6 and all(row in more for row in rows_of(few))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["alfwrld"], "did you mean 'alfworld'"),
        (["alfworld", "--from", "nowhere"], "nowhere does not exist"),
        (["alfworld", "--from", "empty"], "holds no solvable game"),
        (["alfworld", "--from", "damaged"], "game.tw-pddl: not one of ALFWorld's games"),
        (["miniwob", "--from", "empty"], "no miniwob/html/miniwob/click-test.html"),
        (["tau2", "--from", "empty"], "no data/tau2/domains/telecom/db.toml"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    bare, installed, tmp_path, monkeypatch, arguments, said
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_game(tmp_path / "damaged", "train/kind/trial", grammar=None)
    before = bare.files()
    assert said in bare("suite add", *arguments, status=2)["error"]
    assert bare.files() == before


@pytest.mark.parametrize(("kind", "said"), [(AlfWorld, "[alfworld]"), (Tau2, "python3.12 -m venv")])
def test_a_missing_package_says_how_to_install_it(bare, monkeypatch, kind, said):
    monkeypatch.setattr(kind, "packages", ("not-installed",))
    add = partial(bare, "suite add", kind.name, "--from", bare.root, status=2)
    assert said in add()["error"]
    assert "cannot run /no/python" in add("--python", "/no/python")["error"]


def test_the_data_is_downloaded_whole_or_not_at_all(bare, games, tmp_path, monkeypatch):
    served = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{served.server_port}/games.zip"
    monkeypatch.setitem(BENCHMARKS, "alfworld", replace(BENCHMARKS["alfworld"], url=url))
    assert "404" in bare("suite add", "alfworld", status=1)["error"]
    zipfile.ZipFile(tmp_path / "games.zip", "w").close()
    assert "holds no files" in bare("suite add", "alfworld", status=1)["error"]
    (tmp_path / "a.parquet").write_text("<p>Please log in.", "utf-8")
    with pytest.raises(HarnessoptError, match="no Parquet file"):
        download(url.replace("games.zip", "a.parquet"), tmp_path / "kept")
    assert not (tmp_path / "kept").exists()
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        for path in games.rglob("*.tw-pddl"):
            zipped.write(path, path.relative_to(games.parent))
        zipped.writestr("../../../outside", "")
    (tmp_path / "games.zip").write_bytes(archive.getvalue()[:-40])
    assert "--from" in bare("suite add", "alfworld", status=1)["error"]
    (tmp_path / "games.zip").write_bytes(archive.getvalue())
    assert bare("suite add", "alfworld")["tasks"] == 9
    assert (world.downloaded("alfworld") / "outside").exists()
    served.shutdown()
    served.server_close()
    assert bare("suite add", "alfworld")["tasks"] == 9
    shutil.rmtree(world.downloaded("alfworld"))
    assert "run `suite add alfworld` again" in bare("eval", status=2)["error"]


def test_tickets_hide_their_faults_and_validation_comes_from_train(bare, installed, monkeypatch):
    tasks = [{"id": f"[mms_issue]airplane_mode_{n}", "ticket": "No MMS."} for n in range(12)]
    listed = [{"split": "train" if n < 9 else "test", "task": one} for n, one in enumerate(tasks)]
    monkeypatch.setattr(Tau2, "tasks", lambda *_: listed)
    rows = rows_of(bare("suite add", "tau2", "--from", bare.root))
    assert Counter(row["split"] for row in rows[:9]) == {"train": 6, "validation": 3}
    assert {row["split"] for row in rows[9:]} == {"test"}
    assert len({row["input"] for row in rows}) == 12
    assert not any("airplane" in row["id"] + row["input"] for row in rows)


def test_pages_that_are_alike_share_a_split(bare, installed, monkeypatch):
    table = [
        {"task_name": f"miniwob.p{n}", "similarity_group": str(n // 2), "browsergym_split": split}
        for n, split in enumerate(["train"] * 6 + ["test"] * 2)
    ]
    monkeypatch.setattr(MiniWob, "tasks", lambda *_: table)
    for page in ("click-test", *(f"p{n}" for n in range(7))):
        bare.write(f"html/miniwob/{page}.html", "")
    assert "such as p7" in bare("suite add", "miniwob", "--from", bare.root, status=2)["error"]
    bare.write("html/miniwob/p7.html", "")
    added = bare("suite add", "miniwob", "--from", bare.root)
    assert added["splits"] == {"train": 20, "validation": 10, "test": 10}
    assert len({(int(row["page"][1]) // 2, row["split"]) for row in rows_of(added)}) == 4


def test_scores_are_not_reused_under_another_browser(bare, installed):
    bare.write("html/miniwob/click-test.html", "")
    options = {"data": ".", "browser": "./browser"}
    suite = SuiteConfig(path="t.jsonl", environment={"type": "miniwob", "options": options})

    def identity(version):
        bare.write("browser", f"#!/bin/sh\necho Chromium {version}\n")
        (bare.root / "browser").chmod(0o755)
        return MiniWob(suite, bare.root, []).identity

    assert identity(155) == identity(155) != identity(156)


def test_episodes_share_a_process_which_ends_with_the_command(bare, playing):
    assert playing(*["look", "win"] * 3)["score"] == 1
    (pid,) = {seen for request in bare.server.requests for seen in results_of(request)}
    gc.unfreeze()
    gc.collect()  # in place of our exit
    wait_for(lambda: ended(int(pid)))


@pytest.mark.parametrize(("action", "said"), [("crash", "out of memory"), ("raise", "KeyError")])
def test_a_benchmarks_fault_is_unscored_and_the_next_episode_plays(playing, action, said):
    result = playing(action, *["win"] * 3)
    assert (result["score"], result["scored"]) == (1, 2) and said in result["first_error"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alfworld", "miniwob", "tau2"])
def test_an_adapter_agrees_with_its_benchmark(name):
    if not (flags := os.environ.get(variable := f"{name.upper()}_FLAGS")):
        pytest.skip(f"it needs the benchmark: set ${variable} to its --from and --python")
    line = [sys.executable, ROOT / "benchmarks/adapters", name, *shlex.split(flags)]
    subprocess.run(line, check=True)
