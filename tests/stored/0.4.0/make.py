"""How the archives in this folder were made. They hold what 0.4.0 stores and 0.3.0 did not.

In the repository's root, at that release: PYTHONPATH=$PWD python tests/stored/0.4.0/make.py
"""

import json

from tests.conftest import editor, make_tasks
from tests.engine.measure.test_model_change import CHEAP, by_model
from tests.engine.search import test_climb, test_untested
from tests.engine.setup.test_from_git import ADD, UNITTEST, cases, from_git
from tests.features.learn.test_learn import save
from tests.propose.test_investigator import answer
from tests.runtimes.test_attachments import PNG
from tests.support import ladder, logs
from tests.support.scripted import Response, by_rules, results_of, system_of
from tests.support.stored_runs import store


def line(ws):
    """A line that loses an edit to the sweep, and then one to review. The rest still waits."""
    edits = test_climb.teaching("ta", "tb", "tc", "td", "te", "tf")
    edits.insert(3, ("know-tg lose-tp", "tg"))
    test_climb.long_tail(ws, *edits, train=64, guidance="Add one rule at a time.")
    ws("run", "--review", "--seed", 1)
    ws("approve", "c2", "--reject")
    ws("run", "--resume", "--guidance", "Be brief.")
    ws("approve", "c1")
    return ["show c4", "diff c5"]


def untested(ws):
    """Edits that miss their test: one lapses, and a later run rolls one back. Then a tight cap."""
    ws.server.script = test_untested.harmful
    ws.tasks(make_tasks(4, 8, 8))
    ws.configure(require={"score": 0.5})
    ws.commit("Use fewer tasks")
    ws("run", "--review")
    ws("approve")
    ws("revert")
    ws("run", "--review")
    ws("approve")
    assert ws("run", "--rounds", 0)["rolled_back"]
    ws.server.script = by_rules
    ws.configure({"name": "openai/dear", "price": {"input": 0, "output": 20_000}})
    ws.commit("Use a dear model")
    ws("run", "--rounds", 1, "--max-cost", 30)
    return ["show c2"]


def models(ws):
    """Labels and slices, a change of model, and an investigator who doubts a task."""

    def script(request):
        doubts = [{"task": "train-1", "why": "It names no topic."}]
        return answer("know-all", doubts=doubts) if request["model"] == "e" else by_model(request)

    ws.server.script = script
    ws.tasks({**t, "language": ("de", "en")[n % 2]} for n, t in enumerate(make_tasks(8, 16, 16)))
    weak = {"name": "openai/weak", "price": CHEAP}
    ws.configure(
        suites=[{"path": "tasks.jsonl", "slices": "language", "metrics": {"said": "contains"}}],
        models=[ws.model | weak],
        proposer_model=ws.model | {"name": "openai/e"},
        proposers=[{"command": "exit 1"}, "reflective"],
        objective="macro_f1",
    )
    ws.commit("Measure by label")
    ws("compare", "--model", "openai/weak", status=3)
    ws.configure(weak)
    ws.commit("Use the weak model")
    assert ws("run", "--rounds", 2)["old_model"]["tested"]
    ws("transfer", "--split", "test", "--limit", 4)
    return ["diff c1"]


def application(ws):
    """A template, a schema, a tool whose description is edited, an image and a simulated user."""

    def script(request):
        if request["model"] == "user":
            return "[DONE]"
        if results_of(request) or "Use it for refunds." not in str(request["tools"]):
            return '{"said": "Sorry."}'
        return Response(tool_calls=[("refund", {})])

    ws.server.script = script
    ws.write("system.md", "You work for {shop}.\n")
    ws.write("tools.json", json.dumps([{"name": "refund", "description": "Pays."}]))
    ws.write("schema.json", json.dumps({"type": "object", "properties": {"said": {}}}))
    ws.write("photo.png", PNG)
    row = {"persona": "Terse.", "attachments": ["photo.png"], "target": [{"name": "refund"}]}
    ws.tasks(
        task | row | {"input": {"shop": "Oak", "question": task["input"]}, "goal": task["id"]}
        for task in make_tasks(4, 6, 6)
    )
    user = ws.model | {"name": "openai/user"}
    ws.configure(
        {"response_format": "schema.json"},
        suites=[{"path": "tasks.jsonl", "scorer": "tool_calls"}],
        tools="tools.json",
        user_model=user,
        proposers=editor("sed -i 's/Pays./Pays. Use it for refunds./' tools.json"),
    )
    ws.commit("Ship a bot")
    assert ws("run", "--rounds", 1)["test"]["verified"]
    cited = ws("show", "c1")["candidate"]["evidence"][0]["event"]
    return [f"show {cited}"]


def coding(ws):
    """A check on the diff, a log's conversation, a pull request, and a task from git."""

    def script(request):
        if results_of(request):
            return "Done."
        noted = "; echo x > NEWS" * ("NEWS" in system_of(request))
        return Response(tool_calls=[("shell", {"command": f"echo 2 > a.txt{noted}"})])

    ws.server.script = script
    options = {"files": {"a.txt": "1\n"}, "verify": "grep -q 2 a.txt && echo PASS"}
    suite = {"path": "tasks.jsonl", "environment": {"type": "workspace", "options": options}}
    ws.tasks({key: task[key] for key in ("id", "input", "split")} for task in make_tasks(2, 6, 6))
    ws.configure(
        suites=[suite | {"metrics": {"noted": {"changed": "NEWS"}}}],
        proposers=editor("echo Write NEWS. >> system.md"),
    )
    (folder := ws.root / "logs").mkdir()
    save(folder, "a", logs.ASK, ("cat a.txt", "1", False), ("npm i x", logs.ERROR), logs.FIX)
    ws.commit("Work in a folder")
    ws("learn", "logs", "--rounds", 0)
    assert ws("run", "--rounds", 1, "--branch", "trial")["test"]["verified"]
    ws.git("merge", "-q", "trial")
    ws.write("calc.py", ADD.replace("+", "-"))
    ws.commit("Begin")
    ws.write("calc.py", ADD)
    ws.write("test_calc.py", cases(both="m.add(1, 2) == 3"))
    ws.commit("Mend add")
    assert from_git(ws, "--limit", 1, "--at-least", 0, *UNITTEST)["tasks"] == 1
    ws.commit("Add a task from git")
    return ["show c1"]


def rig(ws):
    """A move of a feature's own folder."""
    ladder.set_up(ws, ladder.ladders("train", 1, top=5))
    assert ws("rig", "--edits", 0, "--concurrency", 1)["rigs"][0]["accepted"]
    return ["diff --component coevolution"]


if __name__ == "__main__":
    store("0.4.0", line, untested, models, application, coding, rig)
