"""The manual's example of each switch runs, on a scripted model and under a small cap."""

import json
import re
import shlex
from pathlib import Path

import yaml
from scripted import PRICE
from typer.testing import CliRunner

from harnessopt.cli.app import app
from harnessopt.core.coevolution import SIDES

PAGE = Path(__file__).parents[1] / "docs" / "coevolution.md"


def test_every_side_moves_in_a_documented_example(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, moved = {"name": "openai/m", "api_base": server.url, "price": PRICE}, set()
    server.script = lambda request: "Answer: billing"
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8")):
        if named := re.match(r"# (\S+)\n", block):
            Path(named[1]).write_text(block, encoding="utf-8")
        for line in block.splitlines() if language == "sh" else ():
            for path in Path().glob("*/harness.yaml"):
                settings = yaml.safe_load(path.read_bytes()) | {"model": model}
                path.write_text(json.dumps(settings), encoding="utf-8")
            words = shlex.split(line, comments=True)[1:]
            cap = [] if words[0] == "init" else ["--max-rollouts", "60"]
            result = CliRunner().invoke(app, [*words, *cap, "--json"], catch_exceptions=False)
            assert result.exit_code == 0, (line, result.output)
            rounds = json.loads(result.stdout).get("rounds", ())
            moved |= {move["side"] for one in rounds for move in one["moves"]}
    assert moved == set(SIDES)
