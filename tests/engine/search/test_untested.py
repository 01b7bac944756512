"""An edit that a run kept and did not test meets the sealed test in the next run."""

import pytest

from harnessopt.engine.search import sealed
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.harness.undo import without_remnants
from tests.conftest import editor
from tests.support.scripted import Response, by_rules, question_of, system_of, topic_of

START = "Name the topic.\n"


def harmful(request):
    """`know-all` helps on train and validation, and ruins the test."""
    edited, sealed = "know-all" in system_of(request), "test set" in question_of(request)
    return topic_of(request).upper() if edited != sealed else "unsure"


def press_ctrl_c(*_):
    raise KeyboardInterrupt


def keep_and_interrupt(ws, monkeypatch, *flags):
    with monkeypatch.context() as patch:
        patch.setattr(sealed, "verify", press_ctrl_c)
        first = ws("run", "--rounds", 1, *flags, status=130)
    assert first["candidates"][0]["landed"] and first["test"] is None
    return first


def test_a_harmful_edit_is_rolled_back_and_the_users_later_work_stays(ws, monkeypatch):
    ws.server.script = harmful
    first = keep_and_interrupt(ws, monkeypatch)
    ws.write("system.md", f"{START}know-all\nBe brief.\n")
    ws.commit()
    ws.write("guardrails.md", "Be kind.\n")
    result = ws("run", "--rounds", 0)
    assert (result["test"]["before"], result["test"]["after"], result["rolled_back"]) == (
        1,
        0,
        True,
    )
    assert [one["run"] for one in result["earlier"]] == [first["run"]]
    assert (ws.read("system.md"), ws.read("guardrails.md")) == (f"{START}Be brief.\n", "Be kind.\n")
    assert result["baseline"] == ws.git("rev-parse", "HEAD") and ws.git("status", "-s") == ""
    assert ws("log")["runs"][0]["rolled_back"] and ws("log", "--verify")["status"] != "broken"
    assert ws("run", "--rounds", 0)["calls"] == 0


def test_a_good_edit_is_verified_once_after_a_review(ws):
    ws("run", "--review")
    ws("approve")
    assert "left untested" in ws.text("run", "--rounds", 0)
    test = ws("log")["runs"][0]["test"]
    assert test["verified"] and (test["before"], test["after"], test["threshold"]) == (0, 1, 0.05)
    assert ws("run", "--rounds", 0)["earlier"] == [] and "know-all" in ws.read("system.md")


def test_the_search_goes_on_from_the_rollback_after_a_squash(ws, monkeypatch):
    ws.server.script = lambda r: by_rules(r) if "know-apples" in system_of(r) else harmful(r)
    start = ws.git("rev-parse", "HEAD")
    keep_and_interrupt(ws, monkeypatch)
    ws.git("reset", "--soft", start)
    ws.commit("Mine")
    rules = "know-apples know-boats know-clocks know-drums"
    ws.configure(proposers=editor(f"echo {rules} >> system.md"))
    result = ws("run", "--rounds", 1)
    assert result["earlier"][0]["rolled_back"] and not result["rolled_back"]
    assert ws.read("system.md") == f"{START}{rules}\n"


def test_neither_a_small_cap_nor_an_outage_lets_an_edit_off(ws, monkeypatch):
    keep_and_interrupt(ws, monkeypatch)
    assert ws("run", "--max-calls", 4, "--concurrency", 1)["stopped"] == "cap"
    ws.configure(model={"retries": 0})
    ws.server.script = lambda r: Response(status=503)
    assert "could not be scored" in ws("run", status=1)["error"]
    ws.server.script = harmful
    ws("prune")
    assert "know-all" not in ws.read("system.md")


def test_a_rollback_on_another_branch_is_repeated_on_the_edits_own(ws, monkeypatch):
    ws.server.script = harmful
    keep_and_interrupt(ws, monkeypatch)
    ws("run", "--rounds", 0, "--branch", "other")
    assert ws.git("show", "other:./system.md") == START.strip()
    assert ws("run", "--rounds", 0)["calls"] == 0 and ws.read("system.md") == START


def test_a_kill_between_the_test_and_the_rollback_only_delays_it(ws, monkeypatch):
    ws.server.script = harmful
    with monkeypatch.context() as patch:
        patch.setattr(sealed, "roll_back", press_ctrl_c)
        ws("run", "--rounds", 1, status=130)
    assert ws("run", "--rounds", 0)["calls"] == 0 and ws.read("system.md") == START


def test_an_edit_that_the_user_reverted_needs_no_test(ws, monkeypatch):
    keep_and_interrupt(ws, monkeypatch)
    ws("revert")
    result = ws("run", "--rounds", 0)
    assert (result["calls"], result["test"], result["earlier"]) == (0, None, [])


@pytest.mark.parametrize(
    ("before", "after", "now", "expected"),
    [
        ("a", "a x y", "a x Y mine", "a Y mine"),
        ("a b", "a x", "a x mine", "a b mine"),
        ("a b", "a x", "a mine", "a mine"),
        ("a b c", "a c", "a mine c", "a b mine c"),
    ],
)
def test_only_the_intact_lines_of_an_edit_are_taken_out(before, after, now, expected):
    def harness(words):
        text = "".join(f"{word}\r\n" for word in words.split())
        return Harness({"system.md": File(text.encode())}, Layout(NATIVE_PATHS))

    left = without_remnants(*map(harness, (now, before, after)))
    assert left.files == harness(expected).files
