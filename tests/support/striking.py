"""Running a command in a fork of this process, and striking it at a chosen step. Linux only.

A step is a moment just before or after a write to the journal, just after a process has been
started, or just before a file is moved into place.
"""

import contextlib
import ctypes
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil

from harnessopt.cli.app import main
from harnessopt.core.journal.store import Journal

# So that no fork has to import them.
for _name in ("views.output", "engine.run.run", "engine.history.revert", "sandbox.relay"):
    import_module(f"harnessopt.{_name}")
for _name in ("git", "httpx", "httpcore"):
    import_module(_name)

SIGNALS = {"kill": signal.SIGKILL, "interrupt": signal.SIGINT}
BALLAST = "ballast"
# For a command to begin with. If it is the one struck, it would run on, in and out of its group.
LINGER = '[ -z "$LINGER" ] || { setsid sleep 600 & sleep 600; }; '
PROGRAM = "program"  # the step at which such a command has been started
_PR_SET_CHILD_SUBREAPER = 36
_ORPHAN_SECONDS, _HUNG_SECONDS = 10, 300


@dataclass(frozen=True)
class Fault:
    kind: str  # one of SIGNALS, or `full`
    step: str
    nth: int = 1
    delay: float = 0  # a signal comes so much later, wherever the command then is
    disks: tuple[Path, ...] = ()  # those to fill


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    steps: list[str]
    orphans: list[str]

    @property
    def result(self):
        return json.loads(self.stdout)


def attempt(ws, line, fault=None, patience=_ORPHAN_SECONDS):
    """Orphans are the processes that outlive it by `patience` seconds. With none, they are left."""
    arguments = [*ws._line(line[0], line[1:]), "--json"]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(os.memfd_create("fault"), "a+b", 0)) for _ in range(4)]
        os.waitpid(_fork(lambda: _watch(arguments, fault, patience, *files)), 0)
        stdout, stderr, steps, report = (os.pread(f.fileno(), 2**26, 0).decode() for f in files)
    for disk in fault.disks if fault else ():
        (disk / BALLAST).unlink(missing_ok=True)
    status, orphans = json.loads(report)
    return Outcome(status, stdout, stderr, steps.splitlines(), orphans)


def _fork(work):
    if pid := os.fork():
        return pid
    status = 0
    try:
        work()
    except SystemExit as end:
        status = end.code or 0
    except KeyboardInterrupt:
        status = 130
    except BaseException:
        traceback.print_exc()
        status = 70
    finally:
        os._exit(status)


def _watch(arguments, fault, patience, stdout, stderr, steps, report):
    """Whatever the command leaves running becomes this process's child."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    heard, cue = os.pipe()
    pid = _fork(lambda: _perform(arguments, fault, cue, stdout, stderr, steps))
    os.close(cue)
    if not select.select([heard], [], [], _HUNG_SECONDS)[0]:
        os.kill(pid, signal.SIGTERM)
    elif os.read(heard, 1):
        time.sleep(fault.delay)
        os.killpg(pid, SIGNALS[fault.kind])  # as a terminal sends it
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    deadline, orphans = time.monotonic() + patience, []
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.005)
        for orphan in psutil.Process().children(recursive=True) if patience else ():
            with contextlib.suppress(psutil.Error):
                orphans.append(" ".join(orphan.cmdline())[:80])
                orphan.kill()
    report.write(json.dumps([status, orphans]).encode())


def _perform(arguments, fault, cue, stdout, stderr, steps):
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(stdout.fileno(), 1)  # `main` opens its streams on these two
    os.dup2(stderr.fileno(), 2)
    _instrument(fault, cue, steps)
    sys.argv = ["harnessopt", *arguments]
    main()


def _instrument(fault, cue, steps):
    counts, append, start = itertools.count(1), Journal.append_raw, subprocess.Popen.__init__

    def due(name):
        return bool(fault) and name == fault.step and next(counts) == fault.nth

    def step(name, strikes):
        steps.write(f"{name}\n".encode())
        if not strikes:
            return
        if fault.kind == "full":
            for disk in fault.disks:
                _fill(disk)
        elif fault.delay:
            os.write(cue, b"!")
        else:
            os.killpg(0, SIGNALS[fault.kind])

    def appending(journal, run, kind, *more, **options):
        step(f"before {kind}", due(f"before {kind}"))
        event = append(journal, run, kind, *more, **options)
        step(f"after {kind}", due(f"after {kind}"))
        return event

    def starting(process, argv, **options):
        name = _named(list(map(os.fsdecode, argv)))
        if (strikes := due(name)) and name == PROGRAM and fault.kind in SIGNALS:
            options["env"] = {**(options.get("env") or os.environ), "LINGER": "1"}
        start(process, argv, **options)
        step(name, strikes)

    Journal.append_raw, subprocess.Popen.__init__ = appending, starting
    sys.addaudithook(lambda event, _: event == "os.rename" and step("rename", due("rename")))


def _named(argv):
    if "git" not in argv[:12]:
        return PROGRAM if any(LINGER in word for word in argv) else "process"
    words = argv[argv.index("git") + 1 :]
    while words[0].startswith("-"):
        del words[: 2 if words[0] in ("-c", "-C") else 1]
    moves = words[0] == "update-ref" and "-m" in words
    return "git moves the branch" if moves else f"git {words[0]}"


def _fill(disk):
    with contextlib.suppress(OSError), open(disk / BALLAST, "ab", 0) as file:
        for _ in range(64):  # no further, should it be a real disk
            file.write(bytes(2**20))
