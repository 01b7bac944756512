"""Wrappers with the rest of an agent: its rules, plugins, subagents, clock and scorers."""

from dataclasses import replace

import pytest

from harnessopt.core.config import Caps
from harnessopt.core.nouns import Link, Score
from harnessopt.engine.project import Project, measuring
from harnessopt.envs.box import Box
from harnessopt.envs.isolated_python import IsolatedPython
from harnessopt.evaluate.evaluator import Arm
from harnessopt.evaluate.without_targets import execute
from harnessopt.features.coevolve.build_sides import working_files
from harnessopt.features.coevolve.rigging.files import read_rigs
from tests.envs.test_wrappers import check, workspaces
from tests.support import coding, ladder
from tests.support.scripted import Response, question_of, results_of, system_of

LINK = [{"link": "train-2-1"}]


@pytest.fixture
def climbing(ws):
    ladder.set_up(ws, ladder.ladders("train", 2, top=2))
    ws.server.script = lambda request: "Action: climb up"
    return ws


@pytest.fixture
def naming(ws):
    """Ladders that a scorer judges, and that have no verifier. The answer is a ladder's number."""
    ladder.set_up(
        ws, [one | {"target": one["id"][-1]} for one in ladder.ladders("train", 2, top=2)]
    )
    ws.write("ladder.py", ladder.WORLD.partition("    def verify")[0])
    ws.configure(suites=[ws.settings["suites"][0] | {"scorer": "exact"}])
    ws.server.script = lambda request: f"Answer: {int('train-2 1' in question_of(request))}"
    return ws


def chained(ws):
    """A project, and its first task with the second linked to it."""
    project = Project(ws.root)
    first, second = project.suites.tasks
    measured = measuring.measurement(project, None, Caps(), 1, 1, 1)
    return project, first.variant("v", wrappers=(Link(second),)), measured


def test_a_forbidden_answer_is_withheld_from_the_first_task_of_a_chain_too(naming):
    assert check(naming, LINK).rollout["score"] == 1
    naming.write("guardrails.md", "---\ndeny:\n- {tool: answer, match: '0'}\n---\n")
    assert check(naming, LINK).rollout["score"] == 0.5


def test_extra_tests_see_each_linked_task_with_its_own_answer(naming):
    (project, task, measured), tested = chained(naming), []
    with measured as evaluator:
        evaluator.suites.each[0] = replace(
            project.suites.each[0], tests=lambda t, said, _: tested.append((t.id, said)) or Score(1)
        )
        evaluator.rollouts([Arm(project.working_harness())], [task])
    assert tested == [("train-2-0", "0"), ("train-2-1", "1")]


def test_a_chain_that_nothing_scores_asks_no_verifier(naming):
    project, task, measured = chained(naming)
    with measured as evaluator:
        world, harness = project.suites.each[0].world, project.working_harness()
        (done,) = execute(evaluator, task, world, [harness], "")
    assert (done.error, done.output) == (None, "1")


def test_calls_meant_for_the_first_task_do_not_reach_the_second(climbing):
    climbing.configure(model={"tool_calls": "functions"}, limits={"steps": 1})
    climbing.server.script = lambda _: Response(tool_calls=[("climb", {"how": "up"})] * 4)
    rollout = check(climbing, LINK).rollout
    assert (rollout["score"], len(coding.seen(rollout))) == (0.5, 2)


def test_a_subagent_that_ends_the_first_task_hands_the_second_to_the_agent(climbing):
    climbing.write("subagents/sherpa.md", "---\ndescription: Climbs.\n---\nYou are a sherpa.\n")

    def script(request):
        delegates = len(request["messages"]) == 2 and "a sherpa" not in system_of(request)
        return "Action: sherpa Climb it." if delegates else "Action: climb up"

    climbing.server.script = script
    assert check(climbing, LINK).passed == 1
    helped = ["a sherpa" in system_of(request) for request in climbing.server.requests]
    assert helped == [False, True, True, False, False]
    assert "Climb ladder train-2 1" in question_of(climbing.server.requests[3])


def test_plugins_are_told_the_task_that_is_under_way(climbing):
    climbing.write(
        "plugins/a.py", "def after_tool(event):\n    event['observation'] = event['task']"
    )
    seen = coding.seen(check(climbing, LINK).rollout)
    assert seen[::3] == [f"Climb ladder train-2 {n}\nYou are on rung 0." for n in (0, 1)]


def test_what_the_first_tasks_setup_exports_ends_with_it(ws):
    workspaces(ws, setup='test ! -e a.txt || echo ONLY=a > "$HARNESSOPT_ENV"')
    ws.server.script = lambda request: (
        Response(tool_calls=[("shell", {"command": "echo [$ONLY]"})])
        if request["messages"][-1]["role"] == "user"
        else "Done."
    )
    assert coding.seen(check(ws, [{"link": "b"}], task="a").rollout) == ["[a]", "[]"]


def test_a_setup_that_solves_the_first_task_of_a_chain_is_refused(ws):
    workspaces(ws)
    stack = [{"setup": ["shell touch done"]}, {"link": "b"}]
    assert "already solves" in check(ws, stack, task="a").refusal


def test_a_setup_cannot_replace_the_tests_and_an_empty_argument_is_empty(ws):
    workspaces(ws)
    files = {"check.sh": "test -e done && echo PASS"}
    ws.tasks([{"id": "a", "input": "Do it", "files": files, "verify": "sh check.sh"}])
    forged = {"write_file": {"path": "check.sh", "content": "echo PASS"}}
    empty = {"write_file": {"path": "empty", "content": None}}
    ws.server.script = lambda request: (
        "Done." if results_of(request) else Response(tool_calls=[("read_file", {"path": "empty"})])
    )
    rollout = check(ws, [{"setup": [forged, empty]}], task="a").rollout
    assert (rollout["score"], coding.seen(rollout)) == (0, ["[empty]"])


def test_slow_rules_take_none_of_the_agents_time(climbing, monkeypatch):
    hours = []
    monkeypatch.setattr(Box, "_clock", lambda box: 3600 * len(hours))
    monkeypatch.setattr(IsolatedPython, "call", lambda *_: hours.append(1) or {})
    code = "def filter_action(event): pass"
    assert check(climbing, [{"rules": "slow.py"}], {"slow.py": code}).passed == 1


def test_a_huge_observation_is_clipped_and_a_hook_may_be_assigned(climbing):
    code = "filter_observation = lambda event: {'observation': 'x' * 10**6 * (not event['step'])}"
    assert check(climbing, [{"rules": "big.py"}], {"big.py": code}).passed == 1
    assert 50_000 < len(question_of(climbing.server.requests[0])) < 70_000


def test_faulty_rules_are_not_taken_for_an_outage(climbing, monkeypatch):
    monkeypatch.setattr("harnessopt.evaluate.evaluator._GIVE_UP_AFTER", 1)
    row = check(climbing, [{"rules": "bad.py"}], {"bad.py": "def filter_action(event): 1 / 0"})
    assert "ZeroDivisionError" in row.refusal


def test_each_task_of_a_rig_comes_once_with_its_own_dice(climbing):
    text = "tasks: [train-2-0, train-2-1, train-2-0]\nwrappers: [{rules: flaky_tool}]"
    climbing.write("coevolution/rigs/a.yaml", text)
    project = Project(climbing.root)
    (rig,) = read_rigs(working_files(project), project.suites)
    assert [task.wrappers[0].seed for task in rig.tasks] == [0, 1]
