"""`show` and `blame`."""

import copy
import sqlite3
from contextlib import closing

from tests.conftest import editor, make_tasks
from tests.support.recorded import (
    HOSTILE,
    SECRETS,
    assert_no_control,
    assert_no_secret,
    with_secrets,
    with_tools,
)
from tests.support.stored_runs import unpack


def authors(ws, *path):
    """Each line's text, with its edit or else its commit or state."""
    lines = (line for file in ws("blame", *path)["files"] for line in file["lines"])
    return {
        one["text"]: one["edit"] or (one["commit"] if one["by"] == "person" else one["by"])
        for one in lines
    }


def cloned(ws, name, *flags):
    clone = copy.copy(ws)
    ws.git("clone", "-q", *flags, ws.root.parent.as_uri(), str(top := ws.root.parents[1] / name))
    clone.root = top / ws.root.name
    return clone


def test_from_a_line_to_its_edit_and_on_to_its_evidence(ws):
    ws.tasks(make_tasks(4, 6, 6))
    ws.configure(proposers=editor("echo useless >> system.md", "echo know-all >> system.md"))
    start = ws.git("rev-parse", "HEAD")
    run = ws("run", "--rounds", 2, "--no-prune")
    edit, commit = f"{run['run']}/c2", run["candidates"][1]["commit"]
    assert authors(ws) == {"Name the topic.": start, "know-all": edit}
    cited = ws("blame")["edits"][edit]["evidence"][0]
    text = ws.text("blame", "system_prompt")
    assert "accepted: better on validation" in text and f"show {cited['event']} -C" in text
    trace = ws("show", cited["event"])["trace"]
    assert (trace["candidate"], trace["split"], trace["output"]) == ("baseline", "train", "unsure")

    text = ws.text("show", "c1")
    assert "rejected" in text and "+useless" in text and f"task {cited['task']} replied" in text
    kept = ws("show", commit[:10])
    assert kept["id"] == "c2" and {one["score"] for one in kept["traces"]} == {1}
    assert ws("show", "HEAD")["traces"] == [one | {"candidate": "HEAD"} for one in kept["traces"]]
    assert len(ws("show")["traces"]) == run["rollouts"]
    assert "validation-" not in ws.text("show") and "validation-" in ws.text("show", "--full")

    clone = cloned(ws, "clone")
    assert authors(clone) == authors(ws)
    assert "scored 0.000 -> 1.000" in clone.text("blame")
    assert "blame" in clone("show", "c2", status=1)["error"]
    assert set(authors(cloned(ws, "shallow", "--depth=1")).values()) == {"unknown"}

    ws.write("system.md", ws.read("system.md") + "Mine.\n")
    ws.git("commit", "-qa", "--amend", "--no-edit")
    amended = ws.git("rev-parse", "HEAD")
    assert authors(ws) == {"Name the topic.": start, "know-all": edit, "Mine.": amended}


def test_lines_keep_their_authors_through_reverts_moves_and_encodings(ws):
    ws.write("memory/a.md", "one\ntwo\nthree\nfour\n")
    first = ws.commit()
    ws.write("memory/a.md", "one\nthree\nfour\n")
    ws.commit()
    ws.git("revert", "--no-edit", "HEAD")
    assert f"restored by {ws.git('rev-parse', 'HEAD')[:7]}" in ws.text("blame")
    ws.git("mv", "memory/a.md", "memory/b é.md")
    ws.commit()
    ws.write("memory/b é.md", "four\r\none\r\ntwo\r\nthree\r\nfive\r\n".encode("utf-16"))
    last = ws.commit()
    ws.write("memory/c.md", "six\n")
    old = dict.fromkeys(("one", "two", "three", "four"), first)
    assert authors(ws, "memory") == old | {"five": last, "six": "uncommitted"}
    assert authors(ws, ws.root / "memory" / "c.md") == {"six": "uncommitted"}
    assert "did you mean 'system.md'" in ws("blame", "sytem.md", status=2)["error"]


def test_blame_sees_into_a_string_and_through_a_merge(ws):
    ws.configure(components={"system_prompt": "app.py::SYSTEM"})
    ws.write("app.py", 'SYSTEM = "a\\nb"\n')
    first = ws.commit()
    ws.git("switch", "-qc", "side")
    ws.write("app.py", 'import os\nSYSTEM = "a\\nb\\nc"\n')
    side = ws.commit()
    ws.git("switch", "-q", "main")
    ws.git("merge", "-q", "--no-ff", "--no-edit", "side")
    assert authors(ws, "app.py") == {"a": first, "b": first, "c": side}


def test_a_trace_shows_each_event_as_text(bare, monkeypatch):
    with_secrets(bare, monkeypatch)
    with_tools(bare, f"{HOSTILE} {SECRETS} {'x' * 2000}")
    trace = bare("eval")["results"][0]["trace"]
    text = bare.text("show", trace)
    assert_no_control(text)
    assert_no_secret(text)
    assert "[red]r[/red]" in text and "\n  | # Heading\n" in text and "x" * 2000 not in text
    assert "reply [expert]" in text and "tool (invalid) missing" in text
    last = bare("show", trace)["trace"]["events"][-1]["id"]
    assert_no_secret(bare.stdout)
    alone = bare.text("show", last)
    assert "x" * 2000 in alone and "expert" not in alone
    assert "0 passed, 1 failed" in bare.text("show")
    assert "has 8 events" in bare("show", f"{trace}.99", status=2)["error"]
    assert "not a trace" in bare("show", "9" * 30, status=2)["error"]
    assert "not in git" in bare("blame", status=2)["error"]
    bare.git("init", "-q")
    bare.write("system.md", HOSTILE)
    assert_no_control(bare.text("blame"))


def test_diff_masks_the_evidence_as_show_does(bare, monkeypatch):
    with closing(sqlite3.connect(unpack("first-sealed", bare))) as journal, journal:
        change = "UPDATE events SET data = json_set(data, '$.output', ?) WHERE kind = 'rollout'"
        journal.execute(change, [f"said {SECRETS}"])
    with_secrets(bare, monkeypatch)
    for command in ("diff", "show"):
        bare(command, "c2")
        assert "said " in bare.stdout
        assert_no_secret(bare.stdout)
