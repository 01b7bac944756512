"""The manual's example of each switch runs, on a scripted model and under a small cap."""

import re
from pathlib import Path

import pytest

from harnessopt.features.coevolve.settings import SIDES
from tests.support.manual import blocks, command, use_scripted


@pytest.mark.slow
def test_every_side_moves_in_a_documented_example(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.script, moved = lambda request: "Answer: billing", set()
    for language, block in blocks("coevolution.md"):
        if block.startswith("# game.py"):  # test_textworld.py follows the rest
            break
        if named := re.match(r"# (\S+)\n", block):
            Path(named[1]).write_text(block, encoding="utf-8")
        for line in block.splitlines() if language == "sh" else ():
            if line.split()[1] in ("rig", "diff"):  # test_manual.py runs these
                continue
            for path in Path().glob("*/harness.yaml"):
                use_scripted(path, server)
            cap = [] if " init " in line else ["--max-rollouts", "60"]
            rounds = command(line, *cap).get("rounds", ())
            moved |= {move["side"] for one in rounds for move in one["moves"]}
    assert moved == set(SIDES)
