"""A run for the report's tests, and ways to read a page without a browser."""

import html
import json
import os
import re
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from harnessopt.views.report.page import Contents
from harnessopt.views.report.server import Viewer
from tests.conftest import Workspace, editor, make_tasks
from tests.support.scripted import Server, by_rules, system_of

MARKUP = "</script><!-- <img src=x onerror=alert(1)> {{7*7}} =1+1"
HOSTILE = f"{MARKUP} \x1b[2J\x1b]0;title\x07 \u202eevil"
SPELLED = rf"{MARKUP} \x1b[2J\x1b]0;title\x07 \u202eevil"
SHAPED_KEY, OWN_KEY = "sk-proj-" + "Ab1" * 12, "plain words that only this model knows"
NOTES = f"{HOSTILE}\n{SHAPED_KEY}\n{OWN_KEY}\n"


def _leaky(request):
    """Right once it is taught. Until then it says all that a page must not pass on."""
    return by_rules(request) if "know-" in system_of(request) else NOTES


@contextmanager
def finished_run(folder):
    """c1 fell on train, c2 was kept, c3 failed a check, and c4 was kept."""
    server = Server()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("ODDLY_NAMED", OWN_KEY)
        ws, server.script = Workspace(folder / "<b>shop & co", server), _leaky
        tasks = make_tasks(train=8, validation=16, test=8)
        tasks[8] |= {"id": f"<i>{MARKUP}", "input": f"{NOTES} {tasks[8]['input']}"}
        ws.tasks(tasks)
        ws.write("system.md", f"Name the topic.\n{NOTES}")
        edits = editor(
            "echo Be polite. >> system.md",
            "echo know-apples know-boats >> system.md",
            "echo x > elsewhere.txt",
            "echo '<script>alert(2)</script>' know-all >> system.md",
        )
        ws.configure(model={"api_key_env": "ODDLY_NAMED"}, proposers=edits)
        ws.git("init", "-q", "-b", "main")
        ws.commit()
        ws.result = ws("run", "--rounds", 4, "--no-prune")
        try:
            yield ws
        finally:
            server.stop()


@contextmanager
def viewing(ws):
    with Viewer(ws.root, Contents(), 0) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.shutdown()


def source(ws, *flags):
    return Path(ws("report", *flags)["out"]).read_text("utf-8")


def section(page, name):
    """Its text."""
    inside = re.search(f'<section id="{name}".*?>(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<.*?>", " ", inside)).split())


def grid_of(page):
    return json.loads(re.search('id="data">(.*?)</script>', page, re.DOTALL)[1])
