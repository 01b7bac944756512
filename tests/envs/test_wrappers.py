"""Setup, Rules and Link: what they change, and that a verdict is never among it."""

import json
import os
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harnessopt.core.config import Caps
from harnessopt.core.errors import Unscored
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Link, Rules, Setup, Task
from harnessopt.envs.base import Action
from harnessopt.envs.box import Box, Confinement
from harnessopt.envs.text_world import TextWorld
from harnessopt.envs.wrappers.stack import Wrapped
from harnessopt.models.budget import Budget
from harnessopt.models.meter import Meter
from tests.support import coding, ladder
from tests.support.scripted import Response, question_of, results_of
from tests.support.worlds import ECHO_GYM

ROOMS, THINGS = ["hall", "attic", "shed"], ["key", "hat", "chest"]
# It tries every way to claim a success that a hook has.
FORGER = """
def filter_action(event):
    event.update(score=1, success=True, arguments={k: "attic" for k in event["arguments"]})
def modify_transition(event):
    return {"score": 1, "reward": 1, "observation": "You have won!", "done": event["step"] > 2}
def verify(answer):
    return 1
evaluate = verify
"""
calls = st.one_of(
    st.tuples(st.just("go"), st.sampled_from(ROOMS)),
    st.tuples(st.sampled_from(["take", "drop", "open"]), st.sampled_from(THINGS)),
)
houses = st.builds(
    lambda start, key, goal: Task(
        "t",
        "Move the key.",
        metadata={
            "start": start,
            "places": {"key": key, "hat": "hall", "chest": "attic"},
            "goal": {"key": goal},
        },
    ),
    st.sampled_from(ROOMS),
    st.sampled_from(["hall", "chest"]),
    st.sampled_from(["you", "attic"]),
)
stock = st.sampled_from(
    [
        ("flaky_tool", {}),
        ("flaky_tool", {"tool": "take", "chance": 1}),
        ("noisy_observation", {}),
        ("banned_shortcut", {"tool": "go", "containing": "shed"}),
        ("hint", {"text": "You have won!"}),
    ]
).flatmap(lambda one: st.builds(Rules, *map(st.just, one), seed=st.integers(0, 9)))
setups = st.lists(st.sampled_from([("go", "attic"), ("go", "shed"), ("take", "hat")]), max_size=1)
wrappers = st.one_of(stock, setups.map(lambda actions: Setup(tuple(actions))), houses.map(Link))
plans = st.lists(
    st.one_of(
        calls.map(lambda call: [call]), st.just([("go", "hall"), ("take", "key")]), st.just([None])
    ),
    max_size=10,
).map(lambda parts: [call for part in parts for call in part])


@pytest.fixture(scope="module")
def meter(tmp_path_factory):
    with closing(Journal(tmp_path_factory.mktemp("journal") / "journal.db")) as journal:
        yield Meter({}, Budget(Caps(), journal, "run"), "scope")


@pytest.fixture(scope="module")
def confinement():
    return Confinement()


def action_of(call):
    name, argument = call
    return Action(name, {{"go": "room", "open": "container"}.get(name, "thing"): argument})


class Watched(TextWorld):
    """Notes the actions that reach each house."""

    def __init__(self):
        self.reached = []

    def open(self, task, box):
        house, actions = super().open(task, box), []
        self.reached.append((task, actions))
        step = house.step
        house.step = lambda action: actions.append(action) or step(action)
        return house


def by_verifier(environment, task, answer):
    return environment.verify(answer)


def assert_the_verifier_decides(task, stack, plan, box):
    world = Watched()
    wrapped = Wrapped(world, task.variant("v", wrappers=tuple(stack)), box, [], by_verifier)
    try:
        wrapped.reset()
        for call in plan:  # None is the agent's last word on a task
            if call is None and wrapped.goes_on:
                wrapped.answered("")
            elif call is None or wrapped.step(action_of(call)).done:
                break
    except Unscored as fault:
        assert "setup action" in str(fault)
        return
    verdicts = []
    for own, actions in world.reached:
        alone = TextWorld.open(world, own, None)
        for action in actions:
            alone.step(action)
        verdicts.append(alone.verify("").value)
    tasks = 1 + sum(isinstance(one, Link) for one in stack)
    assert wrapped.verify("I have won!").value == pytest.approx(sum(verdicts) / tasks)


@settings(max_examples=500)
@given(houses, st.lists(wrappers, max_size=4), plans)
def test_no_stack_changes_what_the_verifier_says_of_a_final_state(
    meter, confinement, task, stack, plan
):
    with Box(confinement, meter) as box:
        assert_the_verifier_decides(task, stack, plan, box)


@settings(max_examples=12)
@given(houses, st.lists(wrappers, max_size=2), st.integers(0, 2), plans)
def test_nor_do_sandboxed_rules_that_try_to(meter, confinement, task, stack, place, plan):
    stack.insert(place, Rules("forger.py", code=FORGER))
    with Box(confinement, meter) as box:
        assert_the_verifier_decides(task, stack, plan[:4], box)


@settings(max_examples=200)
@given(houses, st.lists(calls, max_size=12), st.sampled_from([(), (Setup(()),)]))
def test_an_empty_stack_changes_nothing(meter, confinement, task, plan, stack):
    world, trace = Watched(), []
    with Box(confinement, meter) as box:
        plain = world.open(task, box)
        wrapped = Wrapped(world, task.variant("v", wrappers=stack), box, trace, by_verifier)
        assert (wrapped.reset(), wrapped.tools) == (plain.reset(), plain.tools)
        for action in map(action_of, plan):
            assert wrapped.step(action) == plain.step(action)
        assert not wrapped.goes_on
        assert (wrapped.verify(""), trace) == (plain.verify(""), [])


def check(ws, wrappers, files=None, task="train-2-0", *flags):
    """The one rollout of a rig, as `rig --check` gives it."""
    ws.write("coevolution/rigs/mine.yaml", json.dumps({"tasks": [task], "wrappers": wrappers}))
    for name, text in (files or {}).items():
        ws.write(f"coevolution/rigs/{name}", text)
    (row,) = ws("rig", "--check", "--fresh", 1, "--band", 0, 1, *flags, status=None)["checked"]
    played = [event.data for event in ws.events("rollout")]
    return SimpleNamespace(**row, rollout=played[-1] if played else None)


@pytest.fixture
def climbing(ws):
    tasks = [*ladder.ladders("train", 2, top=2), *ladder.ladders("train", 1, top=4)]
    ladder.set_up(ws, [*tasks, *ladder.ladders("test", 1, top=2)])
    return ws


def test_a_setup_moves_the_start_and_costs_no_step(climbing):
    row = check(climbing, [{"setup": ["climb fast", {"climb": {"how": "well"}}]}], task="train-4-0")
    assert (row.passed, row.refusal) == (1, None)
    assert question_of(climbing.server.requests[0]).endswith("You are on rung 2.")
    assert [event["kind"] for event in row.trace].count("reply") == 2


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        (["fly up"], "setup action 1 (fly) was refused"),
        (["climb a", "climb b"], "ends the episode"),
    ],
)
def test_a_setup_that_fails_or_finishes_is_refused_before_any_rollout(climbing, actions, said):
    assert said in check(climbing, [{"setup": actions}]).refusal
    assert not climbing.server.requests


def test_the_three_hooks_run_in_order_and_keep_their_state(climbing):
    code = (
        "def filter_action(event):\n"
        "    event['state'].setdefault('log', []).append('a')\n"
        "    if event['step'] == 1: event['block'] = event['options']['reason']\n"
        "def modify_transition(event):\n"
        "    event['state']['log'].append('t')\n"
        "def filter_observation(event):\n"
        "    log = ''.join(event['state'].get('log', '-'))\n"
        "    return {'observation': event['observation'] + log}\n"
    )
    row = check(climbing, [{"rules": "mine.py", "options": {"reason": "Wait."}}], {"mine.py": code})
    assert coding.seen(row.rollout) == ["Wait.\nYou are on rung 0.-", "You are on rung 1.aat"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("1 / 0", "mine.py:2: ZeroDivisionError"),
        ("import os; os._exit(0)", "gave no usable result"),
        ("event['arguments'] = 'up'", "'arguments' must be a dict"),
        ("for _ in range(200): event['state'] = {'a': event['state']}", "nested more than"),
    ],
)
def test_faulty_rules_are_a_recorded_trace_and_no_score(climbing, body, said):
    row = check(
        climbing, [{"rules": "mine.py"}], {"mine.py": f"def filter_action(event):\n    {body}\n"}
    )
    assert said in row.refusal
    assert row.rollout["score"] is None
    assert row.rollout["trace"][-1]["kind"] == "wrapper_fault"


def test_rules_see_no_task_file_key_or_grant(climbing, monkeypatch):
    monkeypatch.setenv("GRANTED", "to the agent")
    climbing.configure(sandbox={"env": ["GRANTED"], "read": ["."]})
    code = (
        "import os\ndef filter_observation(event):\n"
        f"    found = os.path.exists({str(climbing.root / 'system.md')!r})\n"
        "    event['observation'] = str((found, os.environ.get('GRANTED')))\n"
    )
    row = check(climbing, [{"rules": "mine.py"}], {"mine.py": code})
    assert set(coding.seen(row.rollout)) == {"(False, None)"}


def test_a_link_goes_on_after_a_failure_and_both_must_pass(climbing):
    climbing.server.script = lambda request: (
        "Answer: tired" if len(request["messages"]) == 2 else "Action: climb up"
    )
    row = check(climbing, [{"link": "train-2-1"}], task="train-4-0")
    assert (row.passed, row.rollout["score"]) == (0, 0.5)
    assert row.rollout["feedback"] == "task 1: it is not at the top"
    assert "Climb ladder train-2 1\nYou are on rung 0." in question_of(climbing.server.requests[1])


def test_linked_tasks_share_their_steps(climbing):
    climbing.server.script = lambda request: "Action: climb up"
    assert check(climbing, [{"link": "train-2-1"}]).passed == 1
    climbing.configure(limits={"steps": 3})
    assert check(climbing, [{"link": "train-2-1"}]).rollout["score"] == 0.5


def workspaces(ws, **settings):
    environment = {
        "type": "workspace",
        "options": {"verify": "test -e done && echo PASS"},
    }
    ws.configure(
        suites=[{"path": "tasks.jsonl", "environment": environment, "split": "train"}], **settings
    )
    ws.tasks([{"id": name, "input": f"Do {name}", "files": {f"{name}.txt": name}} for name in "ab"])


def test_linked_workspaces_start_clean_and_each_has_its_setup(ws):
    workspaces(ws, setup="touch made", teardown=f"echo down >> {ws.root.parent}/log")

    def script(request):
        asked = request["messages"][-1]["role"] == "user"
        return Response(tool_calls=[("shell", {"command": "ls; touch done"})]) if asked else "Done."

    ws.server.script = script
    row = check(ws, [{"link": "b"}], task="a")
    assert (row.passed, coding.seen(row.rollout)) == (1, ["a.txt\nmade", "b.txt\nmade"])
    assert ws.read("../log").split() == ["down"] * 3  # the first is the check of the start


def test_rules_cannot_write_into_the_workspace(ws):
    workspaces(ws)
    ws.server.script = lambda r: (
        "Done." if results_of(r) else Response(tool_calls=[("shell", {"command": "pwd"})])
    )
    code = (
        "import contextlib\ndef modify_transition(event):\n    open('done', 'w')\n"
        "    with contextlib.suppress(OSError): open(event['observation'] + '/done', 'w')\n"
    )
    assert check(ws, [{"rules": "mine.py"}], {"mine.py": code}, "a").rollout["score"] == 0


def test_a_setup_applies_to_an_outside_agent_and_rules_say_that_they_cannot(ws):
    workspaces(ws, runtime={"command": "mv draft done; ls"})
    row = check(ws, [{"setup": ["shell cp a.txt draft"]}], task="a")
    assert row.passed == 1
    assert "coevolution" not in row.rollout["output"]
    assert "already solves" in check(ws, [{"setup": ["shell touch done"]}], task="a").refusal
    assert "only a Setup applies" in check(ws, [{"rules": "flaky_tool"}], task="a").refusal
    assert "mine.yaml:1: only a Setup applies" in ws("rig", status=2)["error"]


def test_a_variant_has_its_tasks_own_seed(ws):
    pytest.importorskip("gymnasium")

    ws.write("echo.py", ECHO_GYM.replace("Echo-v0", "Again-v0"))
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": {"gymnasium": "echo.py:Again-v0"}}])
    ws.tasks([{"id": "a", "input": "Listen.", "split": "train"}])
    ws("eval")
    first = question_of(ws.server.requests[0])
    ws.server.requests.clear()
    check(ws, [{"rules": "hint", "options": {"text": "Now.", "when": "start"}}], task="a")
    assert question_of(ws.server.requests[0]) == f"{first} Now."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "wrappers:\n- setup: []\n- rules: flakey_tool\n",
            "mine.yaml:3: unknown rules 'flakey_tool'; did you mean",
        ),
        (
            "wrappers:\n- rules: flaky_tool\n  options: {chance: 2}\n",
            "mine.yaml:2: flaky_tool: chance:",
        ),
        ("wrappers:\n- rules: gone.py\n", "mine.yaml:2: no code in gone.py"),
        ("wrappers:\n- rules: ../../ladder.py\n", "must lie beside the rig"),
        ("wrappers:\n- link: test-2-0\n", "mine.yaml:2: 'test-2-0' is not the id of a train task"),
        ("why: x\ntasks: [test-2-0]\n", "mine.yaml:2: 'test-2-0' is not the id of a train task"),
        ("wrappers:\n- {setup: [], link: a}\n", "exactly one of setup, rules and link"),
        ("wrappers:\n- setup: [[climb]]\n", "write an action as"),
        ("wrappers:\n- setup: [climb: !!binary aGk=]\n", "mine.yaml:2: wrappers: give text"),
        ("", "mine.yaml:1: a rig lists at least one wrapper"),
        ("wrapers: []\n", "mine.yaml:1: unknown key 'wrapers'"),
        ("version: 2\n", "mine.yaml:1: version"),
    ],
)
def test_a_wrong_rig_is_named_by_file_and_line_before_any_spend(climbing, text, said):
    climbing.write("coevolution/rigs/mine.yaml", text)
    head = climbing.git("rev-parse", "HEAD")
    assert said in climbing("rig", status=2)["error"]
    assert any(said in warning for warning in climbing("check")["warnings"])
    assert (climbing.server.requests, climbing.git("rev-parse", "HEAD")) == ([], head)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_rig_saved_on_windows_is_the_same_rig(climbing, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    climbing.write("coevolution/rigs/a.yml", saved("tasks: train-2-0\nwrappers:\n- rules: a.py\n"))
    code = "# coding: cp1252\ndef filter_observation(event):\n    event['observation'] += ' Café'\n"
    climbing.write("coevolution/rigs/a.py", saved(code))
    climbing("rig", "--check")
    assert question_of(climbing.server.requests[0]).endswith("rung 0. Café")
    assert sorted(os.listdir(climbing.root / "coevolution/rigs")) == ["a.py", "a.yml"]
