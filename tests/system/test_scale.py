"""What keeps large suites and long histories cheap, counted and never timed."""

import gc
import math
import sqlite3
from contextlib import closing

import pytest

from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Rollout, Task
from harnessopt.core.stats import p_value
from harnessopt.engine.project import Project
from harnessopt.engine.search.leaks import Haystack, LeakCheck
from harnessopt.harness import ignoring, repository
from tests.conftest import editor, make_tasks


@pytest.fixture
def work(monkeypatch):
    """The git processes started, and the kind of each event read."""
    done = {"git": [], "read": []}
    run_git, select = repository.run_git, Journal._select

    def counted_git(folder, *arguments, **options):
        done["git"].append(arguments[0])
        return run_git(folder, *arguments, **options)

    def counted_select(*arguments):
        events = select(*arguments)
        done["read"] += [event.kind for event in events]
        return events

    def of(command):
        done.update(git=[], read=[])
        command()
        return {name: list(items) for name, items in done.items()}

    for module in (repository, ignoring):
        monkeypatch.setattr(module, "run_git", counted_git)
    monkeypatch.setattr(Journal, "_select", counted_select)
    return of


def test_log_and_diff_start_no_more_git_and_read_no_rollouts_as_history_grows(ws, work):
    ws.configure(proposers=editor("echo know-all >> system.md", *["echo more >> system.md"] * 2))
    ws("run", "--rounds", 1, "--no-prune")
    short = work(lambda: ws("log")), work(lambda: ws("diff"))
    ws("revert")
    ws("run", "--rounds", 3, "--no-prune")
    log, diff = work(lambda: ws("log")), work(lambda: ws("diff"))
    assert [one["in_force"] for one in ws("log")["candidates"]] == [False, True, False, False]
    assert (log["git"], diff["git"]) == (short[0]["git"], short[1]["git"])
    assert [log["read"].count(kind) for kind in ("rollout", "reserved", "settled")] == [2, 2, 2]
    assert "settled" not in diff["read"]


def test_diff_gives_each_file_its_own_patch_from_one_git_process(ws, work):
    ws.write("memory/link.md", "A file, for now.\n")
    ws.write("scripts/run.sh", "true\n")
    ws.write("scripts/gone.sh", "false\n")
    start = ws.commit()
    ws.write("system.md", "Name it.\n")
    ws.commit()
    few = work(lambda: ws("diff", start))["git"]
    (ws.root / "scripts/run.sh").chmod(0o755)
    for path in ("memory/link.md", "scripts/gone.sh"):
        (ws.root / path).unlink()
    (ws.root / "memory/link.md").symlink_to("a.md")
    for path in ("memory/a.md", 'memory/a "b" é.md', "memory/a/b.md", "memory/[a].md"):
        ws.write(path, f"diff --git a/{path} b/{path}\r\nno line end")
    ws.write("scripts/data", b"\0\0\xff")
    ws.write("scripts/empty", "")
    ws.commit()
    assert work(lambda: ws("diff", start))["git"].count("diff-tree") == few.count("diff-tree")
    changes = ws("diff", start)["changes"]
    assert len(changes) == 10
    for change in changes:
        plain = ("--literal-pathspecs", "-c", "core.quotePath=false", "diff-tree", "-p")
        alone = ws.git(*plain, "--relative", start, "HEAD", "--", change["path"])
        assert change["patch"] == f"{alone}\n"


def test_totals_follow_the_events_and_a_journal_without_them_gives_the_same_log(ws):
    ws.configure(proposers=editor("echo idle >> system.md", "echo know-all >> system.md"))
    first = ws("run", "--rounds", 1, "--no-prune")
    resumed = ws("run", "--resume", "--rounds", 2)
    assert first["calls"] < resumed["calls"] == len(ws.server.requests)
    logged = ws("log")
    assert logged["runs"][0]["calls"] == resumed["calls"]
    path = Project(ws.root, measuring=False).journal_path
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DELETE FROM events WHERE kind = 'totals'")
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
        assert ws("log") == logged
        database.execute("DROP TRIGGER full")
    assert ws("log") == ws("log") == logged
    assert len(ws.events("totals")) == 1


def test_eval_holds_no_finished_rollout(bare):
    def held():
        gc.collect()
        return sum(type(one) is Rollout for one in gc.get_objects())

    def script(request):
        if len(bare.server.requests) == 24:
            counts.append(held())
        return "APPLES"

    counts, bare.server.script = [held()], script
    bare.tasks(make_tasks(4, 4, 4))
    result = bare("eval", "--trials", 2, "--concurrency", 1)
    assert (result["score"], result["steps"], len(result["results"])) == (0.25, 24, 24)
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("length", [11, 18, 19, 20, 28, 29])
def test_ten_words_from_anywhere_in_a_task_are_a_leak_and_nine_are_not(length):
    tokens = [f"w{number}" for number in range(length)]
    check = LeakCheck([], [Task("1", " ".join(tokens))])
    for size in (9, 10):
        passages = (" ".join(tokens[start : start + size]) for start in range(length - size + 1))
        assert {check.quotes_held_out(passage) for passage in passages} == {size == 10}


def test_the_leak_check_searches_no_more_as_tasks_that_share_a_template_grow(monkeypatch):
    def searches(size):
        texts = [
            f"Please read this ticket and then route it to one queue: {n}" for n in range(size)
        ]
        tasks = [Task(text, text) for text in texts]
        searched.clear()
        assert not LeakCheck(tasks[::2], tasks[1::2]).quotes_held_out(texts[0])
        return len(searched)

    searched, search = [], Haystack.search
    monkeypatch.setattr(Haystack, "search", lambda *given: searched.append(1) or search(*given))
    assert searches(2000) == searches(20) > 0


def test_the_sign_test_is_exact_on_a_large_test_split():
    middle = math.comb(30_000, 15_000) / 2**30_000
    assert p_value([1, -1] * 15_000) == pytest.approx((1 + middle) / 2, rel=1e-12)


def test_a_stream_of_events_crosses_pages_in_order(tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        for number in range(700):
            journal.append_raw(f"r{number % 2}", "abc"[number % 3], {"number": number})
        assert list(journal.stream("b", "a", run="r1")) == journal.events("a", "b", run="r1")
        assert [event.data["number"] for event in journal.stream(*"abc")] == list(range(700))
        assert journal.latest("a", "r0").data == {"number": 696}
