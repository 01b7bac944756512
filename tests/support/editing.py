"""Histories for an editor to learn from, and replies that it might give."""

import json

from tests.conftest import Workspace, editor, make_tasks
from tests.support.scripted import by_rules, system_of


def adding(text):
    return json.dumps(
        {"reason": "Say more.", "edits": [{"file": "system.md", "old": "", "new": text}]}
    )


def judging(expect, advice, directive="", **more):
    return json.dumps(
        {"expect": expect, "advice": advice, "cause": "So.", "next": directive, **more}
    )


def role_of(request):
    system = system_of(request)
    return {"You edit": "proposer", "You judg": "reflector"}.get(system[:8], "agent")


def playing(proposer=None, reflector=None, agent=by_rules):
    """A script with a function for each role."""
    roles = {"proposer": proposer, "reflector": reflector, "agent": agent}
    return lambda request: roles[role_of(request)](request)


def with_history(ws, rounds=2, **settings):
    """One edit that was rejected, and one that was kept."""
    proposers = editor("echo Be polite. >> system.md", "echo know-all >> system.md")
    ws.configure(proposers=proposers, **settings)
    ws.commit()
    result = ws("run", "--rounds", rounds, "--no-prune")
    assert [one["verdict"] for one in result["candidates"]] == ["rejected", "accepted"]
    return result


def held_out(ws, name="other"):
    """A harness whose tasks are not among those of `ws`."""
    other = Workspace(ws.root.parents[1] / name, ws.server)
    tasks = make_tasks(train=60, validation=0, test=0)
    other.tasks(
        {**one, "input": f"In {name}: {one['input'].replace('Question', 'Item')}"} for one in tasks
    )
    return other


def rows(folder, name):
    return list(map(json.loads, (folder / f"{name}.jsonl").read_bytes().splitlines()))
