"""Runs as one version stored them, which every later version must open.

    python -m tests.support.stored_runs NAME CODE

writes tests/stored/NAME.tar.xz with the harnessopt in the folder CODE, on the scripted server.
Add one for each release, and never make an old one again.

A folder of tests/stored has a whole project for each feature of one release, and the script that
made them. Nothing here imports harnessopt's modules, so that they are free to move.
"""

import io
import json
import lzma
import os
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.conftest import Workspace, editor, make_tasks
from tests.support.scripted import Response, Server, by_rules, question_of, system_of

STORED = Path(__file__).parents[1] / "stored"
NAMES = sorted(
    path.relative_to(STORED).as_posix().removesuffix(".tar.xz") for path in STORED.rglob("*.tar.xz")
)
FEATURES = [name for name in NAMES if "/" in name]  # as in 0.3.0/coevolve
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


def unpack(name, ws):
    """Into a workspace that is not in git yet. Returns the journal's path."""
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    ws.git("init", "-q", "-b", "main")
    for path, data in files.items():
        ws.write(f".git/{path}", data)
    # With reflogs, as where it was made.
    ws.git("-c", "core.logAllRefUpdates=always", "fetch", "-qu", ".git/bundle", "refs/*:refs/*")
    ws.git("reset", "-q", "--hard")
    ws.settings = json.loads(ws.read("harness.yaml"))
    del ws.settings["model"]
    ws.configure()  # the server's port
    return next(ws.root.glob(".git/harnessopt/*/journal.db"))


def extract(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)


def told(name):
    """What the release said of one of the FEATURES. Its make.py describes the keys."""
    return json.loads(lzma.decompress((STORED / f"{name}.json.xz").read_bytes()))


def rows(journal):
    """Each event as it is stored: its id, time, run, kind, key and the payload's text."""
    with closing(sqlite3.connect(journal)) as database:
        query = "SELECT id, time, run, kind, key, data FROM events ORDER BY id"
        return database.execute(query).fetchall()


def events(*names):
    """The kind and the payload of every event in these archives, or else in all."""
    for name in names or NAMES:
        with tarfile.open(STORED / f"{name}.tar.xz") as archive:
            (data,) = (archive.extractfile(m).read() for m in archive if m.name.endswith(".db"))
        with tempfile.TemporaryDirectory() as folder:
            (journal := Path(folder, "journal.db")).write_bytes(data)
            stored = rows(journal)
        yield from ((kind, json.loads(text)) for *_, kind, _, text in stored)


def _play(ws, code):
    """A run that rejects c1 and keeps c2; a revert; a run that keeps c3 and is cut off at c4."""

    def command(name, *arguments, status=0):
        process = ws.start(name, *arguments, PYTHONPATH=code, TZ="UTC", **IDENTITY)
        errors = process.communicate()[1]
        assert process.returncode == status, errors.decode()

    def revoked(request):
        at_gate = "know-all" in system_of(request) and "validation" in question_of(request)
        return Response(status=401) if at_gate else by_rules(request)

    half, usual = "echo know-apples know-boats >>", ("--rounds", 2, "--no-prune")
    ws.tasks(make_tasks(8, 12, 12))
    ws.configure(proposers=editor("echo Be brief. >> system.md", f"{half} system.md"))
    ws.git("init", "-q", "-b", "main")
    ws.commit("Start")
    command("run", *usual)
    command("revert")
    ws.configure(proposers=editor(f"{half} tools.md", "echo know-all >> system.md"))
    ws.commit("Try other edits")
    ws.server.script = revoked
    command("run", *usual, status=1)


def make(name, code):
    out, code, server = (STORED / f"{name}.tar.xz").resolve(), os.path.abspath(code), Server()
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "TZ": "UTC"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # `python -m` would prefer the code in the current folder
        _play(ws := Workspace(Path(folder, "harness"), server), code)
        ws.git("bundle", "create", ".git/bundle", "--glob=refs/*")
        (journal,) = (git := ws.root / ".git").glob("harnessopt/*/journal.db")
        with closing(sqlite3.connect(journal)) as database:
            database.execute("VACUUM")
        with tarfile.open(out, "x:xz") as archive:
            for path in (git / "bundle", journal):
                member = tarfile.TarInfo(path.relative_to(git).as_posix())
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    make(*sys.argv[1:])
