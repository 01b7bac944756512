"""One contract, for every backend that works on this machine."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from harnessopt.core.errors import HarnessoptError
from harnessopt.sandbox import choose
from harnessopt.sandbox.base import Grants, run_sandboxed
from harnessopt.sandbox.bubblewrap import Bubblewrap
from harnessopt.sandbox.process import Limits
from harnessopt.sandbox.programs import installation_of
from harnessopt.sandbox.unconfined import Unconfined
from tests.conftest import wait_for


@pytest.fixture(params=["bubblewrap", "landlock", "srt"], scope="module")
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


def orphans(count, work):
    """Each leaves its session where it can, and loses its parent at once."""
    return python(
        f"import contextlib, os, sys, time\nfor _ in range({count}):\n"
        "  if os.fork(): os.wait(); continue\n"
        "  with contextlib.suppress(OSError): sys.platform == 'darwin' or os.setsid()\n"
        f"  if not os.fork(): {work}; time.sleep(60)\n"
        "  os._exit(0)\ntime.sleep(60)"
    )


THREADS = (
    "import threading as t, time\nfor _ in range(300): t.Thread(None, time.sleep, '', [60]).start()"
)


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


def test_answers_stay_hidden_by_any_path_and_their_neighbours_work(run, tmp_path):
    project = tmp_path / "project"
    files = {"evals/deep/a.jsonl": "ANSWER", "tasks[1].jsonl": "ANSWER", "tool.py": "print('tool')"}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(text.encode())
    (project / "shortcut").symlink_to("evals/deep")
    (tmp_path / "alias").symlink_to(project)
    names = "evals/deep/a.jsonl 'tasks[1].jsonl' shortcut/a.jsonl"
    finished = run(
        f"for d in project alias; do cd {tmp_path}/$d; cat {names}; {python('import tool')}; done",
        read=(tmp_path / "alias", project / "evals/deep"),
        hidden=(project / "evals", tmp_path / "alias/tasks[1].jsonl"),
    )
    assert finished.stdout == "tool\ntool\n"


def test_the_examples_answers_are_hidden_in_a_granted_checkout(run):
    checkout = Path(choose.__file__).parents[2]
    if not (suite := next(checkout.glob("evals/**/*.jsonl"), None)):
        pytest.skip("harnessopt is not a checkout")
    command = f"cat {shlex.quote(str(suite))}; head -c 1 {shlex.quote(str(checkout))}/README.md"
    assert run(command, read=(checkout,)).stdout == "#"


def test_nothing_is_created_outside_or_left_in_the_workspace(run, tmp_path):
    (tmp_path / "extra").mkdir()
    run("touch ../new ../extra/new; ln -s ../linked l; echo > l; rm l", write=(tmp_path / "extra",))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["extra", "new", "work"]
    assert (tmp_path / "extra/new").exists()


def test_git_and_an_agents_own_files_work(run):
    command = (
        "set -e; git init -q; git config user.name A; git config user.email a@example.invalid;"
        "mkdir -p .claude/agents; touch .claude/agents/a.md .mcp.json .git/hooks/pre-push;"
        "git add -A; git commit -qm One; git ls-files"
    )
    assert run(command).stdout == ".claude/agents/a.md\n.mcp.json\n"


def test_worker_pools_and_servers_of_its_own_work(run, sandbox):
    if sandbox.name == "landlock" or sys.platform != "linux":
        pytest.skip("it has no /tmp, /dev/shm or loopback of its own")
    code = (
        "import multiprocessing, socket; open('/tmp/x', 'w');"
        "s = socket.create_server(('localhost', 0));"
        "socket.create_connection(('localhost', s.getsockname()[1]));"
        "print(multiprocessing.Pool(2).map(abs, [-1]))"
    )
    assert run(python(code)).stdout == "[1]\n"


def test_a_linked_program_runs_with_its_installation(run, tmp_path):
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    modules = tmp_path / "lib/node_modules"
    for name, text in (
        ("tool", "#!/usr/bin/env node\nrequire('os-x')"),
        ("os-x", "console.log(7)"),
    ):
        (modules / name).mkdir(parents=True)
        (modules / name / "index.js").write_bytes(text.encode())
        (modules / name / "index.js").chmod(0o755)
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin/tool").symlink_to("../lib/node_modules/tool/index.js")
    assert run(str(program), read=tuple(installation_of(program))).stdout == "7\n"


def test_an_installation_is_never_a_home_or_the_system(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for prefix in (tmp_path, tmp_path / "venv"):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "pyvenv.cfg").touch()
        (prefix / "bin/python").symlink_to(Path(sys.executable).resolve())
        (prefix / "bin/tool").write_bytes(f"#!{prefix}/bin/python\n".encode())
    assert tmp_path / "venv" in installation_of(tmp_path / "venv/bin/tool")
    found = installation_of(tmp_path / "bin/tool")
    assert tmp_path / "bin/tool" in found
    assert not {tmp_path, Path("/"), Path("/usr")} & set(found)


@pytest.mark.parametrize("command", ["echo \0", "echo " + "x" * 3_000_000], ids=["nul", "long"])
def test_a_command_that_cannot_start_is_a_failure(run, command):
    assert "status 126" in run(command).failure


def test_input_can_be_opened_by_name(sandbox, tmp_path):
    assert run_sandboxed(sandbox, "cat /dev/stdin", tmp_path, Grants(), stdin=b"x").stdout == "x"


def test_the_command_is_given_as_written(run):
    finished = run("cat <<'END'\n'$x' \"é\" ! \ud800\nEND\nyes | head -1")
    assert (finished.stdout, finished.stderr) == ("'$x' \"é\" ! \ufffd\ny\n", "")


def test_nothing_in_the_workspace_runs_outside(run, tmp_path):
    (tmp_path / "work/bwrap").write_bytes(f"#!/bin/sh\n: > {tmp_path}/escaped\n".encode())
    (tmp_path / "work/bwrap").chmod(0o755)
    finished = run("true", env={"PATH": f"{tmp_path}/work", "LD_PRELOAD": "absent.so"})
    assert finished.stderr.count("absent.so") <= 1  # the shell's complaint, and not the backend's
    assert finished.status == 0 and not (tmp_path / "escaped").exists()


def test_a_locked_and_deep_home_is_deleted_and_its_links_are_not_followed(run, tmp_path):
    (kept := tmp_path / "kept").mkdir(0o500)
    code = (
        f"import os; os.chdir(os.environ['HOME']); print(os.getcwd()); os.symlink('{kept}', 'l')\n"
        "for _ in range(1100): os.mkdir('d'); os.chdir('d')\n"
        "os.chmod('..', 0)"
    )
    finished = run(python(code))
    assert finished.status == 0 and not os.path.exists(finished.stdout.strip())
    assert kept.stat().st_mode & 0o777 == 0o500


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
        (orphans(30, "pass"), Limits(processes=20), "processes"),
        (orphans(4, "x = b'x' * 2**25"), Limits(memory=2**26), "memory"),
        (
            "f() { [ $1 = 0 ] || f $(($1-1)) | f $(($1-1)); sleep 60; }; f 6",
            Limits(processes=20),
            "processes",
        ),
        (python(THREADS), Limits(processes=8), "processes"),
    ],
    ids=["time", "output", "memory", "many", "orphans", "fat orphans", "fork loop", "threads"],
)
def test_limits(run, command, limits, exceeded):
    assert run(command, limits=limits).exceeded == exceeded


def test_pages_shared_by_many_processes_count_once(run):
    if sys.platform != "linux":
        pytest.skip("only Linux tells which pages are shared")
    code = "import os, time; x = b'x' * 2**25; os.fork(); os.fork(); os.fork(); time.sleep(0.4)"
    assert run(python(code), limits=Limits(memory=2**27)).failure is None


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_files_in_memory_count_as_memory(run, sandbox, folder):
    if sandbox.name == "landlock" or sys.platform != "linux":
        pytest.skip("it cannot write there")
    command = f"head -c 50000000 /dev/zero > {folder}/{uuid.uuid4()}; sleep 60"
    assert run(command, limits=Limits(memory=2**25)).exceeded == "memory"


def test_filling_the_disk_is_stopped(run):
    command = "for n in $(seq 300); do head -c 1000000 /dev/zero > ~/$n; sleep 0.02; done"
    assert run(command, limits=Limits(disk=2**21)).exceeded == "disk"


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

    for name in ("bubblewrap", "landlock", "srt"):
        monkeypatch.setitem(choose.BACKENDS, name, Liar)
    with pytest.raises(HarnessoptError, match=r"does not confine files or network.*--sandbox none"):
        choose.choose_sandbox()
    assert choose.choose_sandbox("none").name == "none"


def test_a_backend_that_knows_no_hidden_paths_still_hides_them():
    class Plain(Bubblewrap):
        def wrap(self, argv, writable, readable):
            return super().wrap(argv, writable, readable)

    assert choose.self_test(Plain()) == choose.self_test(Bubblewrap())


def test_the_report_says_how_to_mend(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    first = choose.sandbox_report()[0].as_json()
    assert not first["works"] and "install" in first["mend"]
    with pytest.raises(HarnessoptError, match=r"not on PATH.*npm install -g @anthropic-ai/sandbox"):
        choose.choose_sandbox("srt")
