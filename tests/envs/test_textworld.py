"""The TextWorld example in docs/coevolution.md, run from the page's own code blocks."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not find_spec("textworld"), reason="textworld is not installed")
PAGE = ROOT / "docs" / "coevolution.md"


def follow_the_page(ws):
    """Builds the example with three games, on the scripted server."""
    section = PAGE.read_text(encoding="utf-8").partition("## An outside environment: TextWorld")[2]
    *files, prepare, _ = re.findall(r"(?ms)^```\w+\n(.*?)^```", section)
    for text in files:
        ws.write(text.partition("\n")[0].removeprefix("# "), text)
    prepare = re.sub(r"make_games.py \d+", "make_games.py 3", prepare)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", prepare], cwd=ws.root, env=os.environ | {"PATH": path}, check=True)
    ws.settings = yaml.safe_load(ws.read("harness.yaml"))
    ws.configure(model=ws.settings.pop("model") | {"name": "openai/m", "tool_calls": "text"})


def walker(ws):
    """An agent that follows a game's walkthrough by rote, so a blocked command defeats it."""
    games = [json.loads(path.read_bytes()) for path in ws.root.glob("games/*.json")]
    routes = {game["objective"]: game["metadata"]["walkthrough"] for game in games}

    def script(request):
        turns = [message["content"] for message in request["messages"]]
        start, route = next(
            (n, routes[goal]) for n, turn in enumerate(turns) for goal in routes if goal in turn
        )
        done = (len(turns) - start) // 2
        return f"Action: act {route[done]}" if done < len(route) else "Answer: done"

    return script


def test_the_documented_example_is_played_and_rigged(bare):
    follow_the_page(bare)
    bare.server.script = walker(bare)
    played = bare("eval", "--split", "train", "--trials", 4)
    assert (played["score"], played["errors"], played["invalid_actions"]) == (1, 0, 0)
    seen = [request["messages"][-1]["content"] for request in bare.server.requests]
    assert all(len(text.splitlines()) <= 3 and "-=" not in text for text in seen)

    rigs = bare("rig", "--writer", "mined", "--edits", 0)["rigs"]
    accepted = [rig for rig in rigs if rig["accepted"]]
    assert accepted
    assert all(rig["before"] == 1 and 0.3 <= rig["after"] <= 0.7 for rig in accepted)
    assert all((bare.root / rig["file"]).is_file() for rig in accepted)

    bare.server.script = lambda _: "Action: act save"
    refused = bare("eval", "--split", "validation", "--no-cache")
    assert (refused["score"], refused["invalid_actions"]) == (0, 5)
