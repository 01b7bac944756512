"""`log --verify` and `gc`, on stored runs: c2 was kept and reverted, c3 is in force, c4 waits."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from harnessopt.core.journal.store import Journal
from harnessopt.harness import seals
from tests.conftest import Workspace
from tests.support.stored_runs import unpack

C3 = "kind = 'judged' AND json_extract(data, '$.id') = 'c3'"
LAST_RUN = "(SELECT max(id) FROM events WHERE kind = 'started')"
CITED = "(SELECT json_extract(data, '$.evidence[0]') FROM events WHERE kind = 'proposed')"
BETTER = f"UPDATE events SET data = json_set(data, '$.effect.after', 0.99) WHERE {C3}"


@pytest.fixture
def sealed(bare):
    bare.journal = unpack("first-sealed", bare)
    return bare


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def problems(ws):
    result = ws("log", "--verify", status=1)
    assert (result["status"], result["verified"]) == ("broken", False)
    return "\n".join(f"{one['kind']}: {one['text']}" for one in result["problems"])


def limits(ws):
    result = ws("log", "--verify")
    assert (result["status"], result["verified"]) == ("partial", False)
    return [one["kind"] for one in result["limits"]]


def log_ref(ws):
    return ws.git("for-each-ref", "--format=%(refname)", "refs/harnessopt/audit")


def test_an_unsealed_record_of_the_wrong_shape_is_a_problem(bare):
    garble = "UPDATE events SET data = json_set(data, '$.evidence', 'x') WHERE kind = 'proposed'"
    sql(unpack("0.2.0", bare), garble)
    assert "unreadable: the records of commit " in problems(bare)


def test_each_change_has_its_proposer_evidence_verdict_and_approval(sealed):
    result = sealed("log", "--verify")
    assert (result["status"], result["head"]) == (
        "intact",
        sealed.git("rev-parse", log_ref(sealed)),
    )
    kept, reverted, _ = result["changes"]
    assert (kept["proposer"], kept["verdict"], kept["approval"]) == (
        "command",
        "accepted",
        "automatic",
    )
    assert kept["evidence"] and kept["effect"]["gain"] == 0.6
    assert (reverted["approval"], reverted["by"]) == ("requested", "Test <test@example.invalid>")
    assert "3 changes agree with git" in sealed.text("log", "--verify")


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (BETTER, ["edited: ", "(judged c3, run r", "in its effect"]),
        (
            f"UPDATE events SET data = json_set(data, '$.output', 'x') WHERE id = {CITED}",
            ["(rollout"],
        ),
        ("UPDATE events SET data = substr(data, 1, 9) WHERE kind = 'started'", ["cut short or"]),
        (f"DELETE FROM events WHERE {C3}", ["(judged c3, run r", "was removed"]),
        ("DELETE FROM events WHERE id IN (5, 6)", ["removed: events 5 to 6 were removed"]),
        (f"DELETE FROM events WHERE id >= {LAST_RUN}", ["truncated: ", "(started, run r"]),
        ("UPDATE events SET kind = 'declined' WHERE kind = 'noise'", ["inserted: ", "(declined"]),
        ("DELETE FROM events", ["journal_lost: "]),
        ("DROP TABLE events", ["unreadable: "]),
    ],
)
def test_a_record_that_was_tampered_with_is_named(sealed, script, found):
    sql(sealed.journal, script)
    said = problems(sealed)
    assert all(words in said for words in found), said


def test_later_commands_do_not_paper_over_a_cut(sealed):
    sql(sealed.journal, f"DELETE FROM events WHERE id >= {LAST_RUN}")
    sealed("revert")
    assert "truncated: " in problems(sealed)


def test_a_journal_file_that_is_cut_or_gone_is_named(sealed):
    sealed.journal.write_bytes(sealed.journal.read_bytes()[:50_000])
    assert "unreadable: " in problems(sealed)
    shutil.rmtree(sealed.journal.parent)
    assert "was deleted, emptied or replaced" in sealed.text("log", "--verify", status=1)


def test_a_rewritten_commit_is_named_and_a_rebased_one_is_noted(sealed):
    ws, c3 = sealed, sealed.git("rev-parse", "HEAD")
    ws.git("commit", "-q", "--amend", "--no-edit", "--date=2001-01-01T00:00:00")
    assert limits(ws) == ["rebased"]
    ws.write("tools.md", "Something else.\n")
    ws.git("commit", "-q", "--amend", "--no-edit", "tools.md")
    ws.git("replace", "HEAD", c3)  # so that git itself would show the original
    assert f"rewritten: commit {c3[:10]} (c3 of r" in problems(ws)
    ws.git("reset", "-q", "--hard", "HEAD^")
    assert f"dropped: commit {c3[:10]}" in problems(ws)


def test_a_forged_commit_or_candidate_is_named(sealed):
    run = sealed("log")["runs"][-1]["run"]
    sealed.write("system.md", "Forged.\n")
    forged = sealed.commit(f"Edit\n\nHarnessopt-Run: {run}\nHarnessopt-Candidate: c9")
    sealed.git("update-ref", f"refs/harnessopt/{run}/c4", forged)
    said = problems(sealed)
    assert f"unrecorded: commit {forged[:10]}" in said and "/c4 is not the commit" in said


def test_the_branch_gives_away_a_log_that_was_removed_from_both_places(sealed):
    sealed.git("update-ref", ref := log_ref(sealed), f"{ref}^")
    assert "was rewritten or cut" in problems(sealed)
    sealed.git("update-ref", "-d", ref)
    sql(sealed.journal, "UPDATE events SET kind = 'note' WHERE kind = 'sealed'")
    assert "which the audit log no longer has" in problems(sealed)


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("", None),
        (BETTER, "(c3 of r"),
        ("UPDATE events SET kind = 'note' WHERE kind LIKE 'land%'", "unrecorded: "),
        (f"DELETE FROM events WHERE {C3}", "removed: event "),
    ],
)
def test_a_journal_with_no_seals_is_checked_as_far_as_git_can_speak(bare, script, found):
    sql(unpack("0.2.0", bare), script)
    assert found in problems(bare) if found else limits(bare) == ["unsealed"]


def test_a_clone_says_what_it_lacks_and_checks_commits_once_it_has_the_log(sealed, tmp_path):
    clone = Workspace(tmp_path / "clone", sealed.server)
    shutil.rmtree(clone.root)
    sealed.git("clone", "-q", ".", str(clone.root))
    assert "Not verified: there is no journal or audit log" in clone.text("log", "--verify")
    clone.git("fetch", "-q", "origin", "refs/harnessopt/*:refs/harnessopt/*")
    clone("revert")  # which begins a log of its own
    assert limits(clone) == ["no_journal"] and len(clone("log", "--verify")["changes"]) == 4
    clone.git("reset", "-q", "--hard", "HEAD^")
    clone.git("commit", "-q", "--amend", "--no-edit", "--author=Other <other@example.invalid>")
    assert "(c3 of r" in problems(clone)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", ["landing", "reverted", "sealed"])
def test_a_kill_before_any_write_is_no_tampering(sealed, kind, monkeypatch):
    append, dead = Journal.append_raw, []

    def dying(journal, run, name, *rest):
        if dead or name == kind:
            dead.append(name)
            raise Killed
        return append(journal, run, name, *rest)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Journal, "append_raw", dying)
        patch.setattr(
            seals,
            "_extend",
            lambda *given, extend=seals._extend: dying(*given[:3]) if dead else extend(*given),
        )
        sealed("revert")
    assert not sealed("log", "--verify")["problems"]
    sealed.write(f".git/{log_ref(sealed)}.lock", "")
    sealed("revert")
    result = sealed("log", "--verify")
    assert [one["kind"] for one in result["limits"]] == ["sealed_late"] * (kind == "reverted")
    assert [one["kind"] for one in result["changes"]][2:] == ["landed", "reverted"]


def test_gc_frees_space_and_keeps_what_resume_verify_and_revert_need(sealed, tmp_path):
    ws, stored = sealed, sealed.journal.read_bytes()
    planned = ws("gc", "--keep", 0, "--dry-run")
    assert ws.journal.read_bytes() == stored
    ws("report")
    before, collected = ws("log"), ws("gc", "--keep", 0)
    assert collected["dropped"] == planned["dropped"] | {"files": 1}
    assert collected["kept_runs"] == [before["runs"][-1]["run"]]  # it is unfinished
    assert ws.journal.stat().st_size < len(stored) and ws("log") == before
    resumed = ws("run", "--resume", "--sandbox", "none")
    assert resumed["cost"] == pytest.approx(before["runs"][-1]["cost"] + ws.server.spent)
    assert not any("train set" in str(request) for request in ws.server.requests)
    assert "Nothing to drop" in ws.text("gc")
    assert "traces, whose scores stay" in ws.text("gc", "--keep", 0)
    assert ws("log")["runs"][-1]["cost"] == resumed["cost"]
    assert "of the train set" in ws.text("show", resumed["candidates"][0]["evidence"][0])
    ws("report")
    ws("export", "--format", "atif", "--out", tmp_path / "traces.jsonl")
    assert ws("revert", "--to", "baseline")["files"] == ["system.md", "tools.md"]
    assert ws("log", "--verify")["verified"]


def test_gc_refuses_while_any_command_has_the_journal_open(sealed):
    with closing(Journal(sealed.journal)):
        assert "another harnessopt command" in sealed("gc", status=1)["error"]
