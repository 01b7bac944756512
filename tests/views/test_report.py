"""`report` and `view`: what the page says, what it withholds, and who may fetch it."""

import http.client
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harnessopt.core.journal.run_events import Reflection
from harnessopt.engine.history.summary import RunSummary
from harnessopt.engine.project import Project
from harnessopt.views.report import traces
from harnessopt.views.report.answer import answer
from harnessopt.views.report.chart import Chart, Point
from harnessopt.views.report.masking import shareable
from harnessopt.views.report.page import Contents, build
from tests.conftest import Workspace, editor, make_tasks
from tests.support.pages import OWN_KEY, SHAPED_KEY, finished_run, grid_of, section, source, viewing
from tests.support.scripted import TOPICS, by_rules, system_of


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    with finished_run(tmp_path_factory.mktemp("report")) as ws:
        yield ws


@pytest.fixture
def copy(done, tmp_path):
    ws = Workspace(tmp_path / "copy", done.server)
    shutil.copytree(done.root, ws.root, dirs_exist_ok=True)
    return ws


def test_the_answer_and_the_spend_are_the_runs_own(done):
    written, run = done("report"), done.result
    page = Path(written["out"]).read_text("utf-8")
    assert (written["run"], written["answer"]["state"]) == (run["run"], "verified")
    top = section(page, "answer")
    assert "from 0.0% to 100.0% on unseen tasks" in top and "tried 4 edits and kept 2" in top
    assert f"p = {run['test']['p']:.2g}" in top and f"${run['cost']:.3f}" in top
    assert f"Agent openai/m {run['calls']} " in section(page, "spend")
    for one in run["candidates"]:
        assert f"{one['verdict'].capitalize()}: {one['reason']}" in section(page, "candidates")
    assert done.git("status", "--porcelain") == ""


def test_the_grid_has_the_journals_scores_and_none_for_an_edit_that_never_ran(done):
    grid = grid_of(source(done, "--show-test"))
    start, _, partial, refused, final = (
        {grid["tasks"][int(row)]["id"]: score for row, score in column.items()}
        for column in grid["scores"]
    )
    assert (set(start.values()), refused, set(final.values())) == ({0}, {}, {100})
    assert [partial[f"validation-{n}"] for n in (4, 5, 6, 7)] == [100, 100, 0, 0]
    assert [one["base"] for one in grid["columns"]] == [0, 0, 0, 2, 2]


def test_no_key_and_no_test_task_reaches_the_page(done):
    sealed, shown = source(done), source(done, "--show-test")
    assert "[REDACTED]" in shown and SHAPED_KEY not in shown and OWN_KEY not in shown
    assert "of the test set" in shown and "test-3" in shown
    assert "of the test set" not in sealed and "test-3" not in sealed
    assert "of the validation set" in sealed and "Question" not in source(done, "--no-traces")


def test_a_typed_summary_is_masked_at_every_depth(done):
    summary = RunSummary.model_validate(done.result)
    summary.candidates[0].reflection = Reflection(cause=f"It pasted {SHAPED_KEY}")
    assert shareable(summary).candidates[0].reflection.cause == "It pasted [REDACTED]"
    assert SHAPED_KEY in summary.candidates[0].reflection.cause


def test_an_edit_that_quotes_a_test_task_is_withheld_and_a_fruitless_run_says_why(ws):
    ws.tasks(tasks := make_tasks(train=4, validation=8, test=6))
    ws.configure(proposers=editor(f"echo {tasks[-1]['input']} >> system.md"))
    ws("run", "--rounds", 1)
    page = source(ws)
    assert "1 failed a check" in section(page, "answer") and "of the test set" not in page
    assert "of the test set" in section(source(ws, "--show-test"), "candidates")


def test_past_the_limit_the_traces_that_tell_most_are_kept(done, monkeypatch):
    monkeypatch.setattr(traces, "MOST_TRACES", 4)
    grid = grid_of(page := source(done))
    assert [len(column) for column in grid["traces"]] == [2, 0, 0, 0, 2]
    assert "as many as fit" in section(page, "about")


@pytest.mark.parametrize("name", ["system.md", "tasks.jsonl", "harness.yaml", ".", "system.md/a"])
def test_out_overwrites_nothing_of_the_harness(done, name):
    files = done.files()
    assert str(done.root) in done("report", "--out", done.root / name, status=2)["error"]
    assert done.files() == files


def test_out_makes_its_folder_and_a_missing_run_is_named(done, bare, tmp_path):
    written = done("report", done.result["run"], "--out", out := tmp_path / "new" / "é #1.html")
    assert (written["bytes"], written["url"]) == (out.stat().st_size, out.as_uri())
    assert "there is no run r0" in done("report", "r0", status=2)["error"]
    assert "no run yet" in bare("report", status=1)["error"]


def test_a_page_can_be_made_at_each_kind_of_moment_in_a_run(copy):
    project, states = Project(copy.root, measuring=False), []
    with closing(sqlite3.connect(project.journal_path, isolation_level=None)) as journal:
        firsts = "SELECT min(id) FROM events GROUP BY kind ORDER BY 1 DESC"
        for (first,) in journal.execute(firsts).fetchall():
            journal.execute("DELETE FROM events WHERE id > ?", (first,))
            states.append(build(project, Contents()).answer.state)
    assert len(states) > 10 and list(dict.fromkeys(states)) == ["verified", "unfinished"]


def test_the_answer_follows_a_later_edit_and_a_revert(copy):
    copy.write("guardrails.md", "Be kind.\n")
    copy.commit()
    assert "has changed since" in copy("report")["answer"]["caveats"][0]
    copy("revert", "--to", "baseline")
    copy.write("tasks.jsonl", "{broken")
    assert copy("report")["answer"]["state"] == "reverted"


@pytest.mark.parametrize(
    ("run", "test", "state", "said"),
    [
        ({}, {"gain": 0.05}, "unverified", "+5.0 points, which may be chance"),
        ({}, {"gain": 0}, "unverified", "showed no gain"),
        ({}, {"stale": True}, "unverified", "kept, but not tested"),
        ({}, {"conclusive": False}, "unverified", "could not be scored"),
        ({"rolled_back": True}, {"gain": -0.1}, "rolled_back", "it tested worse"),
        ({"test": None, "stopped": "interrupted"}, {}, "unfinished", "2 edits kept so far"),
        ({"test": None, "candidates": []}, {}, "nothing_kept", "kept no edit"),
    ],
)
def test_only_a_verified_run_is_answered_with_yes(done, run, test, state, said):
    summary = done.result | {"test": done.result["test"] | {"verified": False} | test} | run
    told = answer(RunSummary.model_validate(summary), False, {}, 0.2)
    assert told.state == state and said in told.headline and "Yes" not in told.headline


def test_transfer_is_shown_for_each_model(copy):
    assert section(source(copy), "transfer") == ""
    copy.configure(models=[copy.model | {"name": "openai/other"}])
    copy("transfer", "--limit", 4, "--model", "openai/m", "--model", "openai/other")
    shown = section(source(copy), "transfer")
    assert "openai/other" in shown and shown.count("4 0.0% 100.0% +100.0") == 2


def test_an_audits_alarm_overrules_the_yes_and_outlasts_a_partial_audit(ws):
    ws.server.script = lambda r: str(TOPICS).upper() if "hedge" in system_of(r) else by_rules(r)
    ws.tasks(make_tasks(train=4, validation=8, test=6))
    suites = [{"path": "tasks.jsonl", "scorer": "contains"}]
    ws.configure(suites=suites, proposers=editor("echo hedge >> system.md"))
    assert ws("run", "--rounds", 1, "--no-prune")["test"]["verified"]
    (alarm,) = ws("audit", "--only", "alarms")["alarms"]
    ws("audit", "--only", "ablation")
    page = source(ws)
    assert "in doubt" in section(page, "answer") and alarm["detail"] in section(page, "answer")
    assert "evaluator agree? alarm" in section(page, "audit")
    assert "system prompt 8 0.0% 100.0%" in section(page, "audit")


@pytest.mark.parametrize(("scores", "tasks"), [((0, 1), 3), ((0.85, 0.9), 1000), ((1,), 100_000)])
def test_the_charts_scale_holds_every_bar_and_little_else(scores, tasks):
    points = [Point("c", "kept", "validation", 1, score, tasks) for score in scores]
    chart, ends = Chart(False, points, [], 1), [end for one in points for end in one.interval]
    assert all(0 <= chart.y(end) <= 100 for end in ends)
    assert chart.levels[-1] - chart.levels[0] <= 2 * (max(ends) - min(ends)) + 0.01


def fetch(port, path="/", host=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers={"Host": host} if host is not None else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_view_listens_on_loopback_and_answers_only_to_its_names(done):
    with viewing(done) as viewer:
        address, port = viewer.socket.getsockname()
        assert address == "127.0.0.1"
        for host in (None, "localhost:9000", "[::1]"):
            status, page = fetch(port, host=host)
            assert status == 200 and "Yes, it improved" in page and OWN_KEY not in page
        for host in ("", "site.invalid", f"localhost.site.invalid:{port}", "127.0.0.1@a.invalid"):
            assert {fetch(port, path, host)[0] for path in ("/", "/stamp")} == {403}
        assert {fetch(port, path)[0] for path in ("/tasks.jsonl", "/../harness.yaml")} == {404}
        assert "it is in use" in done("view", "--port", port, status=1)["error"]


def test_view_prints_its_address_at_once_and_ends_on_ctrl_c(bare):
    with bare.start("view", "--port", 0, "--json") as running:
        try:
            assert "no run yet" in fetch(json.loads(running.stdout.readline())["port"])[1]
        finally:
            running.send_signal(signal.SIGINT)
        assert b"Traceback" not in running.communicate()[1] and running.returncode == 130
