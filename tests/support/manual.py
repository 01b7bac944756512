"""Reads the manual's pages, and types their commands against the scripted server."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml
from typer.testing import CliRunner

from harnessopt.cli.app import app
from tests.support.scripted import PRICE

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"))


def shell_lines(page):
    typed = (text for language, text in blocks(page) if language in ("sh", "console"))
    lines = (line for text in typed for line in text.replace("\\\n", "").splitlines())
    return [re.sub(r"\s+#.*", "", part) for line in lines for part in line.split(" && ") if part]


def words_of(line):
    """As the shell would give them, with `~` and braces expanded."""
    said = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    return os.fsdecode(said.stdout).split("\0")[:-1]


def typed(line, *more, statuses=(0,)):
    """Runs a line that begins with `harnessopt`, and returns its output."""
    line, _, file = line.partition(" > ")
    result = CliRunner().invoke(app, [*words_of(line)[1:], *more], catch_exceptions=False)
    assert result.exit_code in statuses, (line, result.output)
    if file:
        Path(file).write_text(result.stdout, "utf-8")
    return result.stdout


def command(line, *more):
    return json.loads(typed(line, *more, "--json"))


def use_scripted(path, server, **more):
    model = {"name": "openai/m", "api_base": server.url, "price": PRICE}
    settings = yaml.safe_load(path.read_bytes()) | {"model": model} | more
    path.write_text(yaml.safe_dump(settings), "utf-8")
