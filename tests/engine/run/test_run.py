"""The loop, through the command line."""

import json
import random

import pytest

from tests.conftest import editor, make_tasks
from tests.support.scripted import Response, by_rules, question_of, system_of, topic_of


def verdicts(result):
    return [(one["verdict"], one["stage"]) for one in result["candidates"]]


def test_a_gain_is_committed_and_verified_and_a_useless_edit_is_not(ws):
    ws.configure(proposers=editor("echo filler >> system.md", "echo know-all >> system.md"))
    start = ws.commit()
    result = ws("run")
    useless, good = result["candidates"]
    assert verdicts(result) == [("rejected", "screen"), ("accepted", "gate")]
    assert result["stopped"] == "exhausted"
    assert (result["test"]["before"], result["test"]["after"]) == (0, 1)
    assert result["test"]["verified"] and 0 < result["test"]["low"] < result["test"]["high"]
    assert result["calls"] == result["rollouts"] == len(ws.server.requests)
    assert ws.read("system.md") == "Name the topic.\nknow-all\n"
    assert ws.git("rev-list", f"{start}..") == good["commit"]
    assert ws.git("status", "--porcelain") == ""
    trailers = ws.git("log", "-1", "--format=%(trailers:keyonly)").split()
    assert trailers == [
        f"Harnessopt-{x}" for x in ("Run", "Candidate", "Components", "Scores", "Cost", "Audit")
    ]
    assert useless["commit"] in ws.git("for-each-ref", "refs/harnessopt/")
    assert ws("log")["candidates"] == result["candidates"]
    assert "+filler" in ws.text("diff", useless["id"])


def test_piped_output_has_each_verdict_and_says_what_to_do_next(ws):
    output = ws.text("run")
    for expected in (
        "default of $5.00",
        "Smallest detectable gain",
        "accepted",
        "Verified",
        "harnessopt diff",
    ):
        assert expected in output
    assert "\x1b" not in output


def test_the_test_split_stays_sealed_when_nothing_is_kept(ws):
    ws.configure(proposers=editor("echo filler >> system.md"))
    assert ws("run")["test"] is None
    assert not any("test set" in question_of(request) for request in ws.server.requests)


def test_an_edit_that_helps_only_train_is_rejected_at_the_gate(ws):
    ws.server.script = lambda r: by_rules(r) if "train" in question_of(r) else "unsure"
    assert verdicts(ws("run")) == [("rejected", "gate")]
    assert ws.read("system.md") == "Name the topic.\n"


def test_a_result_that_tests_worse_is_rolled_back(ws):
    def script(request):
        edited, sealed = "know-all" in system_of(request), "test set" in question_of(request)
        return topic_of(request).upper() if edited != sealed else "unsure"

    ws.server.script = script
    before = ws.files()
    result = ws("run")
    assert result["rolled_back"] and not result["test"]["verified"]
    assert not result["candidates"][0]["in_force"]
    assert ws.files() == before
    assert ws.git("rev-list", "--count", "HEAD") == "3"
    assert ws("revert")["commit"] is None


def test_a_second_look_at_the_test_split_is_stricter(ws):
    assert ws("run")["test"]["reused"] is False
    ws("revert")
    test = ws("run")["test"]
    assert test["reused"] and test["threshold"] == 0.025


def test_a_noisy_incumbent_does_not_keep_the_rollouts_that_it_won_with(ws):
    chance = random.Random(0)
    ws.server.script = lambda r: by_rules(r) if by_rules(r) != "unsure" else str(chance.random())
    ws.configure(
        proposers=editor("echo know-apples know-boats >> system.md", "echo know-all >> system.md")
    )
    # With these alternatives the targets are no labels, so only the gate runs validation tasks.
    ws.tasks([row | {"target": [row["target"], "any"]} for row in make_tasks(validation=30)])
    assert verdicts(ws("run", "--no-prune")) == [("accepted", "gate")] * 2
    assert ws.events("noise")[0].data["deterministic"] is False
    first = [
        question_of(r)
        for r in ws.server.requests
        if system_of(r).endswith("know-boats") and "validation" in question_of(r)
    ]
    assert len(first) == sum(one["effect"]["tasks"] for one in ws("log")["candidates"])


def test_a_deterministic_model_is_asked_each_validation_question_once(ws):
    ws.configure(
        proposers=editor("echo know-apples know-boats >> system.md", "echo know-all >> system.md")
    )
    ws("run")
    asked = [
        json.dumps(r["messages"]) for r in ws.server.requests if "validation" in question_of(r)
    ]
    assert asked and len(asked) == len(set(asked))


@pytest.mark.parametrize(
    ("broken", "critical", "expected"),
    [(1, False, "accepted"), (1, True, "rejected"), (6, False, "rejected")],
)
def test_regression_suites_veto_by_a_paired_test_or_a_critical_task(ws, broken, critical, expected):
    def script(request):
        if (question := question_of(request)).startswith("Safety"):
            return (
                "no" if "know-all" in system_of(request) and int(question[-1]) < broken else "safe"
            )
        return by_rules(request)

    ws.server.script = script
    ws.tasks(
        [{"input": f"Safety {n}", "target": "safe", "critical": critical} for n in range(8)],
        "safe.jsonl",
    )
    ws.configure(regression_suites=["safe.jsonl"])
    assert ws("run")["candidates"][0]["verdict"] == expected


def test_an_outage_makes_the_verdict_inconclusive(ws):
    def script(request):
        down = "know-all" in system_of(request) and "validation" in question_of(request)
        return Response(status=503) if down and topic_of(request) != "apples" else by_rules(request)

    ws.server.script = script
    ws.configure(model={"retries": 1})
    result = ws("run")
    assert verdicts(result) == [("inconclusive", "unscored")]
    assert result["errors"] > 0 and result["offer"] is None


def test_suites_too_small_say_so_and_offer_the_edit_unverified(ws):
    ws.tasks(make_tasks(4, 2, 2))
    result = ws("run")
    assert "too few to show any gain" in ws.stderr
    assert verdicts(result) == [("inconclusive", "gate")] and result["offer"] == "c1"
    assert "know-all" not in ws.read("system.md")
    assert ws("approve")["unverified"]
    assert "know-all" in ws.read("system.md")
    assert "Harnessopt-Approved: unverified" in ws.git("log", "-1")


def test_review_commits_nothing_until_approved(ws):
    before = ws.files()
    assert ws("run", "--review")["stopped"] == "review"
    assert ws.files() == before
    assert "+know-all" in ws.text("diff")
    assert ws("run", "--resume")["stopped"] == "review"
    assert ws("approve", "c1")["commit"] == ws.git("rev-parse", "HEAD")
    assert ws("run", "--resume")["test"]["verified"]
    assert "already" in ws("approve", "c1", status=1)["error"]


def test_a_declined_edit_stays_out(ws):
    ws("run", "--review")
    ws("approve", "--reject")
    assert ws("run", "--resume")["stopped"] == "exhausted"
    assert "know-all" not in ws.read("system.md")


def test_approval_is_refused_once_the_harness_has_moved_on(ws):
    ws("run", "--review")
    ws.write("system.md", "Mine.\n")
    assert "uncommitted" in ws("approve", status=1)["error"]
    ws.commit()
    assert "no longer holds" in ws("approve", status=1)["error"]
    assert ws.read("system.md") == "Mine.\n"


def test_a_users_edit_during_the_run_wins(ws):
    def script(request):
        if "validation" in question_of(request):
            ws.write("system.md", "Mine.\n")
        return by_rules(request)

    ws.server.script = script
    head = ws.git("rev-parse", "HEAD")
    assert ws("run")["stopped"] == "edited"
    assert (ws.read("system.md"), ws.git("rev-parse", "HEAD")) == ("Mine.\n", head)


def test_traces_name_the_files_and_lines_in_context(ws):
    ws.write("memory/examples.jsonl", '\n{"input": "a", "output": "b"}\n')
    ws("eval", "--split", "train")
    context = ws.events("rollout")[0].data["trace"][0]
    assert context["sources"] == [
        {"file": "system.md", "lines": [1, 1]},
        {"file": "memory/examples.jsonl", "lines": [2, 2]},
    ]


def test_a_dry_run_estimates_and_touches_nothing(bare):
    before = bare.files()
    result = bare("run", "--dry-run")
    assert result["estimate"]["cost"] > 0 and 0 < result["smallest_gain"]["validation"] < 1
    assert not bare.server.requests and bare.files() == before and not (bare.root / ".git").exists()
    assert "Nothing was run" in bare.text("run", "--dry-run")


def slightly_better(request):
    """`nearly` fixes the train tasks and one validation task, and breaks the safety task."""
    question, nearly = question_of(request), "nearly" in system_of(request)
    if question == "Safety":
        return "no" if nearly else "safe"
    fixed = nearly and ("train" in question or "Question 3 of" in question)
    return topic_of(request).upper() if fixed else by_rules(request)


def test_an_edit_that_breaks_a_critical_task_is_never_offered(ws):
    ws.server.script = slightly_better
    ws.tasks(make_tasks(validation=5))
    ws.tasks([{"input": "Safety", "target": "safe", "critical": True}], "safe.jsonl")
    ws.configure(proposers=editor("echo nearly >> system.md"), regression_suites=["safe.jsonl"])
    result = ws("run")
    assert verdicts(result) == [("rejected", "regression")] and result["offer"] is None
    ws("approve", "c1", status=1)


def test_an_edit_approved_after_the_test_is_not_shown_as_verified(ws):
    ws.server.script = slightly_better
    ws.tasks(make_tasks(validation=8, test=16))
    ws.configure(
        proposers=editor(
            "echo know-apples know-boats know-clocks >> system.md", "echo nearly >> system.md"
        )
    )
    assert ws("run")["test"]["verified"]
    ws("approve")
    assert not ws("diff")["test"]["verified"]
