"""Sequences of commands on a deterministic model, which must end alike whatever strikes them."""

import os
import re
import shutil
import signal
from collections import Counter
from copy import copy
from dataclasses import dataclass

from harnessopt.models.hosted.catalog import litellm
from tests.conftest import Workspace, editor, make_tasks
from tests.support import ladder, logs
from tests.support.scripted import TOPICS, by_rules, question_of
from tests.support.striking import LINGER, PROGRAM, SIGNALS, Fault, attempt

ROOMY, TIGHT = 1.0, 0.006  # caps; a run's calls cost about a hundredth of a cent each
_NOTES = "mkdir -p memory; echo A note. > memory/notes.md"
# Repeating one of these would be a second request, if the first has reached its last record.
_DONE_AT = {"approve": "landed", "revert": "reverted"}


def _small(ws, *edits, validation=12):
    ws.tasks(make_tasks(4, validation, 6))
    ws.configure(proposers=[{"command": LINGER + editor(*edits)[0]["command"]}])
    ws.commit()


def one_edit(ws, sandbox="none"):
    _small(ws, f"echo know-all >> system.md; {_NOTES}", validation=6)
    ws.write("system.md", "Not yet committed.\n")
    return [["run", "--rounds", 1, "--sandbox", sandbox]]


def search(ws, sandbox="none"):
    """Two edits are kept and one is not, and then the idle note is pruned."""
    half = f"echo know-apples know-boats >> system.md; {_NOTES}"
    _small(ws, half, "echo Hi. >> system.md", "echo know-all >> system.md", validation=16)
    return [["run", "--rounds", 3, "--sandbox", sandbox]]


def own_agent(ws):
    """Every rollout is a sandboxed program."""
    litellm()  # or every fork would import it
    answer = f"grep -oE '{'|'.join(TOPICS)}' | tr a-z A-Z"
    ws.configure(runtime={"command": f"{LINGER}! grep -q know-all system.md || {answer}"})
    ws.configure(components={"system_prompt": ["system.md"], "memory": ["memory"]})
    return one_edit(ws, "bubblewrap")


def capped(ws):
    """The cap binds, so a call that is lost may change what is kept."""
    return [[*search(ws)[0], "--max-cost", TIGHT]]


def side_branch(ws):
    return [[*one_edit(ws)[0], "--branch", "tuned"]]


def rollback(ws):
    def script(request):
        right = by_rules(request) != "unsure"
        right ^= "test set" in question_of(request)
        return question_of(request).split()[-1].upper() if right else "unsure"

    ws.server.script = script
    return one_edit(ws)


def review(ws):
    run = one_edit(ws)[0]
    return [[*run, "--review"], ["approve"], [*run, "--resume"]]


def revert(ws):
    ws(*search(ws)[0], "--no-prune")
    return [["revert"], ["revert", "--to", "verified"], ["revert", "--to", "baseline"]]


def prune(ws):
    ws.write("system.md", "- Be polite.\n- know-all\n- Think first.\n")
    _small(ws, "true")
    ws.configure(auto_approve="user_text")
    return [["prune", "--margin", 0.4]]


def coevolve(ws, line=("coevolve", "--rounds", 1)):
    sizes = {"train": 3, "validation": 6, "test": 6}
    tasks = [t for split, n in sizes.items() for t in ladder.ladders(split, n, top=2, slips=True)]
    frozen = ["plugins", "memory", "tool_guidance"]
    ladder.set_up(ws, [*tasks, *ladder.ladders("train", 4, top=2)], frozen=frozen, rig={"tasks": 4})
    ws.server.script.stamina = iter(lambda: 2, None)  # or the order of the calls would matter
    return [list(line)]


def rig(ws):
    return coevolve(ws, ("rig",))


def learn(ws):
    ws.write("harness.yaml", "runtime: native\n")
    ws.commit()
    (folder := ws.root.parents[1] / "logs").mkdir()
    for name in "ab":
        steps = f"{logs.ASK} {name}", ("npm i x", logs.ERROR), ("pnpm i x", "ok", False), logs.FIX
        (folder / f"{name}.jsonl").write_text(logs.claude(name, *steps), "utf-8")
    return [["learn", folder], ["approve"]]


@dataclass
class Strike:
    command: str
    fault: Fault
    mid_commit: bool  # whether the branch had moved, and the journal had yet to say so


class Ordeal:
    """It plays a story once unbroken, and then as often as asked with faults."""

    def __init__(self, story, folder, server, **options):
        server.script = by_rules
        self._start = ws = Workspace(folder / "start" / "project" / "my harness é", server)
        ws.configure(budget={"max_cost": ROOMY})
        ws.git("init", "-q", "-b", "main", "..")
        self._lines, self._script, self._folder = story(ws, **options), server.script, folder
        self._cap = TIGHT if story is capped else ROOMY
        ws.write("../app.py", "staged\n")  # the user's work in hand
        ws.git("add", "../app.py")
        ws.write("../app.py", "unstaged\n")
        self._paid = _charged(ws)
        ws = self._fresh()
        self.unbroken = [attempt(ws, line) for line in self._lines]
        assert not any(one.status for one in self.unbroken), self.unbroken[-1].stderr
        self.expected = _state(ws)

    def _fresh(self):
        ws, place = copy(self._start), self._folder / "project"
        shutil.rmtree(place, ignore_errors=True)
        ws.root = shutil.copytree(self._start.root.parent, place) / self._start.root.name
        ws.server.script, ws.server.spent = self._script, 0
        return ws

    def at_random(self, kind, random, most, disks=()):
        """Up to `most` faults for each command, in the order in which they would be met."""
        plan = []
        for steps in (one.steps for one in self.unbroken):
            places = sorted({_place(steps, random) for _ in range(random.randint(1, most))})
            plan.append([])
            for since, place in zip([-1, *places], places, strict=False):
                name, late = steps[place], kind in SIGNALS and random.random() < 0.5
                delay = random.uniform(0, 0.3 if name == PROGRAM else 0.02) * late
                full = tuple(random.sample(disks, random.randint(1, len(disks))) if disks else ())
                plan[-1] += [
                    Fault(kind, name, steps[since + 1 : place + 1].count(name), delay, full)
                ]
        return plan

    def play(self, plan):
        """`plan` has each command's faults. Returns those that struck."""
        ws, strikes = self._fresh(), []
        for line, faults in zip(self._lines, plan, strict=True):
            end = _DONE_AT.get(line[0]) if len(line) == 1 else None
            ends, again = len(ws.events(end)) if end else 0, line
            for fault in (*faults, None):
                outcome = attempt(ws, again, fault)
                said = f"{again} with {fault}: status {outcome.status}\n{outcome.stderr}"
                assert not outcome.orphans, f"{said}\norphans: {outcome.orphans}"
                if not outcome.status:
                    break
                assert fault and _stopped_well(outcome, fault), said
                strikes.append(Strike(line[0], fault, _mid_commit(ws)))
                assert not ws("log", "--verify")["problems"]
                if end and len(ws.events(end)) > ends:
                    break
                again = _again(ws, line)
        self._check(ws)
        return strikes

    def _check(self, ws):
        assert ws.git("fsck", "--strict", "--no-dangling") == ""
        assert not (problems := ws("log", "--verify", status=None)["problems"]), problems
        charged = _charged(ws) - self._paid
        assert ws.server.spent - 1e-9 <= charged <= self._cap, (ws.server.spent, charged)
        state = _state(ws)
        assert state["status"] == self.expected["status"], state["status"]
        if self._cap == TIGHT:
            kept = sum(one["landed"] for one in ws("log")["candidates"])
            assert len(state["commits"]) == 1 + kept, state["commits"]
            return
        for name, expected in self.expected.items():
            assert state[name] == expected, f"{name}: {state[name]}\nexpected: {expected}"


def _again(ws, line):
    if line[0] == "prune":
        return ["run", "--resume"] if ws.events("started") else line
    return line if line[0] in (*_DONE_AT, "learn") else [*line, "--resume"]


def _place(steps, random):
    """Calls would crowd out the rest, so kinds of step, commits and programs get shares too."""
    ends = [
        n for n, name in enumerate(steps) if re.match("after (landed|rolled|rever|moved)", name)
    ]
    starts = [n for n, name in enumerate(steps) if name == "after landing"]
    inside = [n for start in starts for n in range(start, min(e for e in ends if e > start))]
    name = random.choice(sorted({*steps}))
    alike = [n for n, other in enumerate(steps) if other == name]
    programs = [n for n, other in enumerate(steps) if other == PROGRAM]
    return random.choice(random.choice([range(len(steps)), alike, inside, programs]) or alike)


def _stopped_well(outcome, fault):
    if "Traceback" in outcome.stderr or "unexpected" in outcome.stderr:
        return False
    if fault.kind == "full":
        return outcome.status == 1 and re.search("No space|disk is full", outcome.result["error"])
    return outcome.status == (-signal.SIGKILL if fault.kind == "kill" else 130)


def _mid_commit(ws):
    moves = ws.events("landing", "landed", "rolled_back", "reverted", "moved", "not_landed")
    intent = moves[-1].data if moves and moves[-1].kind == "landing" else None
    return bool(intent) and ws.git("rev-parse", intent["ref"]) == intent["to"]


def _charged(ws):
    return sum(run["cost"] for run in ws("log")["runs"])


def _state(ws):
    commits = ws.git("log", "--branches", "--topo-order", "--format=%T %s%d")
    log, own = ws("log"), ws.root.parent / ".git"
    left = (p for p in own.rglob("*.lock") if p.relative_to(own).parts[0] != "harnessopt")
    return {
        "commits": re.sub(r"\br[0-9a-f]{6}\b|\bc\d+\b", "ID", commits).splitlines(),
        "files": ws.files(),
        "status": [ws.git("status", "-s"), ws.git("diff", "--cached"), *map(os.fspath, left)],
        "kept": Counter(one["rationale"] for one in log["candidates"] if one["in_force"]),
        "verdicts": [one["verdict"] for one in log["candidates"] if not _from_logs(ws)],
        "ends": [
            (run["stopped"], run["rolled_back"], run["test"] and run["test"]["verified"])
            for run in log["runs"]
            if not _from_logs(ws)
        ],
    }


def _from_logs(ws):
    """Then each try is a run of its own."""
    return (ws.root / "drafted-tasks.jsonl").exists()
