"""The check for the user's edits, which the search makes before every step."""

import os

import pytest

from harnessopt.core.errors import HarnessChanged
from harnessopt.harness import repository
from harnessopt.harness.branch import Branch
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.repository import Repository

TEXT, OTHER = "Name the topic.\n", "Name the TOPIC.\n"


def checked_once(ws):
    branch = Branch(Repository(ws.root, Layout(NATIVE_PATHS)), None, "refs/heads/main")
    branch.require_unchanged(start := branch.tip)
    return branch, start


def same_size_and_time(ws):
    before = (ws.root / "system.md").stat()
    ws.write("system.md", OTHER)
    os.utime(ws.root / "system.md", ns=(before.st_atime_ns, before.st_mtime_ns))


def only_staged(ws):
    ws.write("system.md", OTHER)
    ws.git("add", "system.md")
    ws.write("system.md", TEXT)


def only_committed(ws):
    ws.write("system.md", OTHER)
    ws.commit()
    ws.git("checkout", "HEAD^", "--", "system.md")


def committed_and_packed(ws):
    only_committed(ws)
    ws.git("pack-refs", "--all")


CHANGES = {
    "same size and time": same_size_and_time,
    "only staged": only_staged,
    "only committed": only_committed,
    "committed and packed": committed_and_packed,
    "made executable": lambda ws: (ws.root / "system.md").chmod(0o755),
    "deleted": lambda ws: (ws.root / "system.md").unlink(),
    "new file": lambda ws: ws.write("memory/new.md", "A note.\n"),
    "no longer ignored": lambda ws: (ws.root / ".gitignore").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_an_earlier_check_is_seen(ws, change):
    ws.write(".gitignore", "private.md\n")
    ws.write("memory/private.md", "Mine.\n")
    branch, start = checked_once(ws)
    CHANGES[change](ws)
    with pytest.raises(HarnessChanged, match=r"\.md changed since"):
        branch.require_unchanged(start)


@pytest.mark.parametrize("line", ["checkout -qb other", "checkout -q --detach"])
def test_leaving_the_branch_is_seen(ws, line):
    branch, _ = checked_once(ws)
    ws.git(*line.split())
    assert not branch.checked_out


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_it_starts_no_git_while_nothing_changes(bare, monkeypatch, hashes):
    bare.git("init", "-q", "-b", "main", f"--object-format={hashes}")
    bare.commit()
    branch, start = checked_once(bare)
    monkeypatch.setattr(repository, "run_git", lambda *line, **_: pytest.fail(f"git {line[1]}"))
    branch.require_unchanged(start)
    assert branch.checked_out
