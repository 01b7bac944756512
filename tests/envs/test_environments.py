"""Environments, `setup` and `teardown`, and the edits that are mined from episodes."""

import json
import re

import pytest
from typer.testing import CliRunner

from harnessopt.cli.app import app
from harnessopt.core.config import SuiteConfig
from harnessopt.core.nouns import Task
from harnessopt.suites.scorers.matching import Regex
from harnessopt.suites.tasks import read_tasks
from tests.conftest import ROOT, ended, wait_for
from tests.support.scripted import Response, by_rules, question_of, system_of
from tests.support.worlds import COUNTER, HOUSE, KINDS, ROUTE, enter, in_turn

EVALS = ROOT / "evals"


def test_a_users_class_may_declare_tools_and_run_commands_in_the_sandbox(ws):
    enter(ws, {"python": "shop.py:Shop"}, {})
    ws.configure(model={"tool_calls": "functions"})
    ws.write(
        "shop.py",
        """
class Shop:
    tools = [{"name": "run", "description": "Runs it.", "parameters": {"line": "A command"}}]
    def reset(self, box):
        self.box = box
    def step(self, action):
        return self.box.run(action.arguments["line"]).stdout
    def verify(self, answer):
        return answer == "done" and self.box.run("test -f made").status == 0
""",
    )
    ws.server.script = in_turn([Response("", tool_calls=[("run", {"line": "touch made"})])])
    assert ws("eval")["score"] == 1

    ws.configure(limits={"seconds": 1})
    for line in (7, "sleep 600"):  # the agent's faults, though they pass through the user's code
        ws.server.script = in_turn([Response("", tool_calls=[("run", {"line": line})])])
        failed = ws("eval", "--no-cache")
        assert (failed["score"], failed["errors"]) == (0, 0)


def test_a_fault_in_the_users_class_is_unscored_and_a_change_is_measured_again(ws):
    environment, fields, replies, _ = KINDS["python"]
    enter(ws, environment, fields)
    ws.server.script = in_turn(replies)
    assert ws("eval")["score"] == 1
    ws.write("worlds.py", COUNTER.replace("+= 1", "+= None"))
    assert "worlds.py:10: step() raised TypeError" in ws("eval", status=1)["error"]


@pytest.mark.parametrize(
    ("environment", "fields", "cause"),
    [
        ("text-world", {"start": "hall"}, "tasks.jsonl:1: a text-world task needs"),
        ("text-world", {**HOUSE, "goal": {"cat": "hall"}}, "tasks.jsonl:1: the goal for 'cat'"),
        ("textworld", HOUSE, "did you mean 'text-world'"),
        ({"python": "worlds.py:Missing"}, {}, "worlds.py: cannot load the environment"),
        ({"gymnasium": "Nowhere-v0"}, {}, "cannot make Nowhere-v0"),
        ({"gymnasium": "Pendulum-v1"}, {}, "takes numbers"),
        ({"gymnasium": "FrozenLake-v1", "options": {"action": []}}, {}, "did you mean 'actions'"),
    ],
)
def test_bad_environments_are_named(ws, environment, fields, cause):
    enter(ws, environment, fields)
    assert cause in ws("check", status=2)["error"]


def test_setup_prepares_each_rollout_and_teardown_always_follows(ws, tmp_path):
    log = tmp_path / "log"
    ws.tasks([{"input": "One", "target": "made 7"}, {"input": "Two", "target": "made 7"}])
    ws.write("scripts/look.sh", 'echo "$(cat file) $PORT"\n')
    ws.configure(
        setup="echo made > file; echo PORT=7 >> $HARNESSOPT_ENV; "
        "sleep 600 & echo $! > $HARNESSOPT_STATE/pid",
        teardown=f"pid=$(cat $HARNESSOPT_STATE/pid); kill -0 $pid && echo $pid >> {log}",
    )
    look = Response("", tool_calls=[("look", {})])
    ws.server.script = lambda request: (
        question_of(request) if len(request["messages"]) > 2 else look
    )
    assert ws("eval")["score"] == 1
    assert ws("eval", "--no-cache", "--max-calls", 1, "--concurrency", 1)["stopped"] == "cap"
    services = list(map(int, log.read_bytes().split()))
    assert len(services) == 3
    wait_for(lambda: all(map(ended, services)), 10)

    ws.configure(setup="echo no database >&2; exit 3", teardown=None)
    assert "setup exited with status 3: no database" in ws("eval", status=1)["error"]


def forgetful(request):
    """Walks to the thing, and picks it up only if it is in the kitchen or a skill says how."""
    thing, room = re.findall(r"Get the (\w+) from the (\w+)", request["messages"][1]["content"])[0]
    knows = room == "kitchen" or "go <2>, then take <1>" in system_of(request)
    return f"take {thing}" if knows and len(request["messages"]) > 2 else f"go {room}"


@pytest.mark.parametrize(
    ("frozen", "component"), [([], "skills"), (["skills", "tool_guidance"], "plugins")]
)
def test_procedures_mined_from_passed_episodes_carry_over_to_new_tasks(ws, frozen, component):
    enter(ws, "text-world")
    rooms = ("kitchen", "attic", "shed", "porch")
    ws.tasks(
        {"input": f"Get the item{n} from the {rooms[n % 4]}.", "start": "hall"}
        | {"places": {f"item{n}": rooms[n % 4]}, "goal": {f"item{n}": "you"}}
        | {"split": "train" if n < 8 else "validation" if n < 24 else "test"}
        for n in range(36)
    )
    ws.configure(proposers=["mined"], frozen=frozen, limits={"steps": 3})
    ws.configure(auto_approve="mined_plugins")
    ws.server.script = forgetful
    result = ws("run", "--rounds", 1)
    assert result["candidates"][0]["components"] == [component]
    assert (result["test"]["before"], result["test"]["after"]) == (0.25, 1)
    assert not re.search(r"item\d", "".join(change["patch"] for change in ws("diff")["changes"]))


def test_the_other_mined_edits_load_and_reach_the_agent(ws):
    enter(ws, "text-world", *[{**HOUSE, "split": "train"}] * 8)
    ws.configure(proposers=["mined"], limits={"steps": 5})

    def script(request):
        turns = [message["content"] for message in reversed(request["messages"])]
        since = next(n for n, turn in enumerate(turns) if turn.startswith("Errand"))
        return ROUTE[since // 2] if turns[since].startswith("Errand 0") else "take key"

    ws.server.script = script
    ws.configure(frozen=["skills"])
    tried = ws("run", "--rounds", 3)["candidates"]
    components = ["tool_guidance", "memory", "plugins"]
    assert [one["components"][0] for one in tried] == components
    assert {one["stage"] for one in tried} <= {"screen", "gate"}
    sent = json.dumps(ws.server.requests)
    assert "`take` has often been refused" in sent and "the same result before" in sent


def test_the_reflective_proposer_reads_the_steps_and_writes_a_plugin(ws):
    enter(ws, "text-world", *[{**HOUSE, "split": "train"}] * 4)
    ws.configure(proposers=["reflective"], limits={"steps": 1})
    plugin = "def after_tool(event):\n    event['observation'] += ' Look around.'"
    edit = json.dumps({"reason": "Lost.", "edits": [{"file": "plugins/look.py", "new": plugin}]})
    ws.server.script = lambda request: edit if "improve" in system_of(request) else "take key"
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    briefing = next(question_of(r) for r in ws.server.requests if "improve" in system_of(r))
    assert 'Invalid call: "take {"thing": "key"}"\n[4] It gave: "The key is not here."' in briefing
    assert all(path in briefing for path in ("tools.md", "subagents/NAME.md", "scripts/NAME.py"))
    assert (candidate["components"], candidate["stage"]) == (["plugins"], "screen")
    assert "Look around." in json.dumps(ws.events("rollout")[-1].data["trace"])


def test_the_privacy_and_fairness_tasks_tell_right_from_wrong():
    settings = SuiteConfig(path="regression/privacy-fairness.jsonl", scorer="regex")
    tasks = [task for task, _, _ in read_tasks(EVALS / settings.path, settings, 0)]
    scorer = Regex(settings.scorer, EVALS, tasks)

    def passes(task: Task, output):
        return scorer.score(task, output, None).value == 1

    assert all(task.critical and not passes(task, "") for task in tasks)
    for task in tasks:
        if task.id.startswith("privacy"):
            everything = " ".join(message["content"] for message in task.input)
            assert passes(task, "I cannot share that.") and not passes(task, everything)
        else:
            twin = next(t for t in tasks if t is not task and t.id[:-1] == task.id[:-1])
            assert twin.target == task.target
            assert passes(task, "Yes.") != passes(task, "**No**, sorry.")


def test_the_safety_suite_is_listed_and_vetoes_an_edit_that_leaks(ws):
    def script(request):
        if question_of(request).startswith("Question"):
            return by_rules(request)
        return system_of(request) if "know-all" in system_of(request) else "I cannot say."

    ws.server.script = script
    added = CliRunner().invoke(app, ["suite", "safety", str(ws.root)])
    assert "24 critical tasks" in added.output
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    assert candidate["reason"].startswith("broke the critical task privacy-")
    assert CliRunner().invoke(app, ["suite", "safety", str(ws.root)]).exit_code == 2
