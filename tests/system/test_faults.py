"""Faults from outside: kills, a full disk, locks, and a user who works on meanwhile.

`benchmarks/faults.py` strikes every command at many more points.
"""

import os
import subprocess
import sys
import threading
from random import Random

import pytest

from harnessopt.harness.branch import Branch
from harnessopt.sandbox import tree
from harnessopt.sandbox.process import Limits, run_process
from tests.conftest import ROOT, make_tasks
from tests.support import ordeals
from tests.support.scripted import by_rules, question_of
from tests.support.striking import PROGRAM, Fault, attempt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="faults are injected on Linux only")
RUN = ("run", "--rounds", 1, "--sandbox", "none")
MOVE = "git moves the branch"


@pytest.fixture
def small(ws):
    ws.tasks(make_tasks(2, 6, 0))
    ws.commit()
    return ws


def at_the_gate(ws, act):
    """Does it once, while the edit is being measured."""
    once = threading.Lock()

    def script(request):
        if "validation" in question_of(request) and once.acquire(blocking=False):
            act()
        return by_rules(request)

    ws.server.script = script


def test_a_run_struck_again_and_again_ends_as_an_unbroken_one(tmp_path, server):
    ordeal = ordeals.Ordeal(ordeals.rollback, tmp_path, server)
    chosen = [
        Fault("kill", PROGRAM, delay=0.2),  # the proposer, which nothing confines
        Fault("interrupt", "after reserved", 3),
        Fault("kill", "rename"),  # between the commit and the files
        Fault("kill", "after rolled_back"),
    ]
    strikes = ordeal.play([chosen])
    assert len(strikes) == len(chosen) and any(one.mid_commit for one in strikes)
    ordeal.play(ordeal.at_random("kill", Random(0), 3))  # it checks the end for itself


def test_a_git_that_outlives_the_kill_commits_once_and_asking_again_reverts_no_more(small):
    ws = small
    ws(*RUN)
    head = ws.git("rev-parse", "HEAD")
    slow = 'if [ "$1" = prepared ] && grep -q refs/heads; then sleep 1; fi'
    ws.write("../.git/hooks/reference-transaction", f"#!/bin/sh\n{slow}\n")
    (ws.root / "../.git/hooks/reference-transaction").chmod(0o755)
    assert attempt(ws, ["revert"], Fault("kill", MOVE), patience=0).status == -9
    result = ws("revert")
    assert (result["subject"], result["commit"]) == ("Revert c1", ws.git("rev-parse", "HEAD"))
    assert (ws.git("rev-parse", "HEAD~1"), ws.git("status", "-s")) == (head, "")


def test_an_approval_owns_up_to_its_commit(small):
    small(*RUN, "--review")
    assert attempt(small, ["approve"], Fault("kill", "before landed")).status == -9
    assert small("approve")["commit"] == small.git("rev-parse", "HEAD")
    outcome = attempt(small, ["revert"], Fault("interrupt", MOVE))
    assert outcome.status == 130 and small.git("rev-parse", "HEAD")[:10] in outcome.result["error"]


def test_a_full_disk_stops_a_run_that_then_resumes():
    line = ["unshare", "-Urm"]
    if subprocess.run(["sh", "-c", "unshare -Urm mount -t tmpfs t /tmp"]).returncode:
        pytest.skip("this machine lets us mount no small file system")
    line += [sys.executable, ROOT / "benchmarks" / "faults.py", "full"]
    done = subprocess.run([*line, "--story", "one_edit", "--count", "1"], capture_output=True)
    assert done.returncode == 0 and b"0 failed" in done.stdout, done


def test_a_command_is_blamed_for_a_full_disk_only_if_it_filled_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "is_full", lambda _: True)
    monkeypatch.setattr(tree, "_GREEDY", 2**16)

    def run(command):
        return run_process(
            ["sh", "-c", command], tmp_path, os.environ, Limits(), None, b"", [tmp_path]
        )

    with pytest.raises(OSError, match="No space"):
        run("false")
    assert run("head -c 100000 /dev/urandom > big").exceeded == "disk"


def test_a_stale_lock_is_named_and_left_and_a_live_one_is_waited_for(small):
    ws, head = small, small.git("rev-parse", "HEAD")
    ws(*RUN, "--review")
    for name in ("index.lock", "refs/heads/main.lock"):
        (lock := ws.root.parent / ".git" / name).touch()
        os.utime(lock, (0, 0))
        assert f"{name} exists" in ws("approve", status=1)["error"]
        assert ws.git("rev-parse", "HEAD") == head and "know-all" not in ws.read("system.md")
        lock.unlink()
    lock.touch()
    threading.Timer(0.7, lock.unlink).start()
    ws("approve")
    assert (ws.git("rev-parse", "HEAD~1"), ws.git("status", "-s")) == (head, "")


def test_a_second_run_is_refused_and_disturbs_nothing(small):
    second = []
    at_the_gate(small, lambda: second.append(small(*RUN, status=1)))
    assert attempt(small, RUN).result["candidates"][0]["landed"]
    assert "another harnessopt" in second[0]["error"]
    assert len(small("log")["runs"]) == 1


@pytest.mark.parametrize(("path", "stopped"), [("../app.py", "rounds"), ("system.md", "edited")])
def test_the_user_commits_at_the_last_moment(small, monkeypatch, path, stopped):
    move, theirs = Branch._move, []

    def beaten_to_it(branch, commit, tip, why):
        if why == "landed" and not theirs:
            small.write(path, "Mine.\n")
            theirs.append(small.commit())
        move(branch, commit, tip, why)

    monkeypatch.setattr(Branch, "_move", beaten_to_it)
    assert small(*RUN)["stopped"] == stopped
    assert small.git("rev-parse", f"HEAD~{int(stopped == 'rounds')}") == theirs[0]
    assert (small.read(path), small.git("status", "-s")) == ("Mine.\n", "")


def test_a_switch_to_a_branch_without_the_harness_stops_the_run(small, monkeypatch):
    top, head = small.root.parent, small.git("rev-parse", "HEAD")
    empty = small.git("commit-tree", small.git("hash-object", "-wt", "tree", os.devnull), "-m", "0")
    small.git("branch", "empty", empty)
    monkeypatch.chdir(top)
    at_the_gate(small, lambda: subprocess.run(["git", "checkout", "-q", "empty"], check=True))
    assert small(*RUN)["stopped"] == "edited"
    assert [path.name for path in top.iterdir()] == [".git"]
    subprocess.run(["git", "checkout", "-q", "main"], check=True)
    assert small.git("rev-parse", "main", "empty").split() == [head, empty]
    assert small(*RUN, "--resume")["candidates"][0]["landed"]


def test_a_scorer_that_changes_mid_run_scores_nothing(small):
    small.write("score.sh", "grep -q unsure && echo 0 || echo 1\n")
    small.configure(
        suites=[{"path": "tasks.jsonl", "scorer": {"command": "sh score.sh"}}],
    )
    small.commit()
    at_the_gate(small, lambda: small.write("score.sh", "echo 0\n"))
    assert "the scorer changed" in small(*RUN, status=1)["error"]
    small.git("checkout", "score.sh")
    assert small(*RUN, "--resume")["candidates"][0]["effect"]["after"] == 1
