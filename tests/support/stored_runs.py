"""Projects as each release stored them, which every later version must open.

A folder of tests/stored has the archives of one release, and the script that made them.
NAME.tar.xz is a project's folder with its `.git`, and NAME.json.xz is what the release printed of
it. The two archives outside those folders are older, and hold only a bundle and a journal.
"""

import io
import json
import lzma
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import harnessopt
from tests.conftest import Workspace
from tests.support.scripted import Server

STORED = Path(__file__).parents[1] / "stored"
NAMES = sorted(
    path.relative_to(STORED).as_posix().removesuffix(".tar.xz") for path in STORED.rglob("*.tar.xz")
)
FEATURES = [name for name in NAMES if "/" in name]  # as in 0.3.0/coevolve
# Journals keep paths, and seals cover them, so projects are made where the path tells nothing.
SCRATCH = Path("/srv/stored")
USUAL = ("log", "log --verify", "show", "diff", "blame", "lessons")
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


def unpack(name, ws):
    """Put 0.2.0 or first-sealed into a workspace that is not in git yet, and return its journal.

    Each has a run that rejects c1 and keeps c2, a revert, and a run that keeps c3 and is cut off.
    """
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
    """What the release said of one of the FEATURES. `_tell` describes the keys."""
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


def printed(ws, line, status=0):
    """The JSON of a command line."""
    words, count = line.split(), 1 + line.startswith("train ")
    return ws(" ".join(words[:count]), *words[count:], status=status)


def _pack(ws):
    """The project as a tar file with no owner or time, in a form that xz and a search can read."""
    for git in [*ws.root.rglob(".git")]:  # the lessons have a repository of their own
        ws.git("--git-dir", git, "-c", "pack.compression=0", "repack", "-adFnq", "-k")
        shutil.rmtree(git / "hooks")
    for journal in ws.root.rglob("journal.db"):
        with closing(sqlite3.connect(journal)) as database:
            database.execute("VACUUM")

    def anonymous(member):  # a deep copy would take the whole archive along
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for path in sorted(ws.root.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    return data.getvalue()


def _tell(ws, lines):
    """What later versions must say too. The report and the revert write, so `_pack` comes first."""
    page = Path(ws("report")["out"]).read_text("utf-8")
    return {
        "project": str(ws.root),  # where it was made
        "harness": ".",  # the folder within that
        "printed": {line: printed(ws, line) for line in (*USUAL, *lines)},
        "sections": {"report": re.findall(r'<section id="([\w-]+)" aria-', page)},
        "revert": ws("revert"),
        "trees": ws.git("for-each-ref", "--format=%(refname) %(tree)", "refs/heads"),  # after that
    }


def store(version, *plays):
    """Make each archive that is missing, under the name of its function.

    The function is given a committed harness on the scripted server. It returns the read-only
    commands, beyond the USUAL, whose JSON is to be kept.
    """
    assert harnessopt.__version__ == version
    SCRATCH.mkdir()
    tempfile.tempdir = str(SCRATCH)
    os.environ |= IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    os.environ |= {"TZ": "UTC", "TMPDIR": str(SCRATCH), "XDG_CACHE_HOME": str(SCRATCH / "cache")}
    try:
        for play in plays:
            if not (stem := STORED / version / play.__name__).with_suffix(".tar.xz").exists():
                _store(play, stem)
    finally:
        shutil.rmtree(SCRATCH)


def _store(play, stem):
    ws = Workspace(SCRATCH / stem.name / "home" / "project", Server())
    ws.git("init", "-q", "-b", "main")
    ws.commit("Start")
    os.chdir(ws.root)
    lines = play(ws)
    ws.server.stop()
    files = {".tar.xz": _pack(ws), ".json.xz": json.dumps(_tell(ws, lines)).encode()}
    for ending, data in files.items():
        stem.with_suffix(ending).write_bytes(lzma.compress(data, preset=lzma.PRESET_EXTREME))
