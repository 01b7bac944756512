"""Commands that are killed, or that lose the reader of their output."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harnessopt.harness.snapshot import Harness
from tests.conftest import make_tasks, wait_for
from tests.features.learn.test_learn import save, with_editor
from tests.features.solve.test_solve import cast
from tests.support.logs import ASK, FIX


@pytest.fixture
def held(bare, tmp_path):
    """Starts an `eval` whose `setup` never ends. `torn_down()` lists the teardowns so far."""
    made, log = tmp_path / "made", tmp_path / "log"
    log.touch()
    bare.tasks(make_tasks(1, 0, 0))
    bare.configure(
        setup=f"echo db > $HARNESSOPT_STATE/name; echo $HARNESSOPT_STATE > {made}; sleep 600",
        teardown=f"cat $HARNESSOPT_STATE/name >> {log}; exit 3",
    )
    with bare.start("eval") as bare.process:
        wait_for(lambda: made.exists() and made.read_bytes())
        bare.state = Path(made.read_text("utf-8").strip())
        bare.torn_down = lambda: log.read_text("utf-8").split()
        yield bare
        bare.process.kill()


def test_teardown_follows_kill_9_at_once_and_never_while_its_rollout_lives(held):
    held("log")
    assert held.torn_down() == []
    held.process.kill()
    wait_for(held.torn_down, 20)
    assert "teardown, for a command that was killed: it exited with status 3" in held.text("log")
    assert "was killed" not in held.text("log")
    assert held.torn_down() == ["db"] and not held.state.exists()


def test_the_next_command_tears_down_if_every_process_was_killed(held):
    family = psutil.Process(held.process.pid).children(recursive=True)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in (held.process, *family):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    held.process.wait()
    assert held.torn_down() == []
    for _ in range(2):
        held("log")
        assert held.torn_down() == ["db"]


def unread(ws, name, *arguments, both=False):
    """The status and errors of a command whose output has no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "harnessopt", *ws._line(name, arguments)]
    done = subprocess.run(line, stdout=writer, stderr=writer if both else subprocess.PIPE)
    os.close(writer)
    return done.returncode, done.stderr


def test_a_command_whose_reader_has_gone_does_its_work_and_ends_quietly(ws):
    ws.tasks(make_tasks(2, 6, 6))
    assert unread(ws, "run", "--rounds", 1, "--sandbox", "none", both=True) == (0, None)
    assert ws("log")["runs"][0]["test"]["verified"] and "know-all" in ws.read("system.md")
    assert unread(ws, "log") == (0, b"")
    assert unread(ws, "export", "--out", "-", "--format", "csv") == (0, b"")


def test_solve_takes_up_a_folder_whose_delivery_was_cut_off(bare, tmp_path, monkeypatch):
    cast(bare)
    line = ("solve", "A question about apples", "--out", out := tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Harness, "write_to", lambda *_: signal.raise_signal(signal.SIGINT))
        bare(*line, status=130)
    assert (out / "output.txt").exists() and not (out / "harness").exists()
    assert bare(*line)["output"] == "APPLES"
    assert "know-all" in (out / "harness" / "system.md").read_text("utf-8")


def test_a_bare_approve_takes_the_edit_that_has_waited_longest(ws, tmp_path):
    with_editor(ws, "One.", "Two.", suites=[])
    for session, said in (("a", FIX), ("b", "No, always answer in French")):
        result = ws("learn", save(tmp_path, session, f"{ASK} {session}", said), "--rounds", 1)
    assert result["waiting"] == ["c1", "c2"]
    assert [ws("approve")["id"] for _ in range(2)] == ["c1", "c2"]
