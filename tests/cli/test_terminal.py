"""Shell completion and NO_COLOR."""

import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from harnessopt.cli.app import app

STYLE = re.compile(rb"\x1b\[[\d;]*m")


def offered(line, shell="bash"):
    words = shlex.split(line)
    env = {"_HARNESSOPT_COMPLETE": f"complete_{shell}", "_TYPER_COMPLETE_ARGS": line}
    env |= {"COMP_WORDS": line, "COMP_CWORD": str(len(words) - (not line.endswith(" ")))}
    env |= {"_TYPER_COMPLETE_FISH_ACTION": "get-args"}
    return CliRunner().invoke(app, env=env, prog_name="harnessopt").stdout


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_script_and_values(shell):
    assert f"complete_{shell}" in CliRunner().invoke(app, ["completion", shell]).stdout
    assert "revert" in offered("harnessopt rev", shell)
    assert "--max-cost" in offered("harnessopt run --max", shell)
    assert "support-router" in offered("harnessopt init --example ", shell)
    assert "system_prompt" in offered("harnessopt diff --component s", shell)


def test_candidates_are_offered_from_the_journal(ws):
    place = shlex.quote(str(ws.root))
    assert offered(f"harnessopt diff -C {place} ").split() == []
    run = ws("run", "--rounds", 1)["run"]
    assert offered(f"harnessopt diff -C {place} ").split() == ["c1", run, "baseline", "verified"]
    ws.write("harness.yaml", "{")
    assert offered(f"harnessopt approve -C {place} ").split() == []


def test_bash_completes_through_main(tmp_path):
    program = tmp_path / "harnessopt"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m harnessopt "$@"', "utf-8")
    program.chmod(0o755)
    script = CliRunner().invoke(app, ["completion", "bash"]).stdout
    script += 'COMP_WORDS=(harnessopt init --example t); COMP_CWORD=3; _harnessopt_completion "$0"'
    line = ["bash", "-c", f'{script}; echo "${{COMPREPLY[@]}}"', program]
    assert subprocess.run(line, capture_output=True, text=True).stdout == "text-world\n"


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "harnessopt", *map(str, arguments)]
    env = os.environ | {"TERM": "xterm-256color", "NO_COLOR": "", "FORCE_COLOR": "1"} | env
    with subprocess.Popen(line, stdout=theirs, stderr=theirs, env=env), open(ours, "rb", 0) as tty:
        os.close(theirs)
        shown = b""
        try:
            while chunk := tty.read(65536):
                shown += chunk
        except OSError:  # the other end has closed
            pass
    return shown


def test_no_color_leaves_no_style_in_help_progress_or_results(ws):
    assert STYLE.search(on_a_terminal("--help"))
    shown = on_a_terminal("--help", NO_COLOR="1")
    shown += on_a_terminal("run", ws.root, "--rounds", 1, NO_COLOR="1")
    assert b"Daily" in shown and b"accepted" in shown and b"\x1b[?25l" in shown  # the live view
    assert not STYLE.search(shown)
