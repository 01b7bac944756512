"""ALFWorld's own environment.

The reference is its hand-coded expert, whose long random searches compare much of a game's text.
Where that gives up, it is the walkthrough of ALFWorld's planner, which is slower to find.
"""

import json
import os
import random
import sys
from pathlib import Path

DATA, TASKS, OUT = map(Path, sys.argv[1:])
os.environ["ALFWORLD_DATA"] = str(DATA)

import textworld  # noqa: E402
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredExpert  # noqa: E402

MOST_STEPS = 150  # the expert gives up soon after


def by_expert(game):
    random.seed(0)
    infos = textworld.EnvInfos(won=True, admissible_commands=True)
    environment = textworld.start(str(game), infos, wrappers=[AlfredDemangler, AlfredExpert])
    states, plan = [environment.reset()], []
    while not states[-1]["won"] and len(plan) < MOST_STEPS:
        plan.append(states[-1]["extra.expert_plan"][0])
        states.append(environment.step(plan[-1])[0])
    return (states, plan) if states[-1]["won"] else None


def by_planner(game):
    infos = textworld.EnvInfos(won=True, extras=["walkthrough"])
    environment = textworld.start(str(game), infos, wrappers=[AlfredDemangler()])
    plan = (start := environment.reset())["extra.walkthrough"]
    return [start, *(environment.step(command)[0] for command in plan)], plan


def episodes(game):
    states, plan = by_expert(game) or by_planner(game)
    return {
        agent: {
            "calls": [("act", {"action": command}) for command in plan[:length]],
            "seen": [state.feedback for state in states[1:]],
            "score": float(states[length]["won"]),
        }
        for agent, length in {"reference": len(plan), "cut short": len(plan) - 1, "idle": 0}.items()
    }


rows = map(json.loads, TASKS.read_bytes().splitlines())
OUT.write_text(json.dumps({row["id"]: episodes(DATA / row["game"]) for row in rows}), "utf-8")
