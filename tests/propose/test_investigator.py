"""The `reflective` proposer: what it is shown, its tools, and how it shares out the work."""

import json
import re
from dataclasses import replace

import pytest

from harnessopt.core.config import Caps, ModelConfig
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.core.nouns import COMPONENTS, Rollout, Task
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.models.budget import Budget
from harnessopt.models.hosted.model import HostedModel
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Attempt, Evidence, ParallelProposer, ProposalFailed
from harnessopt.propose.reflective import Reflective
from tests.conftest import make_tasks
from tests.support.scripted import (
    PRICE,
    Response,
    by_rules,
    question_of,
    results_of,
    system_of,
    tools_of,
)

HARNESS = Harness({"system.md": File(b"Name the desk.\n")}, Layout(NATIVE_PATHS))
DESKS = ("cards", "loans", "fraud")


def answer(new="Be exact.", **more):
    edits = [{"file": "system.md", "old": "", "new": new}] if new else []
    return json.dumps({"edits": edits, "summary": "Ask for care", "reason": "It guessed.", **more})


def calls(*made):
    return Response(tool_calls=list(made))


def desk_rollouts(count=12, padding=0):
    """Every second one fails, with the next desk's name."""
    rollouts = []
    for n in range(count):
        target, said = DESKS[n % 3], DESKS[(n + n % 2) % 3]
        text = f"Request {n} {'la ' * padding}middle-{n} {'la ' * padding}"
        feedback = f"expected exactly {target}" * (said != target)
        task = Task(f"t{n}", text, target)
        rollouts.append(Rollout(n + 1, task, said, float(said == target), feedback, None, 0, []))
    return rollouts


def evidence_of(rollouts, history=(), **more):
    return Evidence(HARNESS, rollouts, [], history, dict.fromkeys(COMPONENTS, 9000), **more)


@pytest.fixture
def meter_for(server):
    journal = Journal(IN_MEMORY)

    def make(*replies, cap=None, **settings):
        waiting = list(replies)
        server.script = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]
        config = ModelConfig(name="openai/m", api_base=server.url, price=PRICE, **settings)
        budget = Budget(Caps(max_cost=cap), journal, "r1")
        return Meter({"proposer": HostedModel(config, 4096)}, budget, "proposal")

    yield make
    journal.close()


def test_a_simple_suite_costs_one_call_that_holds_all_there_is_to_know(meter_for, server):
    history = [
        Attempt(
            "Add a list",
            "",
            "rejected",
            "it broke more",
            "cards: plastic",
            True,
            "c1",
            ["t1"],
            ["t0", "hidden-1"],
        ),
        Attempt("Name loans", "", "inconclusive", "", "", True, "c2", ["t3"], standing=True),
    ]
    told = {
        "guidance": "Never mention fees.",
        "scoring": "by the rubric R",
        "agent_model": "tiny-1b",
    }
    evidence = evidence_of(desk_rollouts(60), history, **told)
    meter = meter_for(answer(fixes=["t5", "t0", "nothing", "t1"]))
    assert Reflective().divide(evidence, meter, None) == [evidence]
    edit = Reflective().propose(evidence, meter)
    assert edit.files == {"system.md": b"Name the desk.\nBe exact.\n"}
    assert (edit.reason, edit.predicted) == ("Ask for care. It guessed.", ("t5", "t1"))
    (shown,) = map(question_of, server.requests)
    wanted = [*told.values(), "cards (20)", "- 10: Answered fraud where loans is right"]
    wanted += ["c1, rejected", "cards: plastic", "It fixed 1: t1", "It broke 2: t0\n"]
    wanted += ["c2, in the files now", *(f"middle-{n} " for n in range(1, 60, 2)), "middle-58"]
    assert [text for text in wanted if text not in shown] == []
    assert "hidden-1" not in shown


def test_what_does_not_fit_is_found_and_read_through_tools(meter_for, server):
    def script(request):
        results = results_of(request)
        if not results:
            return calls(("search_traces", {"pattern": r"MIDDLE-1\b"}), ("list_tasks", {}))
        if len(results) == 2:
            offset = int(re.search(r"t1, offset (\d+)", results[0])[1])
            return calls(("read_trace", {"task": "t1", "offset": offset}))
        return answer()

    meter = meter_for(None)
    server.script = script
    assert Reflective().propose(evidence_of(desk_rollouts(12, padding=20_000)), meter)
    found, listed, read = results_of(server.requests[-1])
    assert "middle-1 " not in question_of(server.requests[0])
    assert found.startswith("In 1 failed task(s): t1\nIn 0 passed task(s)\n")
    assert all(f"t{n}, scored" in listed for n in range(12))
    assert read.index("middle-1 ") == 150 and "[Go on with offset" in read
    assert all(len(json.dumps(one["messages"])) < 32_768 * 3 for one in server.requests)


def test_a_programs_standing_prompt_is_shown_once_and_each_tasks_own_lines_with_it(
    meter_for, server
):
    standing = "".join(f"Standing rule {n}.\n" for n in range(30))
    rollouts = [
        replace(
            one, trace=[{"kind": "context", "system": f"{standing}Customer {one.id}\n{standing}"}]
        )
        for one in desk_rollouts(6)
    ]
    Reflective().propose(evidence_of(rollouts), meter_for(answer()))
    shown = question_of(server.requests[0])
    assert shown.count("Standing rule 29.") == 2
    assert all(f"  Customer {one.id}\n" in shown for one in rollouts)


def test_one_edit_spans_every_component_and_a_repeated_change_is_made_once(meter_for):
    paths = ["guardrails.md", "memory/notes.md", "tools.md", "skills/a/SKILL.md", "subagents/a.md"]
    paths += ["scripts/a.py", "plugins/a.py"]
    longer = {"file": "system.md", "old": "Name the desk.", "new": "Name the desk. Only that."}
    made = [("edit_file", {"file": path, "content": "# New\n"}) for path in paths]
    final = 'Its reply {"desk": 1} was wrong.\n' + json.dumps({"edits": [longer], "reason": "Why."})
    meter = meter_for(calls(*made, ("edit_file", longer)), final)
    edit = Reflective().propose(evidence_of(desk_rollouts()), meter)
    assert edit.files == dict.fromkeys(paths, b"# New\n") | {
        "system.md": b"Name the desk. Only that.\n"
    }
    assert sorted(HARNESS.layout.components_of(edit.files)) == sorted(COMPONENTS)


def test_a_wrong_call_is_told_why_and_costs_nothing_else(meter_for, server):
    wrong = {
        "there is no such tool; did you mean 'read_trace'": ("read_trce", {}),
        "the arguments are not a JSON object": ("read_trace", "{oops"),
        '"task" is needed': ("read_trace", {}),
        '"offset" must be a whole number': ("read_trace", {"task": "t1", "offset": -1}),
        "the trace ends before step 9": ("read_trace", {"task": "t1", "step": 9}),
        "that is not a regular expression": ("search_traces", {"pattern": "("}),
        "no such file": ("read_file", {"file": "../tasks.jsonl"}),
        "you may write only to": ("edit_file", {"file": "harness.yaml", "content": "x"}),
        '"old" occurs 0 times': ("edit_file", {"file": "system.md", "old": "absent", "new": "x"}),
    }
    meter = meter_for(calls(*wrong.values()), answer())
    assert list(Reflective().propose(evidence_of(desk_rollouts()), meter).files) == ["system.md"]
    for fault, result in zip(wrong, results_of(server.requests[-1]), strict=True):
        assert result.startswith(f"Error: {fault}")


@pytest.mark.parametrize(("cap", "most"), [(None, 19), (0.2, 6)])
def test_a_model_that_never_stops_is_stopped_and_its_draft_is_kept(meter_for, server, cap, most):
    forever = calls(("edit_file", {"file": "system.md", "old": "", "new": "Be exact."}))
    edit = Reflective().propose(evidence_of(desk_rollouts()), meter_for(forever, cap=cap))
    assert edit.reason == 'Add "Be exact" to system.md.'
    assert 3 < len(server.requests) <= most
    with pytest.raises(ProposalFailed, match="no calls are left"):
        Reflective().propose(evidence_of(desk_rollouts(6)), meter_for(calls(("list_tasks", {}))))


def test_a_model_without_tools_gets_what_fits_and_the_earlier_form_of_reply_works(
    meter_for, server
):
    change = {"file": "system.md", "old": "", "new": "Loans are for debts."}
    old_form = json.dumps({"reason": "It mixed them up.", "edits": [change], "fixes": [1]})
    meter = meter_for(old_form, tool_calls="text", context_window=8000)
    edit = Reflective().propose(evidence_of(desk_rollouts(60, padding=300)), meter)
    (request,) = server.requests
    assert not tools_of(request) and len(json.dumps(request["messages"])) < 8000 * 3
    assert edit.predicted == (re.search(r"### Task (\w+)", question_of(request))[1],)
    assert edit.reason == 'Add "Loans are for debts" to system.md. It mixed them up.'


def test_a_server_that_takes_no_tools_and_little_text_is_asked_more_plainly(meter_for, server):
    def script(request):
        if tools_of(request):
            return Response("m does not support tools", 400)
        too_long = len(json.dumps(request["messages"])) > 25_000
        return Response("maximum context length exceeded", 400) if too_long else answer()

    meter = meter_for(None, retries=0)
    server.script = script
    assert Reflective().propose(evidence_of(desk_rollouts(60, padding=300)), meter).files


def test_a_second_run_replays_every_call_and_records_a_doubt_once(meter_for, server):
    doubts = [{"task": "t1", "why": "It is about fraud."}, {"task": "other", "why": "?"}, 7]
    replies = calls(("read_trace", {"task": "t1"})), answer(doubts=doubts)
    evidence = evidence_of(desk_rollouts())
    first = Reflective().propose(evidence, meter_for(*replies))
    assert Reflective().propose(evidence, meter := meter_for("unused")) == first
    assert len(server.requests) == 2
    assert [event.data for event in meter.budget.journal.events("doubted")] == doubts[:1]


def test_it_may_find_that_no_edit_would_help(meter_for, server):
    assert Reflective().propose(evidence_of(desk_rollouts()), meter_for(answer(""))) is None
    assert len(server.requests) == 1


def test_failures_that_do_not_fit_are_shared_out_by_cause(meter_for, server):
    proposer, meter = Reflective(), meter_for(answer())
    evidence = evidence_of(desk_rollouts(60, padding=1000))
    parts = proposer.divide(evidence, meter, None)
    assert isinstance(proposer, ParallelProposer) and not server.requests
    assert sorted([*{one.task.target for one in p.assigned}] for p in parts) == [
        [d] for d in sorted(DESKS)
    ]
    assert sum(len(part.assigned) for part in parts) == 30
    proposer.propose(parts[0], meter)
    shown = re.findall(r"### Task (\w+), scored 0\n", question_of(server.requests[0]))
    assert shown and {*shown} <= {one.task.id for one in parts[0].assigned}
    for siblings in (1, 2, 5):
        parts = proposer.divide(evidence_of(desk_rollouts()), meter, siblings)
        assert len(parts) == siblings
        assert sum(len(part.assigned or part.failures) for part in parts) == 6


def test_one_investigator_rewrites_when_the_search_is_stuck(meter_for, server):
    evidence, meter = replace(evidence_of(desk_rollouts()), stuck=True), meter_for(answer())
    assert Reflective().divide(evidence, meter, 1) == [evidence]
    for part in Reflective().divide(evidence, meter, 3):
        Reflective().propose(part, meter)
    assert ["anew" in question_of(one) for one in server.requests] == [False, False, True]


def investigate(ws, *replies):
    """Returns the requests that the proposer's model will have received."""
    asked = []

    def script(request):
        if request["model"] != "editor":
            return by_rules(request)
        asked.append(request)
        return replies[min(len(asked), len(replies)) - 1]

    ws.server.script = script
    ws.configure(proposers=["reflective"], proposer_model={**ws.model, "name": "openai/editor"})
    return asked


def first_train_task(request):
    return re.search(r"### Task (train-\d+)", request["messages"][1]["content"])[1]


def test_a_draft_is_tried_on_train_tasks_and_its_summary_is_the_commits_subject(ws):
    asked = investigate(ws)
    agent = ws.server.script

    def script(request):
        if request["model"] != "editor":
            return agent(request)
        asked.append(request)
        if results_of(request):
            return answer(
                "", summary="Tell it that it knows all", fixes=[first_train_task(request)]
            )
        one = ("try_draft", {"tasks": [first_train_task(request)]})
        write = [("edit_file", {"file": "system.md", "new": new}) for new in ("Guess.", "know-all")]
        return calls(one, write[0], one, write[1], one)

    ws.server.script = script
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    unchanged, _, useless, _, useful = results_of(asked[-1])
    assert "it changes nothing" in unchanged
    assert "and 0 with the draft" in useless and 'replied: "unsure"' in useless
    assert "scored 0 before, and 1 with the draft" in useful and "8 run(s) left" in useful
    assert (candidate["verdict"], candidate["predicted"]) == (
        "accepted",
        [first_train_task(asked[0])],
    )
    assert ws.git("log", "-1", "--format=%s") == "Tell it that it knows all"


def test_no_tool_reaches_a_task_that_is_not_in_the_evidence(ws):
    """A held-out task, and one that does not exist, get the very same answers."""
    held_out = next(row for row in make_tasks() if row["split"] == "test")
    names = ("validation-1", "test-0", "absent-0")
    made = [("list_tasks", {}), ("search_traces", {"pattern": "validation.s|test.s"})]
    made += [("read_file", {"file": "tasks.jsonl"})]
    made += [("edit_file", {"file": "system.md", "new": held_out["input"].upper()})]
    made += [("read_trace", {"task": name}) for name in names]
    made += [("try_draft", {"tasks": [name]}) for name in names]
    asked = investigate(ws, calls(*made), answer(""))
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    listed, found, file, _, *refused = results_of(asked[-1])
    assert {*re.findall(r"of the (\w+) set", listed)} == {"train"}
    assert found == "In 0 failed task(s)\nIn 0 passed task(s)"
    assert file.startswith("Error: no such file")
    assert {*refused} == {"Error: no task that you may see has that id; list_tasks names them."}
    assert "validation set" not in str(asked) and "test set" not in str(asked)
    # Nor is it told that its guess was a held-out task. The checks reject the edit afterwards.
    assert len(asked) == 2 and candidate["reason"].startswith("leak")
    assert not any("TEST SET" in system_of(one) for one in ws.server.requests)


def test_an_edit_that_the_checks_would_reject_is_sent_back_to_be_mended(ws):
    broken = json.dumps({"edits": [{"file": "memory/examples.jsonl", "content": "{}"}]})
    asked = investigate(ws, broken, answer("know-all"))
    (candidate,) = ws("run", "--rounds", 1)["candidates"]
    assert 'examples.jsonl:1: an example needs "input"' in question_of(asked[1])
    assert (candidate["verdict"], candidate["components"]) == ("accepted", ["system_prompt"])
