"""Repositories as people have them. `test_history.py` has the plain ones."""

import os
import shutil
import subprocess

import pytest

from tests.conftest import editor, make_tasks

EDIT = "echo know-all >> system.md; mkdir -p memory; echo A note. > 'memory/née 日本.md'"
RUN = ("run", "--rounds", 1, "--sandbox", "none")


@pytest.fixture
def small(bare):
    bare.tasks(make_tasks(2, 6, 0))
    bare.configure(proposers=editor(EDIT))
    return bare


@pytest.fixture
def repo(small, ws):
    return ws


def kept(ws, *flags):
    (candidate,) = ws(*RUN, *flags)["candidates"]
    assert candidate["landed"], candidate["reason"]
    return candidate["commit"]


def round_trip(ws):
    before, status = ws.files(), ws.git("status", "-s")
    commit = kept(ws)
    assert ws.git("rev-parse", "HEAD") == commit and "know-all" in ws.read("system.md")
    assert ws.git("status", "-s") == status
    assert ws("revert")["files"] == ["memory/née 日本.md", "system.md"]
    assert (ws.files(), ws.git("status", "-s")) == (before, status)


def hook(ws, name, script):
    path = ws.root / ws.git("rev-parse", "--git-path", f"hooks/{name}")
    path.write_text(f"#!/bin/sh\n{script}\n", "utf-8")
    path.chmod(0o755)


def conflict(ws, path):
    """Leaves `other` and `main` with rival changes to the file."""
    for line in (["checkout", "-qb", "other"], ["checkout", "-q", "main"]):
        ws.git(*line)
        ws.write(path, f"{line[-1]}\n")
        ws.commit()


def test_a_linked_work_tree_from_inside_a_hook_with_odd_settings(repo, tmp_path, monkeypatch):
    first, head, files = repo.root, repo.git("rev-parse", "HEAD"), repo.files()
    repo.git("worktree", "add", "-q", "-b", "linked", str(tmp_path / "linked ü"))
    for name in ("i18n.commitEncoding", "i18n.logOutputEncoding"):
        repo.git("config", name, "UTF-16" if "log" in name else "ISO-8859-1")
    repo.root = tmp_path / "linked ü" / first.name
    own = repo.git("rev-parse", "--absolute-git-dir")
    with monkeypatch.context() as as_in_a_hook:
        as_in_a_hook.setenv("GIT_DIR", own)
        as_in_a_hook.setenv("GIT_INDEX_FILE", f"{own}/index")
        kept(repo)
    assert repo.git("status", "-s") == "" and "know-all" in repo.git("show", "HEAD:./system.md")
    assert repo("revert")["branch"] == "linked" and repo.files() == files
    assert "another work tree" in repo(*RUN, "--branch", "main", status=2)["error"]
    repo.root = first
    assert (repo.git("rev-parse", "HEAD"), repo("log")["runs"]) == (head, [])


def test_a_submodules_edit_outlives_its_detached_head(repo, tmp_path):
    source, name = repo.root.parent, repo.root.name
    (outer := tmp_path / "outer").mkdir()
    repo.root = outer
    repo.git("init", "-q")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source), "sub")
    head = repo.commit()
    repo.root = outer / "sub" / name
    repo.git("checkout", "-q", "--detach")
    commit = kept(repo)
    assert "HEAD is detached" in repo.stderr
    repo.git("-C", str(outer), "submodule", "update", "-q")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")
    assert "know-all" not in repo.read("system.md")
    assert repo.git("-C", str(outer), "rev-parse", "HEAD") == head
    assert len(repo("diff", commit)["changes"]) == 2
    repo("revert", "--to", "c1")
    assert "know-all" in repo.read("system.md")


def test_no_commits_no_identity_hooks_and_an_ignored_component(small):
    small.git("init", "-q", "-b", "main", "..")
    small.git("config", "user.useConfigOnly", "true")
    small.write(".gitignore", "tools.md\n")
    small.write("tools.md", "Private.\n")
    small.git("add", "tasks.jsonl")
    for name in ("pre-commit", "commit-msg", "post-commit"):
        hook(small, name, f"touch '{small.root}/hooked'; exit 1")
    assert "no commits" in small("revert", status=1)["error"]
    kept(small)
    assert "not part of the harness: tools.md" in small.stderr
    assert small.git("log", "--format=%an").split() == ["harnessopt"] * 2
    assert small.git("ls-tree", "--name-only", "HEAD").split() == ["memory", "system.md"]
    assert "A  tasks.jsonl" in small.git("status", "-s") and "hooked" not in small.files()


def test_a_hook_that_refuses_the_branch_changes_nothing(repo):
    hook(repo, "reference-transaction", '[ "$1" != prepared ] || ! grep -q refs/heads')
    repo.write("system.md", "Not yet committed.\n")
    before = repo.files(), repo.git("status", "-s")
    assert "hook" in repo(*RUN, status=1)["error"]
    assert (repo.files(), repo.git("status", "-s")) == before


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_commits_are_signed_and_a_key_that_hangs_costs_only_the_signature(
    repo, tmp_path, monkeypatch
):
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    for setting in (("commit.gpgSign", "true"), ("gpg.format", "ssh"), ("user.signingKey", key)):
        repo.git("config", *setting)
    assert "SSH SIGNATURE" in repo.git("cat-file", "commit", kept(repo))
    (asking := tmp_path / "asking").write_text("#!/bin/sh\nsleep 600\n", "utf-8")
    asking.chmod(0o755)
    repo.git("config", "gpg.ssh.program", str(asking))
    monkeypatch.setattr("harnessopt.harness.repository.SIGNING_SECONDS", 0.5)
    assert "SSH SIGNATURE" not in repo.git("cat-file", "commit", repo("revert")["commit"])
    assert "not signed" in repo.stderr and "know-all" not in repo.read("system.md")


def test_a_file_stored_with_crlf_before_autocrlf_was_set_keeps_it(repo):
    repo.write("system.md", "Name\r\nthe topic.\r\n")
    start = repo.commit()
    repo.git("config", "core.autocrlf", "true")
    repo.git("config", "core.safecrlf", "true")
    round_trip(repo)
    assert repo.git("rev-parse", "HEAD~2") == start
    assert repo.git("diff", "--numstat", start, "HEAD~1", "--", "system.md").startswith("1\t0")


def test_nothing_is_committed_in_the_middle_of_gits_own_work(repo):
    conflict(repo, "system.md")
    head = repo.git("rev-parse", "HEAD")
    for begin, end, flags, said in [
        ("merge other", "merge --abort", [], "conflict"),
        ("merge --squash other", "reset --hard", ["--branch", "new"], "conflict"),
        ("merge -Xours --no-commit other", "merge --abort", [], "a merge, rebase or"),
        ("rebase --exec false HEAD~1", "rebase --abort", ["--branch", "main"], "a rebase of main"),
        ("bisect start HEAD HEAD~1 --no-checkout", "bisect reset", [], "bisection"),
    ]:
        if "bisect" in begin:
            repo.git("checkout", "-q", "--detach")
        subprocess.run(
            ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *begin.split()],
            cwd=repo.root.parent,
            capture_output=True,
        )
        before = repo.files(), repo.git("status", "-s"), repo.git("for-each-ref")
        assert said in repo(*RUN, *flags, status=1)["error"], begin
        assert (repo.files(), repo.git("status", "-s"), repo.git("for-each-ref")) == before
        repo.git("-C", "..", *end.split())
    assert repo.git("rev-parse", "main") == head and not repo.server.requests


def test_clones_without_our_refs(repo, tmp_path):
    origin, name, files = repo.root.parent, repo.root.name, repo.files()
    kept(repo)
    repo.git("clone", "-q", "--depth=1", origin.as_uri(), str(tmp_path / "clone"))
    repo.root = tmp_path / "clone" / name
    edited = repo.files()
    assert "--unshallow" in repo("revert", status=1)["error"] and repo.files() == edited
    repo.git("fetch", "-q", "--unshallow")
    assert repo("log")["runs"] == [] and repo("revert")["commit"] and repo.files() == files

    repo.root = origin / name  # and now a journal whose candidates were left behind
    repo("revert")
    assert repo(*RUN, "--review")["stopped"] == "review"
    repo.git("clone", "-q", origin.as_uri(), str(tmp_path / "moved"))
    shutil.copytree(origin / ".git" / "harnessopt", tmp_path / "moved" / ".git" / "harnessopt")
    repo.root = tmp_path / "moved" / name
    assert len(repo("log")["candidates"]) == 2
    assert "refs/harnessopt/*" in repo("approve", status=1)["error"]
    repo.git("fetch", "-q", os.fspath(origin), "refs/harnessopt/*:refs/harnessopt/*")
    assert repo("approve")["commit"] and repo.files() == edited
