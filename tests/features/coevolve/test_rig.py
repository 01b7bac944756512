"""`rig`: observing, writing and validating wrappers, and the skills that come of them."""

import json
from dataclasses import replace

import pytest
import yaml

from harnessopt.core.files import YamlFile
from harnessopt.core.nouns import Rollout, Task
from harnessopt.core.text import clip
from harnessopt.envs.adapter import ACT
from harnessopt.envs.base import Tool
from harnessopt.envs.workspace.tools import TOOLS
from harnessopt.envs.wrappers.stock import STOCK
from harnessopt.features.coevolve.folder import as_yaml
from harnessopt.features.coevolve.rigging.case import Case
from harnessopt.features.coevolve.rigging.mined_writer import MinedWriter
from harnessopt.features.coevolve.rigging.routes import route_of
from harnessopt.features.coevolve.rigging.transcript import steps
from harnessopt.features.coevolve.rigging.validate import refusal
from tests.support import ladder
from tests.support.scripted import Response, system_of

ONE_AT_A_TIME = ("--concurrency", 1)
EASY, HARD = ladder.ladders("train", 4, top=2), ladder.ladders("train", 1, top=5)


def rig(ws, task, *flags):
    (one,) = ws("rig", "--task", task, "--edits", 0, *ONE_AT_A_TIME, *flags)["rigs"]
    return one


def writes(ws, *replies):
    """The model that writes wrappers gives these replies in turn, and then the last again."""
    queue = list(replies)
    ws.server.script.writer = lambda _: json.dumps(queue.pop(0) if queue[1:] else queue[0])


def test_a_task_that_is_too_hard_gets_a_nearer_start_with_no_model_writing(ws):
    ladder.set_up(ws, HARD)
    one = rig(ws, "train-5-0")
    assert (one["before"], one["aim"], one["accepted"]) == (0, "easier", True)
    assert 0.3 <= one["after"] <= 0.7
    stored = yaml.safe_load(ws.read(one["file"]))
    assert stored["wrappers"][0] == {"setup": [{"climb": "slowly"}] * 2}
    assert (stored["version"], stored["tasks"]) == (1, ["train-5-0"])
    assert all("Action: climb" in system_of(request) for request in ws.server.requests)
    assert ws.git("status", "--porcelain") == ""
    assert ws("rig", "--check", *ONE_AT_A_TIME)["checked"][0]["refusal"] is None


def test_a_greedy_agent_is_sampled_at_the_temperature_of_the_rig_section(ws):
    ladder.set_up(ws, HARD, rig={"temperature": 1.3})
    ws.configure(model={"temperature": 0})
    rig(ws, "train-5-0")
    assert {request["temperature"] for request in ws.server.requests} == {1.3}


def test_progress_tells_of_each_move_and_gc_keeps_its_episodes(ws):
    ladder.set_up(ws, HARD)
    said = ws.text("rig", "--edits", 0, *ONE_AT_A_TIME)
    assert all(words in said for words in ("Round 1: rigging", "rigging: Rig 1 of 1", "Rigged 1"))
    (move,) = ws.events("moved")
    ws("gc", "--keep", 0)
    whole = {one.id for one in ws.events("rollout") if "collected" not in one.data}
    assert whole == {number for number, _ in move.data["trajectories"]} != set()


def test_check_warns_of_a_rig_that_would_stop_a_run(ws):
    ladder.set_up(ws, HARD)
    ws.write("coevolution/rigs/mine.yaml", "wrappers:\n- rules: flakey_tool\n")
    assert "would stop at this: coevolution/rigs/mine.yaml:2" in str(ws("check")["warnings"])


def test_a_task_that_is_too_easy_gets_harder(ws):
    ladder.set_up(ws, EASY)
    result = ws("rig", "--edits", 0, *ONE_AT_A_TIME)
    kept = [one for one in result["rigs"] if one["accepted"]]
    assert kept
    assert all((one["before"], one["aim"]) == (1, "harder") and one["after"] < 0.7 for one in kept)
    tried = {attempt["kind"] for one in result["rigs"] for attempt in one["attempts"]}
    assert tried >= {"flaky_tool", "noisy_observation"}


def test_five_rollouts_observe_and_five_validate_each_of_at_most_five_attempts(ws):
    ladder.set_up(ws, ladder.ladders("train", 1, top=50))
    one = rig(ws, "train-50-0")
    assert [attempt["refusal"][:24] for attempt in one["attempts"]] == [
        "not shown to be solvable"
    ] * 5
    assert sum("+" in event.data["task"] for event in ws.events("rollout")) == 30
    assert not (ws.root / "coevolution").exists()


def test_a_task_in_the_band_is_left_alone(ws):
    ladder.set_up(ws, ladder.ladders("train", 1, top=3))
    one = rig(ws, "train-3-0")
    assert (one["attempts"], one["reason"]) == ([], "it is inside the band already")


def test_a_model_is_told_why_its_wrapper_was_refused_and_its_own_verdict_counts_for_nothing(ws):
    ladder.set_up(ws, EASY)
    broken = {"code": "def filter_action(event):\n    raise KeyError('oops')\n"}
    code = (
        "def filter_action(event):\n    if event['seed'] % 2: event['block'] = 'It did not work.'\n"
    )
    writes(
        ws,
        {"wrappers": [broken], "verdict": "accept"},
        {"wrappers": [{"rules": "noisy_observation"}], "verdict": "accept"},
        {"weakness": "It never retries.", "wrappers": [{"code": code}]},
    )
    one = rig(ws, "train-2-0", "--writer", "model")
    first, second, third = (attempt["refusal"] for attempt in one["attempts"])
    assert ("KeyError" in first, second, third) == (True, "too easy (5 of 5 passed)", None)
    last = [r for r in ws.server.requests if "You design" in system_of(r)][-1]
    assert all(said in last["messages"][-1]["content"] for said in ("KeyError", "too easy"))
    stored = yaml.safe_load(ws.read(one["file"]))
    assert stored["seed"] == 1  # the first that blocks
    assert (stored["why"], ws.read(f"coevolution/rigs/{stored['wrappers'][0]['rules']}")) == (
        "It never retries.",
        code,
    )


@pytest.mark.parametrize(
    ("wrapper", "said"),
    [
        ({"rules": "hint", "options": {"text": "Say open sesame"}}, "gives the answer away"),
        ({"rules": "hint", "options": {"text": "Climb ladder test-2 0"}}, "quotes a held-out task"),
        ({"rules": "flaky_tool", "options": {"message": "Simulated fault"}}, "are artificial"),
        ({"setup": ["climb a", "climb b"]}, "ends the episode"),
        ({"code": "def filter_action(:"}, "not valid Python"),
        ({"code": "def filter_action(event): pass\nreturn"}, "rules.py:2: not valid Python"),
        ({"code": f"filter_action = 0x{'f' * 5000}, 'simulated'"}, "are artificial"),
        ({"setup": [{"climb": {"how": "open\nsesame \ud800"}}]}, "gives the answer away"),
        ({"rules": "flaky_tool", "options": {"tool": "clim"}}, "did you mean 'climb'"),
        ({"link": "test-2-0"}, "not the id of a train task"),
        ("flaky", "the reply is unusable"),
    ],
)
def test_a_models_wrapper_is_checked_before_it_costs_a_rollout(ws, wrapper, said):
    ladder.set_up(ws, [EASY[0] | {"target": "open sesame"}, *ladder.ladders("test", 1, top=2)])
    writes(ws, {"wrappers": [wrapper]})
    (attempt,) = rig(ws, "train-2-0", "--writer", "model", "--attempts", 1)["attempts"]
    assert said in attempt["refusal"]
    assert sum("+" in event.data["task"] for event in ws.events("rollout")) == 5


def test_a_model_explores_past_a_refusal_and_may_then_skip_the_task(ws):
    ladder.set_up(ws, ladder.ladders("train", 1, top=30, slips=True))
    writes(ws, {"explore": ["climb up"] * 40}, {"weakness": "It is too far.", "wrappers": []})
    one = rig(ws, "train-30-True-0", "--writer", "model", "--rollouts", 1)
    assert (one["attempts"], one["reason"]) == ([], "the writer skipped it: It is too far.")
    played, _, shown = ws.server.requests[-1]["messages"][-1]["content"].partition("# You explored")
    assert ": Action: climb" in played  # as this agent writes it
    assert all(
        said in shown for said in ("Refused: Action: climb", "rung 15.", "30. (The episode is over")
    )


def test_a_model_revises_its_skills_over_tasks_with_only_failures_too(ws):
    ladder.set_up(ws, ladder.ladders("train", 4, top=9), proposers=[{"command": "true"}])
    skill = {"name": "Go on", "description": "When tired", "body": "Keep climbing."}
    writes(ws, {"wrappers": []}, {"skills": [skill, "nonsense"]}, "an unusable reply")
    flags = ("--tasks", 1, "--rollouts", 1, "--writer", "model", *ONE_AT_A_TIME)
    (edit,) = (c for c in ws("rig", *flags)["candidates"] if c["proposer"] == "distilled")
    assert edit["rationale"].startswith("Add 1 skill(s)")
    _, second = (r for r in ws.server.requests if "You write skills" in system_of(r))
    assert "Keep climbing." in second["messages"][-1]["content"]
    assert "Call: Action: climb" in second["messages"][-1]["content"]  # as this agent writes it


def test_a_success_that_rests_on_a_rewritten_call_says_so():
    rewrite = {"kind": "rules", "hook": "filter_action", "changed": ["arguments"]}
    call = {"kind": "tool", "name": "climb", "arguments": {"how": "Up!"}, "observation": "Rung 1."}
    helped, unaided = steps([rewrite, call, call]).splitlines()
    assert "a wrapper rewrote the call" in helped and "rewrote" not in unaided


def test_with_no_sandbox_a_model_writes_stock_rules_alone(ws, monkeypatch):
    monkeypatch.setattr("harnessopt.sandbox.choose.self_test", lambda sandbox: "it is broken")
    ladder.set_up(ws, EASY)
    code = {"code": "def filter_action(event): pass"}
    writes(ws, {"wrappers": [code]}, {"weakness": "\ud800", "wrappers": [{"rules": "flaky_tool"}]})
    first, second = rig(ws, "train-2-0", "--writer", "model", "--attempts", 2)["attempts"]
    assert "code cannot be run here" in first["refusal"]
    assert second["rate"] is not None
    assert not any("PYTHON" in system_of(request) for request in ws.server.requests)


def case_of(tools, calls, score=1, **fields):
    made = [{"kind": "tool", "name": n, "arguments": a, "observation": "[ok]"} for n, a in calls]
    task = Task("t", "Do it.")
    return Case(task, [Rollout(1, task, "", score, "", None, 0, made)], (0.3, 0.7), tools, **fields)


WORKSPACE = "/tmp/harnessopt-a_1/workspace"
MADE = (
    ("shell", "mkdir ./a"),
    ("write_file", {"path": "./a/b", "content": "x"}),
    ("edit_file", {"path": "./a/b", "old": "x", "new": "y"}),
)


@pytest.mark.parametrize(
    ("calls", "route"),
    [
        (
            [
                ("Bash", {"command": f"mkdir {WORKSPACE}/a", "description": "Make it"}),
                ("Write", {"file_path": f"{WORKSPACE}/a/b", "content": "x"}),
                ("Read", {"file_path": f"{WORKSPACE}/a/b"}),
                ("Edit", {"file_path": f"{WORKSPACE}/a/b", "old_string": "x", "new_string": "y"}),
                ("Write", {"file_path": "c", "content": clip("long " * 1000, 2000)}),
            ],
            MADE,
        ),
        (
            [
                ("bash", {"command": "mkdir ./a"}),
                ("todowrite", {"todos": []}),
                ("write", {"filePath": f"{WORKSPACE}/a/b", "content": "x"}),
                ("edit", {"filePath": f"{WORKSPACE}/a/b", "oldString": "x", "newString": "y"}),
            ],
            MADE,
        ),
        (
            [
                ("shell", {"command": ["bash", "-lc", "mkdir a"], "workdir": WORKSPACE}),
                ("exec_command", {"cmd": "touch b", "workdir": f"{WORKSPACE}/a"}),
                ("apply_patch", "*** Begin Patch"),
                ("exec_command", {"cmd": "make"}),
            ],
            (("shell", "bash -lc 'mkdir a'"), ("shell", "cd ./a && touch b")),
        ),
    ],
    ids=["claude-code", "opencode", "codex"],
)
def test_a_coding_agents_calls_are_replayed_as_far_as_they_are_known(calls, route):
    case = case_of(TOOLS, calls, setup_only=True)
    assert route_of(case.baseline[0], case) == route


def test_commands_that_print_the_same_are_no_detour():
    case = case_of(TOOLS, [("shell", {"command": f"touch {name}"}) for name in "abc"])
    assert route_of(case.baseline[0], case) == tuple(("shell", f"touch {name}") for name in "abc")


def test_a_hint_can_be_made_of_a_long_description():
    hint, _ = MinedWriter().drafts(
        case_of([Tool("act", "go, " * 1000), Tool("a", "")], [], score=0)
    )
    assert STOCK["hint"].model_validate(hint.wrappers[0].options).text.startswith("You can act")


@pytest.mark.parametrize("text", ["a\x85b", " a\n\tb \n\n", "null", "\0\r", "007"])
def test_a_stored_rig_says_what_was_validated(text):
    assert YamlFile(as_yaml({"why": text}).decode(), "").data["why"] == text


def test_an_error_without_words_refuses_too():
    (passed,) = case_of([], []).baseline
    assert refusal([passed, replace(passed, score=None, error="")], (0, 1))


def test_a_rollout_that_was_not_scored_refuses_the_wrapper(ws):
    ladder.set_up(ws, HARD)
    climber, failures = ws.server.script, iter([True])

    def script(request):
        moved = request["messages"][1]["content"].endswith("rung 2.")
        return Response("down", 400) if moved and next(failures, False) else climber(request)

    ws.server.script = script
    one = rig(ws, "train-5-0", "--band", 0, 1)
    assert [a["rate"] for a in one["attempts"] if "down" in (a["refusal"] or "")] == [None]


@pytest.mark.parametrize(("slips", "verdict"), [(True, "accepted"), (False, "rejected")])
def test_a_distilled_skill_is_kept_only_if_it_helps_on_untouched_tasks(ws, slips, verdict):
    held_out = [
        *ladder.ladders("validation", 10, top=2, slips=slips),
        *ladder.ladders("test", 6, top=2, slips=slips),
    ]
    train = [*EASY, *ladder.ladders("train", 6, top=2, slips=True)]
    ladder.set_up(ws, [*train, *held_out], frozen=["plugins", "memory", "tool_guidance"])
    result = ws("rig", *(f"--task={task['id']}" for task in EASY), *ONE_AT_A_TIME)
    skill = next(one for one in result["candidates"] if one["proposer"] == "distilled")
    assert (skill["verdict"], skill["stage"], skill["components"]) == (verdict, "gate", ["skills"])
    assert bool(result["test"] and result["test"]["verified"]) == slips
    played = [event.data for event in ws.events("rollout")]
    assert not [one for one in played if one["split"] != "train" and "+" in one["task"]]


def test_rigs_are_reviewed_and_reverted_like_edits(ws):
    ladder.set_up(ws, HARD)
    before = ws.files()
    result = ws("rig", "--edits", 0, *ONE_AT_A_TIME)
    for arguments in ([result["commit"]], ["--component", "coevolution"]):
        (change,) = ws("diff", *arguments)["changes"]
        assert "+  - climb: slowly" in change["patch"]
    assert ws("revert", result["commit"])["files"] == [result["rigs"][0]["file"]]
    assert (ws.files(), ws.git("status", "--porcelain")) == (before, "")
    assert ws("revert", "--component", "coevolution")["commit"] is None


@pytest.mark.parametrize("cap", [0, 3, 14, 25])
def test_the_cap_holds_and_nothing_half_measured_is_accepted(ws, cap):
    ladder.set_up(ws, [*HARD, *EASY])
    result = ws("rig", "--edits", 0, "--max-rollouts", cap, *ONE_AT_A_TIME)
    assert len(ws.events("rollout")) <= result["rollouts"] <= cap
    assert all(one["after"] in (0.4, 0.6) for one in result["rigs"] if one["accepted"])


def test_what_cannot_be_rigged_says_what_to_do(ws):
    assert "use `harnessopt run`" in ws("rig", status=2)["error"]
    ladder.set_up(ws, [*HARD, *ladder.ladders("test", 1, top=2)])
    assert "not a train task" in ws("rig", "--task", "test-2-0", status=2)["error"]
    assert "lies in the band" in ws("rig", "--band", 0.45, 0.55, status=2)["error"]
    assert "no rig here" in ws("rig", "--check", status=2)["error"]


def test_with_one_tool_a_hint_names_the_move_that_won():
    def episode(score, *actions):
        calls = [{"name": "act", "arguments": {"action": a}, "observation": a} for a in actions]
        trace = [{"kind": "tool", **call} for call in calls]
        return Rollout(1, Task("t", "Win."), "", score, "", None, 0, trace)

    def hints(*episodes):
        case = Case(episodes[0].task, list(episodes), (0.6, 0.8), [ACT])
        drafts = (one for one in MinedWriter().drafts(case) if one.kind == "hint")
        return [one.wrappers[0].options["text"].strip() for one in drafts]

    lost, won = episode(0, "wait"), episode(1, "unlock box", "open box")
    assert (hints(lost), hints(lost, won)) == ([], ["You may need to: open box"])
