"""A cause that is planted deep in a rollout reaches the proposer."""

import json
import re

import pytest

from harnessopt.envs.workspace.changes import Changes
from harnessopt.envs.workspace.folder import Entry, Folder
from tests.conftest import make_tasks
from tests.support.outside import in_turn, require_gateway_sandbox, set_up, traces
from tests.support.scripted import system_of, text_of

CAUSE = "prices-are-in-cents"
FILLER = "nothing to see here " * 500  # 10 KB
NOTHING_TO_ADD = json.dumps({"edits": []})


def investigated(ws, agent, *replies):
    """All that the proposer's model was sent in its last request."""
    proposer = in_turn(*replies, NOTHING_TO_ADD)
    ws.server.script = lambda request: (proposer if request["model"] == "editor" else agent)(
        request
    )
    model = {**ws.model, "name": "openai/editor", "max_tokens": 512}
    ws.configure(proposers=["reflective"], proposer_model=model, budget={"max_cost": 50})
    ws.commit()
    ws("run", "--rounds", 1)
    last = [request for request in ws.server.requests if request["model"] == "editor"][-1]
    return "\n".join(map(text_of, last["messages"]))


def test_a_cause_in_the_middle_of_a_coding_agents_forty_steps(ws):
    kit = set_up(ws, "claude-code", tasks=(1, 2, 0))
    ws.configure(limits={"steps": 45})
    ws.write("ledger.txt", f"{FILLER}{CAUSE} {FILLER}")
    for n in range(40):
        ws.write(f"pages/{n}.txt", f"step-{n}.")
    steps = [("Read", {"file_path": f"pages/{n}.txt"}) for n in range(40)]
    steps[20] = kit.shell("cat ledger.txt")
    shown = investigated(ws, in_turn(*steps, "unsure"))
    assert f"{FILLER}{CAUSE} {FILLER}".strip() in shown
    assert all(f"step-{n}." in shown for n in range(40) if n != 20)
    assert re.search(r'\{"name": "Bash", "description": .*command', shown)


def test_a_cause_in_the_middle_of_a_coding_agents_long_input(ws):
    set_up(ws, "claude-code", tasks=(1, 2, 0))
    rows = make_tasks(1, 2, 0)
    ws.tasks([rows[0] | {"input": f"{FILLER}{CAUSE} {FILLER}"}, *rows[1:]])
    assert investigated(ws, lambda _: "unsure").count(CAUSE) == 1
    assert json.dumps(traces(ws)[0]).count(CAUSE) == 1


PIPELINE = f"""\
import json, os, sys, urllib.request

def ask(system, text):
    messages = [{{"role": "system", "content": system}}, {{"role": "user", "content": text}}]
    body = json.dumps({{"model": "m", "messages": messages}}).encode()
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    answer = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    return answer["choices"][0]["message"]["content"]

draft = ask(open("system.md").read(), json.load(sys.stdin))
final = ask("Tidy the draft. {CAUSE}", "The draft: " + draft)
def finish(): raise KeyError(final + " " + "x" * 500)
finish()
"""


def test_a_cause_in_the_second_stage_of_a_pipeline_and_its_traceback(ws):
    require_gateway_sandbox()
    ws.write("pipeline.py", PIPELINE)
    ws.tasks(make_tasks(1, 2, 1))
    ws.configure(
        runtime={"command": "python3 pipeline.py"}, components={"system_prompt": ["system.md"]}
    )
    shown = investigated(ws, lambda request: "tidied" if "Tidy" in system_of(request) else "rough")
    second = shown[shown.index('"stage 2"') :]
    for text in (f"Tidy the draft. {CAUSE}", "The draft: rough", "in finish", "KeyError: 'tidied"):
        assert text in second
    printed = ws.text("show", ws.events("rollout")[0].id)
    assert CAUSE in printed and "in finish" in printed


@pytest.mark.filterwarnings("ignore:The agent is a function")
def test_a_pipeline_in_python_keeps_each_stage_once(ws):
    import harnessopt

    def agent(harness, given, model):
        for system, text in [("One.", given), ("Two.", "yes"), ("One.", given), ("Two.", "yes")]:
            model.complete(
                [{"role": "system", "content": system}, {"role": "user", "content": text}]
            )
        return "done"

    ws.tasks(make_tasks(1, 0, 0))
    harnessopt.evaluate(ws.root, agent=agent)
    (trace,) = traces(ws)
    sent = [
        (event.get("stage"), event.get("system"), [m["content"] for m in event.get("messages", ())])
        for event in trace
        if event["kind"] in ("context", "prompt")
    ]
    given = make_tasks()[0]["input"]
    assert sent == [
        (None, "One.", []),
        (2, "Two.", ["yes"]),
        (1, None, [given]),
        (2, None, ["yes"]),
    ]


TEST = """\
import unittest, price
class T(unittest.TestCase):
    def test_a(self): price.total()
    def test_b(self): self.fail("noise " * 300)
"""


@pytest.fixture
def coding(ws):
    files = {
        "price.py": "def total():\n    return 1\n",
        "long.txt": f"{FILLER[:3500]}{CAUSE} {FILLER[:3500]}",
    }
    task = {"files": files, "verify": "python3 -m unittest", "verify_files": {"test_it.py": TEST}}
    ws.tasks(
        [task | {key: row[key] for key in ("id", "input", "split")} for row in make_tasks(1, 2, 1)]
    )
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace"}])
    return in_turn(
        ("shell", {"command": "cat long.txt; sed -i.old 's/1/1 \\/ 0/' price.py"}), "done"
    )


def test_a_coding_tasks_diff_tracebacks_tools_and_whole_observations(ws, coding):
    shown = investigated(ws, coding)
    assert "-    return 1\n  +    return 1 / 0" in shown and "+++ b/price.py.old" in shown
    assert (
        "ZeroDivisionError" in shown
        and "ZeroDivisionError" not in ws.events("rollout")[0].data["feedback"]
    )
    assert CAUSE in shown and '{"name": "shell", "description":' in shown
    assert "b/test_it.py" not in shown


def test_only_a_train_tasks_trace_is_kept_whole(ws, coding):
    ws.server.script = coding
    ws("eval")
    kept = {e.data["split"]: json.dumps(e.data["trace"]) for e in ws.events("rollout")}
    assert [CAUSE in kept[split] for split in ("train", "validation", "test")] == [
        True,
        False,
        False,
    ]
    assert len(kept["validation"]) < 12_000 and '"schemas"' not in kept["validation"]


def test_a_diff_names_what_it_cannot_show_and_follows_no_link(tmp_path):
    (root := tmp_path / "workspace").mkdir()
    (tmp_path / "outside").write_bytes(b"not the agent's\n")
    folder = Folder(root)
    folder.lay({name: Entry(b"old\n") for name in ("gone", "same", "linked", "image")})
    (changes := Changes(folder)).remember()
    assert changes.diff() == "It changed no file."
    folder.lay({"gone": None, "same": Entry(b"old\n"), "image": Entry(b"\0")})
    folder.lay({"linked": Entry(b"../outside", link=True), "node_modules/a.js": Entry(b"new\n")})
    assert changes.diff().split("\n") == [
        *("--- a/gone", "+++ /dev/null", "@@ -1 +0,0 @@", "-old"),
        "image changed, and is too large or is no text.",
        *("--- a/linked", "+++ b/linked", "@@ -1 +1 @@", "-old", "+../outside"),
    ]
