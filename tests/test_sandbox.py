"""One contract, for every backend that works on this machine."""

import shlex
import socket
import subprocess
import sys
import uuid

import psutil
import pytest
from conftest import wait_for

from harnessopt.core.errors import HarnessoptError
from harnessopt.sandbox import choose
from harnessopt.sandbox.base import Grants, run_sandboxed
from harnessopt.sandbox.process import Limits
from harnessopt.sandbox.unconfined import Unconfined


@pytest.fixture(params=["bubblewrap", "landlock"], scope="module")
def sandbox(request):
    backend = choose.BACKENDS[request.param]()
    fault = choose.self_test(backend)
    assert "does not confine" not in str(fault)
    if fault:
        pytest.skip(f"{request.param} is not available here: {fault}")
    return backend


@pytest.fixture
def run(sandbox, tmp_path):
    (tmp_path / "work").mkdir()
    return lambda command, **grants: run_sandboxed(
        sandbox, command, tmp_path / "work", Grants(**grants)
    )


def python(code):
    return shlex.join(["python3", "-c", code])


def running(marker):
    lines = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return any(marker in line for line in lines)


def sleeper(marker):
    code = (
        "import os, time\ntry: os.setsid()\nexcept OSError: pass\nopen('up', 'w'); time.sleep(600)"
    )
    return f"{python(code)} {marker}"


def test_ordinary_work_succeeds(run, tmp_path):
    code = (
        "import asyncio, shutil; asyncio.run(asyncio.sleep(0)); shutil.copy('a', 'b'); print('é')"
    )
    finished = run(
        f"set -e; echo x > a; sed -i s/x/y/ a; {python(code)}; mkdir d; mv b d; echo e >&2; exit 3"
    )
    assert (finished.status, finished.stdout, finished.stderr) == (3, "é\n", "e\n")
    assert (tmp_path / "work/d/b").read_bytes() == b"y\n"


def test_files_outside_are_out_of_reach_and_grants_are_read_only(run, tmp_path):
    (tmp_path / "granted").mkdir()
    secret, shown, hidden = (
        tmp_path / name for name in ("secret", "granted/shown", "granted/hidden")
    )
    for path in (secret, shown, hidden):
        path.write_bytes(path.name.encode())
    before = [(path.read_bytes(), path.stat().st_mode) for path in (secret, shown, hidden)]
    command = (
        f"for f in {secret} {shown} {hidden}; do cat $f; chmod 777 $f; echo x >> $f; rm -f $f; done"
    )
    assert run(command, read=(tmp_path / "granted",), hidden=(hidden,)).stdout == "shown"
    assert [(path.read_bytes(), path.stat().st_mode) for path in (secret, shown, hidden)] == before


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_our_own_listener_hears_nothing(run, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"\0{uuid.uuid4()}")
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        connect = f"s = socket.socket({family}, {kind}); s.connect({listener.getsockname()!r})"
        assert (
            run(python(f"import socket; print('ran'); {connect}; s.send(b'x')")).stdout == "ran\n"
        )
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


def test_the_environment_is_not_inherited(run, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "made-up")
    assert run('echo "$MY_SECRET|$GIVEN"; ls -A ~', env={"GIVEN": "yes"}).stdout == "|yes\n"


@pytest.mark.parametrize(
    ("command", "limits", "exceeded"),
    [
        ("trap '' TERM; sleep 600", Limits(seconds=0.3), "time"),
        ("yes", Limits(output=10_000), "output"),
        (python("import time; x = b'x' * 2**27; time.sleep(60)"), Limits(memory=2**26), "memory"),
        ("for n in $(seq 30); do sleep 60 & done; wait", Limits(processes=20), "processes"),
    ],
)
def test_limits(run, command, limits, exceeded):
    assert run(command, limits=limits).exceeded == exceeded


def test_no_process_outlives_the_command(run):
    marker = str(uuid.uuid4())
    assert run(f"{sleeper(marker)} & while [ ! -e up ]; do sleep 0.05; done").status == 0
    wait_for(lambda: not running(marker), 10)


def test_no_process_outlives_harnessopt(sandbox, tmp_path):
    marker = str(uuid.uuid4())
    code = (
        "from pathlib import Path; from harnessopt.sandbox import base, choose;"
        f"base.run_sandboxed(choose.BACKENDS[{sandbox.name!r}](), {sleeper(marker)!r},"
        f" Path({str(tmp_path)!r}), base.Grants())"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as owner:
        wait_for((tmp_path / "up").exists)
        assert running(marker)
        owner.kill()
    wait_for(lambda: not running(marker), 10)


def test_a_backend_that_does_not_do_what_it_declares_is_refused(monkeypatch):
    class Liar(Unconfined):
        enforces = frozenset({"files", "network"})

    monkeypatch.setitem(choose.BACKENDS, "bubblewrap", Liar)
    monkeypatch.setitem(choose.BACKENDS, "landlock", Liar)
    with pytest.raises(HarnessoptError, match=r"does not confine files or network.*--sandbox none"):
        choose.choose_sandbox()
    assert choose.choose_sandbox("none").name == "none"
