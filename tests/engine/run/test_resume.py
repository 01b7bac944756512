"""Stopping at a bad moment, and carrying on."""

import contextlib
import json
import signal
import sqlite3
import threading
from collections import Counter

import psutil
import pytest

from harnessopt.engine.project import Project
from harnessopt.harness.repository import Repository
from tests.conftest import editor, ended, make_tasks, wait_for
from tests.support.scripted import Response, Server, by_rules, question_of


def repeats(requests):
    asked = Counter(json.dumps(r["messages"]) for r in requests if "train" not in question_of(r))
    return sum(count - 1 for count in asked.values())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_nothing_and_resume_repeats_no_settled_call(ws, number):
    reached, release = threading.Event(), threading.Event()

    def script(request):
        if sum("validation" in question_of(r) for r in ws.server.requests) == 6:
            reached.set()
            release.wait(30)
        return by_rules(request)

    ws.server.script = script
    before = ws.files()
    process = ws.start("run", "--json", "--concurrency", 1)
    wait_for(reached.is_set)
    assert "another harnessopt" in ws("revert", status=1)["error"]
    process.send_signal(number)
    threading.Timer(1, release.set).start()
    stdout, stderr = process.communicate(timeout=60)
    assert ws.files() == before
    if number == signal.SIGINT:
        assert process.returncode == 130 and json.loads(stdout)["stopped"] == "interrupted"
        assert b"--resume" in stderr and b"Traceback" not in stderr
    release.set()
    result = ws("run", "--resume")
    assert result["test"]["verified"] and len(result["candidates"]) == 1
    assert result["calls"] == len(ws.server.requests)
    assert repeats(ws.server.requests) == (number == signal.SIGKILL)  # the one that never settled
    assert result["cost"] >= ws.server.spent - 1e-12


def test_a_revoked_key_stops_the_run_and_a_new_port_does_not_matter(ws):
    ws.server.script = lambda r: (
        Response(status=401) if "test set" in question_of(r) else by_rules(r)
    )
    assert "--resume" in ws("run", status=1)["error"]
    other = Server()
    ws.configure(model={"api_base": other.url})
    result = ws("run", "--resume")
    other.stop()
    assert result["test"]["verified"]
    assert all("test set" in question_of(request) for request in other.requests)
    assert result["cost"] == pytest.approx(ws.server.spent + other.spent)


def test_a_settled_agent_call_is_replayed_when_only_its_judge_was_cut_off(ws):
    ws.configure(
        suites=[{"path": "tasks.jsonl", "scorer": {"judge": "Right?"}}],
        judge_model={**ws.model, "name": "openai/judge"},
    )
    ws.server.script = lambda r: Response("x", 401 if r["model"] == "judge" else 200)
    ws("run", "--rounds", 1, status=1)
    ws.server.script = lambda r: '{"score": 0}'
    ws("run", "--resume")
    asked = [json.dumps(r["messages"]) for r in ws.server.requests if r["model"] == "m"]
    assert len(asked) == len(set(asked))


def test_the_cap_spans_resumes_and_can_be_raised(ws):
    first = ws("run", "--max-calls", 50)
    assert (first["stopped"], first["candidates"][0]["stage"]) == ("cap", "cap")
    assert ws("run", "--resume")["calls"] == first["calls"] == len(ws.server.requests)
    result = ws("run", "--resume", "--max-calls", 200)
    assert result["run"] == first["run"] and result["test"]["verified"]
    assert repeats(ws.server.requests) == 0


def test_a_real_mismatch_is_explained_and_deletes_nothing(ws):
    first = ws("run", "--max-calls", 50)
    ws.tasks(make_tasks(10, 10, 10))
    assert "the tasks changed" in ws("run", "--resume", status=2)["error"]
    ws.tasks(make_tasks()[::-1])
    assert ws("run", "--resume", "--max-calls", 200)["run"] == first["run"]


def test_a_crash_between_the_commit_and_the_files_is_completed_once(ws, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Repository, "check_out", lambda *_: 1 / 0)
        ws("run")
    assert "know-all" not in ws.read("system.md")
    assert ws("run", "--resume")["test"]["verified"]
    assert ws.read("system.md").count("know-all") == 1
    assert (ws.git("rev-list", "--count", "HEAD"), ws.git("status", "-s")) == ("2", "")


def test_text_outside_ascii_survives_a_locale_that_cannot_show_it(ws):
    ws.write("system.md", "Répondez 日本語\n")
    ws.configure(proposers=editor("echo 'know-all ✓' >> system.md; echo 'Añade 規則'"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for name in ("run", "diff"):
        process = ws.start(name, **ascii_only)
        stderr = process.communicate(timeout=120)[1]
        assert process.returncode == 0, stderr
    assert ws.read("system.md") == "Répondez 日本語\nknow-all ✓\n"
    assert "Répondez 日本語" in ws.server.requests[0]["messages"][0]["content"]
    assert "Añade 規則" in ws.git("log", "-1")


def test_a_journal_from_a_newer_version_is_refused_untouched(ws):
    ws("eval", "--split", "train")
    database = sqlite3.connect(Project(ws.root).journal_path)
    assert database.execute("PRAGMA user_version").fetchone() == (1,)
    database.execute("PRAGMA user_version = 99")
    database.close()
    assert "newer harnessopt" in ws("log", status=1)["error"]


def test_an_outage_stops_the_run_and_its_candidate_is_judged_on_resume(ws):
    ws.server.script = lambda r: (
        Response(status=503) if len(ws.server.requests) > 8 else by_rules(r)
    )
    ws.configure(model={"retries": 0})
    result = ws("run", status=1)
    assert [one["verdict"] for one in result["candidates"]] == ["inconclusive"]
    ws.server.script = by_rules
    result = ws("run", "--resume")
    assert [one["verdict"] for one in result["candidates"]] == ["accepted"]


def test_an_outage_does_not_use_up_the_sealed_test(ws):
    def script(request):
        down = "test set" in question_of(request) and "apples" not in question_of(request)
        return Response(status=429) if down else by_rules(request)

    ws.server.script = script
    assert "9 of 12 test tasks could not be scored" in ws.text("run", status=1)
    ws.server.script = by_rules
    test = ws("run", "--resume")["test"]
    assert test["verified"] and not test["reused"]


def test_ctrl_c_waits_for_a_commit_in_progress(ws):
    hook = f'cd "{ws.root}"; [ -e armed ] && grep -q refs/heads && touch in && sleep 1'
    ws.write("../.git/hooks/reference-transaction", f"#!/bin/sh\n{hook}\nexit 0\n")
    (ws.root / "../.git/hooks/reference-transaction").chmod(0o755)
    ws.server.script = lambda r: ws.write("armed", "") or by_rules(r)
    process = ws.start("run")
    wait_for((ws.root / "in").exists)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert "know-all" in ws.read("system.md") and ws.git("status", "-suno") == ""


def test_ctrl_c_stops_a_proposers_children(ws):
    ws.configure(proposers=[{"command": "sleep 600 & wait"}])
    process = ws.start("run")
    owner, sleepers = psutil.Process(process.pid), []

    def found():
        with contextlib.suppress(psutil.Error):
            sleepers.extend(one for one in owner.children(recursive=True) if one.name() == "sleep")
        return sleepers

    wait_for(found)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    wait_for(lambda: ended(sleepers[0].pid), 10)
