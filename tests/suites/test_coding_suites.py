import json
import runpy
import shutil

import pytest

from harnessopt.envs.workspace.answer import answer_code
from tests.conftest import ROOT, SHARED
from tests.support.coding import play, rollouts, scores, seen, task
from tests.support.scripted import Response, results_of, tools_of

HUMANEVAL = SHARED / "tasks" / "humaneval" / "HumanEval.jsonl"


@pytest.mark.slow
def test_each_example_task_fails_untouched_and_passes_with_its_fix(bare):
    lines = (ROOT / "evals/coding-agent/tasks.jsonl").read_text("utf-8").splitlines()
    tasks = []
    for row in map(json.loads, lines):
        files = {name: row[name] for name in ("files", "verify_files")}
        tasks.append(task(f"untouched {row['id']}", **files))
        tasks.append(task(f"fixed {row['id']}", ("edit_file", row["reference_fix"]), **files))
    played = play(bare, tasks, verify="python check.py")
    assert len(lines) >= 40
    assert scores(played) == {row["id"]: row["id"].startswith("fixed") for row in tasks}


def test_the_example_harness_solves_a_task_with_its_own_tools(bare):
    shutil.rmtree(bare.root)
    bare("init", "--example", "coding-agent")
    assert bare("check")["warnings"] == []
    row = json.loads(bare.read("tasks.jsonl").splitlines()[0])
    bare.tasks([row])
    settings = [line for line in bare.read("harness.yaml").splitlines() if line[:6] != "model:"]
    bare.write("harness.yaml", "\n".join([*settings, f"model: {json.dumps(bare.model)}"]))
    calls = [("outline", {}), ("load_skill", {"name": "fix-a-bug"})]
    calls += [("shell", {"command": "echo pip install"}), ("edit_file", row["reference_fix"])]
    bare.server.script = lambda asked: "Done." if results_of(asked) else Response(tool_calls=calls)
    assert bare("eval")["score"] == 1
    outline, skill, refused, _ = seen(rollouts(bare)[row["id"]])
    assert "paging.py:1: def page_count" in outline and "Reproduce" in skill
    assert "standard library" in refused and "reviewer" in tools_of(bare.server.requests[0])


@pytest.mark.skipif(not HUMANEVAL.exists(), reason="needs ../shared/data")
def test_humaneval_references_pass_and_controls_fail(tmp_path):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/humaneval.py"))
    lines = HUMANEVAL.read_text("utf-8").splitlines()[:8]
    (suite := tmp_path / "some.jsonl").write_text("\n".join(lines), "utf-8")
    ways = list(benchmark["REPLIES"].values())

    def reply(row):
        return ways[int(row["task_id"].partition("/")[2]) % len(ways)](row)

    result = benchmark["evaluate"](suite, reply, tmp_path)
    assert (result["score"], result["errors"], result["calls"]) == (0.5, 0, 8)


@pytest.mark.parametrize(
    "reply",
    [
        "    if x:\n        return 1\n    return 2",
        "if x:\n        return 1\n    return 2",
        "if x:\n    return 1\nreturn 2",
        "Use:\n```\nprint('a long example of how to call it', f(1))\n```\n"
        "1. Code:\n   ```python\n   def f(x):\n       return 1 if x else 2\n   ```",
        "```py\ndef f(x):\n    return 1 if x else 2",
    ],
)
def test_the_code_in_a_reply(reply):
    exec(answer_code(reply, 'def f(x):\n    """Doc."""', "a.py"), names := {})
    assert (names["f"](True), names["f"](False)) == (1, 2)
