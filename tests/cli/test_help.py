"""What `--help` shows a new user."""

import re
import subprocess
import sys
from itertools import chain

import pytest
import typer
from typer.testing import CliRunner

from harnessopt.cli.app import app


def commands_under(command, *words):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands_under(inner, *words, name)


def help_of(*words):
    result = CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "200"})
    assert result.exit_code == 0
    return re.sub(r"\x1b\[[\d;]*m", "", result.stdout)


@pytest.mark.parametrize("words", [*commands_under(typer.main.get_command(app))], ids=" ".join)
def test_no_python_type_is_shown(words):
    shown = help_of(*words)
    assert "--help" in shown
    assert re.findall(r"<[\w|,\[\]]+>|\b(?:BOOL|STR|INT|FLOAT|LIST)\b", shown) == []


def test_a_flag_shows_the_value_that_it_takes_if_any():
    shown = help_of("run")
    assert re.search(r"--resume +Continue", shown)
    assert re.search(r"--max-cost +USD", shown)
    assert re.search(r"--objective +METRIC ", shown)


def test_the_daily_commands_come_first_in_the_order_of_their_use():
    panels = [re.findall(r"(?m)^│ ([a-z]+) ", text) for text in help_of().split("╭")]
    daily, *rest = filter(None, panels)
    assert daily == ["init", "check", "eval", "run", "diff", "report", "revert"]
    assert sorted(chain(daily, *rest)) == sorted(typer.main.get_command(app).commands)


def test_help_loads_none_of_the_work():
    line = [sys.executable, "-X", "importtime", "-m", "harnessopt", "run", "--help"]
    loaded = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert "harnessopt.cli.run" in loaded
    assert "harnessopt.engine.project" not in loaded and "harnessopt.core.config" not in loaded
