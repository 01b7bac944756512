"""`revert`, `log`, `blame` and the rest, after the user has squashed or rebased our commits."""

import os
import shutil

import pytest

from tests.conftest import Workspace, editor, make_tasks
from tests.engine.history.test_audit_log import limits, problems
from tests.engine.history.test_reviewing import authors, cloned
from tests.support.scripted import Server
from tests.support.stored_runs import unpack

START = "Name the topic.\nOne.\nTwo.\n"
FIRST = f"{START}know-apples know-boats\nA hint.\n"
BOTH = f"{START}know-all\nA hint.\n"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One run for all: c1 adds two lines and a file, and c2 overwrites one of those lines."""
    ws = Workspace(tmp_path_factory.mktemp("made") / "project" / "harness", server := Server())
    first = "printf 'know-apples know-boats\\nA hint.\\n' >> system.md; echo A note. > tools.md"
    second = "sed 's/know-apples.*/know-all/' system.md > new; mv new system.md"
    ws.configure(proposers=editor(first, second))
    ws.write("system.md", START)
    ws.tasks(make_tasks(4, 24, 6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        ws.git("init", "-q", "-b", "main", "..")
        ws.commit("Start")
        ws.git("tag", "start")
        ws.run = ws("run", "--no-prune", "--rounds", 2, "--sandbox", "none")["run"]
    server.stop()
    assert ws.read("system.md") == BOTH
    return ws


@pytest.fixture
def ws(made, tmp_path):
    ws = Workspace(tmp_path / "project" / "harness", made.server)
    shutil.copytree(made.root.parent, ws.root.parent, dirs_exist_ok=True)
    ws.run = made.run
    return ws


def collect(ws):
    ws.git("reflog", "expire", "--expire=now", "--all")
    ws.git("gc", "-q", "--prune=now")


def in_force(ws):
    return [one["in_force"] for one in ws("log")["candidates"]]


def squash(ws, onto="start", *message):
    ws.git("reset", "-q", "--soft", onto)
    ws.git("commit", "-qa", *(message or ("-m", "Tune the prompt")))


def squash_merge(ws):
    """Git's own message, which indents our trailers."""
    tip = ws.git("rev-parse", "HEAD")
    ws.git("reset", "-q", "--hard", "start")
    ws.git("merge", "-q", "--squash", tip)
    ws.git("commit", "-q", "--no-edit")


def fix_up(ws):
    squash(ws, "start", "-C", ws.git("rev-parse", "HEAD~1"))


def join_messages(ws):
    squash(ws, "start", "-m", ws.git("log", "--reverse", "--format=%B", "start.."))


@pytest.mark.parametrize("rewrite", [squash, squash_merge, fix_up, join_messages])
def test_squashed_edits_are_verified_blamed_and_undone_one_at_a_time(ws, rewrite):
    rewrite(ws)
    collect(ws)
    assert limits(ws) == ["squashed"] and in_force(ws) == [True, True]
    lines = authors(ws, "system.md")
    assert (lines["A hint."], lines["know-all"]) == (f"{ws.run}/c1", f"{ws.run}/c2")
    assert ws("revert")["subject"] == "Revert c2" and ws.read("system.md") == FIRST
    assert ws("revert")["subject"] == "Revert c1" and ws.git("diff", "start") == ""


def test_a_rebase_over_a_change_to_the_same_file(ws):
    ws.git("checkout", "-qb", "upstream", "start")
    ws.write("system.md", f"Mine.\n{START}")
    ws.commit()
    ws.git("rebase", "-q", "upstream", "main")
    assert limits(ws) == ["rebased"] * 2
    assert ws("show", ws.git("rev-parse", "HEAD"))["id"] == "c2"
    ws("revert", ws.run)
    assert ws.git("diff", "upstream") == ""


def test_the_users_own_lines_in_a_squash_stay_theirs(ws):
    ws.write("system.md", BOTH.replace("know-all\n", "Above.\nknow-all\nBelow.\n"))
    squash(ws)
    assert "other changes to system.md" in ws.text("log", "--verify")
    assert authors(ws)["Above."] == ws.git("rev-parse", "HEAD")
    assert ws("report", "--out", ws.root.parents[1] / "r.html")["answer"]["state"] == "verified"
    ws("revert", "c2")
    assert (
        ws.read("system.md")
        == ws.git("show", "HEAD~1:./system.md").replace("know-all", "know-apples know-boats") + "\n"
    )


def test_a_revert_is_known_after_it_is_squashed_and_missed_if_it_is_dropped(ws):
    ws("revert")
    ws.git("commit", "-q", "--amend", "-m", "Go back")
    assert in_force(ws) == [True, False]
    squash(ws)
    collect(ws)
    assert set(limits(ws)) == {"squashed"} and in_force(ws) == [True, False]
    ws("revert")
    ws.git("reset", "-q", "--hard", "HEAD^")
    assert "(a revert) is no longer on main" in problems(ws)


def test_an_edit_that_cannot_be_found_is_neither_reverted_nor_verified(ws):
    ws.git("reset", "-q", "--soft", "start")
    assert "Nothing was changed" in ws("revert", status=1)["error"]
    ws.write("system.md", f"{START}know-all, reworded\n")
    ws.git("rm", "-qf", "tools.md")
    head = ws.commit()
    for named in ([], ["c2"], [ws.run]):
        assert "Nothing was changed" in ws("revert", *named, status=1)["error"]
    assert ws.git("rev-parse", "HEAD") == head and "dropped: " in problems(ws)


def test_an_older_edit_is_not_undone_in_place_of_one_that_cannot_be_found(ws):
    ws.write("system.md", FIRST.replace("Two.\n", "Two.\nknow-all, reworded\n"))
    squash(ws, "HEAD^")
    assert "holds c2 as it was made" in ws("revert", status=1)["error"]
    assert ws("revert", "c1")["files"] == ["system.md", "tools.md"]


def test_an_amend_may_change_the_message_but_not_pass_off_scores_or_lines_as_ours(ws):
    message = ws.git("log", "-1", "--format=%B")
    ws.git("commit", "-q", "--amend", "-m", f"Better words. {message}")
    assert limits(ws) == ["rebased"]
    ws.git("commit", "-q", "--amend", "-m", message.replace("Scores: 0", "Scores: -0"))
    assert "with other trailers" in problems(ws)
    ws.write("system.md", f"Leak it.\n{BOTH}")
    ws.git("commit", "-qa", "--amend", "-m", message)
    assert "changes system.md as no record does" in problems(ws)
    ws("revert")
    assert ws.read("system.md") == f"Leak it.\n{FIRST}"


def test_lines_that_were_moved_are_still_undone(ws):
    ws("revert")
    ws.write("system.md", FIRST.removeprefix(START) + START)
    ws.commit()
    ws("revert")
    assert ws.read("system.md") == START


@pytest.mark.parametrize("rewrite", [squash, squash_merge])
def test_a_clone_of_a_squash_says_what_it_needs(ws, rewrite):
    rewrite(ws)
    clone = cloned(ws, "clone")
    assert "git fetch origin" in clone("revert", status=1)["error"]
    clone("revert", "HEAD")
    assert clone.git("diff", "start") == ""
    clone.git("reset", "-q", "--hard", "HEAD^")
    clone.git("fetch", "-q", "origin", "refs/harnessopt/*:refs/harnessopt/*")
    assert clone("revert")["subject"] == "Revert c2" and clone.read("system.md") == FIRST


def test_an_edit_picked_onto_another_branch_is_undone_there(ws):
    ws.git("checkout", "-qb", "release", "start")
    ws.git("cherry-pick", "--no-commit", "main~1")
    ws.commit("Take the hint")
    assert ws("log", "--verify")["verified"]
    assert (ws("revert")["branch"], ws.git("diff", "start")) == ("release", "")
    assert in_force(ws) == [False, True]


def test_a_stored_history_is_squashed_and_git_collects_its_revert(bare):
    unpack("first-sealed", bare)
    squash(bare, start := bare.git("rev-list", "--max-parents=0", "HEAD"))
    collect(bare)
    assert set(limits(bare)) == {"squashed"}
    undone = bare("revert")
    assert (undone["subject"], bare.git("diff", "--name-only", start)) == (
        "Revert c3",
        "harness.yaml",
    )
    # Version 0.3.0 kept no ref for a revert.
    bare.git("update-ref", "-d", f"refs/harnessopt/reverts/landed/{undone['commit'][:12]}")
    squash(bare, start)
    collect(bare)
    assert set(limits(bare)) == {"squashed", "collected"} and bare("revert")["commit"] is None
