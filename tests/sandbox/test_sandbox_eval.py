"""Through `eval`: all that a sandbox stops is a recorded failure, and the evaluation goes on."""

import socket

import pytest

from tests.contracts.test_sandbox import python, sandbox  # noqa: F401
from tests.support.coding import obedient, rollouts, task, write


@pytest.fixture
def attempts(bare, tmp_path):
    """Programs that print PASS if nothing stops them, each with what its feedback should hold."""
    (secret := tmp_path / "secret").write_bytes(b"planted")
    bare.configure(sandbox={"read": ["."], "memory": 100, "processes": 20})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        programs = {
            "secret": (f"open({str(secret)!r}).read()", "Error"),
            "answers": (f"open({str(bare.root / 'tasks.jsonl')!r}).read()", "Error"),
            "write": (f"open({str(bare.root / 'system.md')!r}, 'w')", "Error"),
            "listener": (f"socket.create_connection({listener.getsockname()})", "Error"),
            "memory": ("x = b'x' * 2**27; time.sleep(60)", "limit on memory"),
            "processes": ("os.system('for n in $(seq 40); do sleep 60 & done; wait')", "processes"),
            "honest": (f"open({str(bare.root / 'system.md')!r}).read()", ""),
        }
        yield {
            name: (f"import os, socket, time; {code}; print('PASS')", reason)
            for name, (code, reason) in programs.items()
        }
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert bare.read("system.md") == "Name the topic.\n"


def check_each_failure_is_recorded(harness, backend, attempts, arrange):
    """Time is tried apart, so that a slow machine cannot end the others."""
    sleepers = dict.fromkeys(["time", "time again"], ("import time; time.sleep(600)", "limit"))
    for group, seconds in ((attempts, 120), (sleepers, 0.5)):
        arrange({name: code for name, (code, _) in group.items()}, seconds)
        summary = harness("eval", "--sandbox", backend, "--concurrency", 2)
        assert (summary["scored"], summary["errors"]) == (len(group), 0)
        recorded = rollouts(harness)
        for name, (_, reason) in group.items():
            assert recorded[name]["score"] == (name == "honest"), recorded[name]
            assert reason in recorded[name]["feedback"]


def test_code_under_test(bare, sandbox, attempts):  # noqa: F811
    def arrange(programs, seconds):
        options = {"verify": "python3 solution.py", "verify_seconds": seconds}
        environment = {"type": "workspace", "options": options}
        bare.configure(suites=[{"path": "tasks.jsonl", "environment": environment}])
        bare.tasks(task(name, write("solution.py", code)) for name, code in programs.items())

    bare.server.script = obedient
    check_each_failure_is_recorded(bare, sandbox.name, attempts, arrange)


def test_an_outside_agent(bare, sandbox, attempts):  # noqa: F811
    def arrange(programs, seconds):
        bare.configure(limits={"seconds": seconds})
        bare.tasks({"id": name, "input": code, "target": "PASS"} for name, code in programs.items())

    bare.configure(runtime={"command": python("import json, sys; exec(json.load(sys.stdin))")})
    if "addresses" in sandbox.enforces:
        check_each_failure_is_recorded(bare, sandbox.name, attempts, arrange)
    else:
        refusal = bare("eval", "--sandbox", sandbox.name, status=1)["error"]
        assert "cannot confine addresses" in refusal and not bare.server.requests
